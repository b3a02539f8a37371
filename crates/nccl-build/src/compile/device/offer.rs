//! Gathers what the pass `take` must know of the donor, and refuses one whose tables are not this source's.

use std::{collections::BTreeSet, path::Path};

use crate::{
    compile::{
        describe::{self, Description, Undescribed},
        graph::{Graph, Role, from_root},
        passes::device::take::{LackedFix, Offer},
        plan::{
            Resolved,
            flags::{self, HOST_ONLY},
        },
        prepare::fixes::{Amended, Level},
        workspace::Workspace,
    },
    donor::{self, Donor, unfit},
    error::Result,
    files,
    model::{account::Pass, faults::Harm, recipe::Recipe},
    source::{
        fixes::{Fix, Outcome},
        tree::Tree,
    },
    tools::process,
};

fn lacked_fixes(base: &Tree, its: &Recipe) -> Vec<LackedFix> {
    let lacked = |fix: Fix| {
        let mut fixed = base.clone();
        (fix.apply(&mut fixed) == Outcome::Applied).then(|| {
            let changed = fixed.0.iter().filter(|(name, bytes)| base.0.get(*name) != Some(bytes));
            let files = changed.map(|(name, _)| files::name_of(Path::new(name))).collect();
            let is_for_symmetric = fix.fault().is_some_and(|fault| fault.harm == Harm::WrongSymmetricResult);
            LackedFix { name: fix.name, is_for_symmetric, files }
        })
    };
    Fix::all()
        .into_iter()
        .filter(|fix| fix.mends_wrong_results() && !its.patches.contains(&fix.record()))
        .filter_map(lacked)
        .collect()
}

/// What nvcc gets from the user in one of the two builds, and not in the other.
fn other_input(ours: &Recipe, its: &Recipe, passed: &[String]) -> Option<String> {
    let flags = |recipe: &Recipe| {
        let all = [&recipe.flags.user_nvcc_prepend[..], &recipe.flags.user_nvcc_append].concat();
        flags::that_shape_code(&all).join(" ")
    };
    if flags(ours) != flags(its) {
        return Some(format!(
            "your flags for nvcc are `{}`, and the donor's were `{}`",
            flags(ours),
            flags(its)
        ));
    }
    let counts = |name: &&String| {
        let was_seen = its.environment.contains_key(*name) && *name != "SOURCE_DATE_EPOCH";
        (passed.contains(name) || was_seen || name.contains("nvcc")) && !name.starts_with(HOST_ONLY)
    };
    let mut names = ours.environment.keys().chain(its.environment.keys()).filter(counts);
    let name = names.find(|name| ours.environment.get(*name) != its.environment.get(*name))?;
    Some(format!("nvcc sees another `{name}` than in the donor's build"))
}

/// What the donor's build read outside its source, and so may have changed since.
fn outside_input(description: &Description, base: &Graph, root: &Path) -> Option<String> {
    let folders = base.steps.iter().filter(|step| step.role == Role::Device).flat_map(|step| {
        let is_ours =
            |top: &str| ["source", "build", "cuda"].iter().any(|ours| Path::new(top).starts_with(ours));
        let is_inside = move |folder: &&str| {
            from_root(folder, &step.folder).map_or(Path::new(folder).starts_with(root), |path| is_ours(&path))
        };
        step.include_folders().into_iter().filter(move |folder| !is_inside(folder))
    });
    let files = description.outside.iter().map(|(_, path)| path.display().to_string());
    let path = folders.map(str::to_owned).chain(files).next()?;
    Some(format!("the donor's build read {path}, which is outside its source and may have changed"))
}

/// A file that only one tree has, and that CUDA's or the system's headers could include in place of their own.
fn hiding_header(workspace: &Workspace<'_>, ours: &Graph, base: &Graph) -> Result<Option<String>> {
    let steps = ours.steps.iter().filter(|step| step.role == Role::Device);
    let folders = steps.flat_map(|step| {
        step.include_folders().into_iter().filter_map(|folder| from_root(folder, &step.folder))
    });
    let folders: BTreeSet<_> = folders.map(|folder| folder + "/").collect();
    let [ours, base] = [ours, base].map(|graph| BTreeSet::from_iter(graph.files.0.keys()));
    let names = ours
        .symmetric_difference(&base)
        .flat_map(|path| folders.iter().filter_map(|folder| path.strip_prefix(folder)));
    let names: Vec<_> = names.filter(|name| files::is_plain(Path::new(name))).collect();
    let asked = |(place, name)| format!("#if __has_include(<{name}>)\n{place}\n#endif\n");
    let question = workspace.tree.run_dir.join("headers.cc");
    files::write_atomically(
        &question,
        names.iter().enumerate().map(asked).collect::<String>().as_bytes(),
        false,
    )?;
    let mut preprocess = process::command(workspace.context, &workspace.commands.cxx);
    preprocess
        .current_dir(workspace.tree.cuda_dir())
        .args(["-E", "-P", "-Iinclude", "-Iinclude/cccl"])
        .arg(question);
    let found = process::output(&mut preprocess, "run `cargo nccl doctor`")?;
    let first = found.split_whitespace().next().and_then(|place| names.get(place.parse::<usize>().ok()?));
    Ok(first.map(|name| format!("{name} may hide a header of CUDA or of the system")))
}

/// `description` and `described` are those of this build, whose source has our changes up to `level`.
pub(crate) fn of<'a>(
    donor: &'a Donor,
    workspace: &Workspace<'_>,
    resolved: &Resolved,
    level: &Level,
    (description, described): (&Description, &Graph),
) -> Result<Offer<'a>> {
    let (Workspace { context, recipe, .. }, its) = (workspace, donor.recipe());
    donor::check(donor, recipe)?;
    let source = &resolved.donor_source;
    let amended = Amended::new(source, recipe, level).tree;
    // A release's build files read nothing outside it, and so an earlier description of it holds.
    let known =
        donor.manifest.is_none().then_some("").or(resolved.commands_sha256.get().and_then(Option::as_deref));
    let its_description =
        describe::describe(workspace, &amended, "", known).map_err(|failure| match failure {
            Undescribed::Unfit(why) => {
                unfit(format!("its build cannot be compared with this one, since {why}"), "name another")
            }
            Undescribed::Failed(error) | Undescribed::Broken(error) | Undescribed::Other(error) => error,
        })?;
    let base = its_description.graph(&amended);

    let link = description.links().chain(its_description.links()).find(|name| !name.starts_with("build/lib"));
    let objection = other_input(recipe, &its, &context.settings.tools.environment.passed)
        .or(link.map(|name| format!("the build files make the link {name}, which could lead anywhere")))
        .or(outside_input(&its_description, &base, &workspace.tree.root))
        .or(hiding_header(workspace, described, &base)?);
    let fp8_multimem = resolved.archs.fp8_multimem(recipe.cuda_release()).0.gencode();
    let gencode = recipe.gencode.iter().chain(&recipe.fp8_multimem_gencode).chain(&fp8_multimem);
    let modules = donor.modules(&Vec::from_iter(gencode.map(String::as_str)))?;
    let offer = Offer { base, modules, lacked_fixes: lacked_fixes(source, &its), objection };

    let (major, minor) = donor.cuda_release();
    if let Some(file) = offer.split_by([(major, minor), recipe.cuda_release()]) {
        let why = format!(
            "it was built with CUDA {major}.{minor}, for which {file} differs from that for {}",
            recipe.cuda_version
        );
        return Err(unfit(
            why,
            format!("use a toolkit nearer to CUDA {major}.{minor}; `cargo nccl toolchain list` shows some"),
        ));
    }
    let is_selected = donor.manifest.as_ref().is_some_and(|manifest| manifest.account.has(Pass::Select));
    offer.check_tables(is_selected).map_err(|why| {
        let why = format!("it is not what NCCL {} gives when built whole: {why}", recipe.version);
        unfit(why, "name one that was built without ONLY_FUNCS and from unchanged source")
    })?;
    Ok(offer)
}
