//! From a prepared source to the steps that run: describe, compare with the donor, and apply the passes.

use std::collections::BTreeMap;

use super::fallback::{Approach, Outcome, Setback};
use crate::compile::describe::{Description, Undescribed};
use crate::compile::donor::{Comparison, Donor, unfit};
use crate::compile::graph::{Graph, Kind, Role, Step};
use crate::compile::passes::{device, host};
use crate::compile::{describe, donor, passes::device::regroup, prepare::Prepared, workspace::Workspace};
use crate::model::{Kernels, Pass, Report, Words};
use crate::source::Tree;

pub(super) struct Steps {
    pub description: Description,
    /// As the build files give them, and as they run.
    pub described: Graph,
    pub lowered: Graph,
}

impl Steps {
    /// With no pass applied, and only the steps that `is_wanted` or that another needs.
    pub fn described(
        workspace: &Workspace<'_>,
        tree: &Tree,
        is_wanted: impl Fn(&Step) -> bool,
    ) -> Outcome<Self> {
        let known = workspace.commands_sha256;
        let description = describe::describe(workspace, tree, known).map_err(|failure| match failure {
            Undescribed::Unfit(why) => Setback::NeedsPlainMake(why),
            // Only a Makefile that could not be recorded before either may need real outputs.
            Undescribed::Failed(error) if known.is_none() => Setback::NeedsPlainMake(format!(
                "the Makefile failed while it was recorded: {}",
                error.first_detail()
            )),
            Undescribed::Failed(error) | Undescribed::Broken(error) | Undescribed::Other(error) => {
                error.into()
            }
        })?;
        let mut described = description.graph(tree);
        described.keep_needed(is_wanted);
        Ok(Self { description, lowered: described.clone(), described })
    }
}

/// The passes that the user's flags and tools rule out.
fn barred_by(Workspace { context, request, recipe, .. }: &Workspace<'_>) -> BTreeMap<Pass, String> {
    let (settings, launchers) = (&context.settings, &request.tools.launchers);
    let cxx_flags = recipe.flags.cxx.iter().chain(&settings.flags.cxx).map(String::as_str);
    let flag = host::flag_that_changes_text(cxx_flags, &Words::default()).map(|flag| format!("flag {flag}"));
    let variable = settings.tools.environment.passed.first().map(|name| format!("variable {name}"));
    let nvcc_flag = settings.flags.nvcc().find(|flag| regroup::changes_images(flag));
    let with_cache = "a compiler cache keeps nothing that was compiled with one";
    let other_cache = launchers.nvcc.as_ref().filter(|_| !launchers.is_sccache);
    let reasons = [
        (Pass::Cubins, other_cache.map(|_| "only sccache is known to keep a cubin".to_owned())),
        (Pass::Cubins, nvcc_flag.map(|flag| format!("your flags pass {flag} to nvcc"))),
        (Pass::Precompile, launchers.cxx.as_ref().map(|_| with_cache.into())),
        (Pass::Precompile, (!recipe.is_gcc()).then(|| "it is for g++".into())),
        (
            Pass::MergeHosts,
            variable.or(flag).map(|what| format!("the {what} may change what the sources say")),
        ),
    ];
    reasons.into_iter().filter_map(|(pass, why)| Some((pass, why?))).collect()
}

/// The donor's source gets our fixes, and is described like the build's own.
fn compare<'a>(
    workspace: &'a Workspace<'_>,
    approach: &Approach,
    donor: &'a Donor,
    ours: &'a Steps,
) -> Outcome<Comparison<'a>> {
    let tree = Prepared::new(&donor.source, workspace.recipe, &approach.level).tree;
    // A release's build files read nothing outside it, and so an earlier description of it holds.
    let known = donor.manifest.is_none().then_some("").or(workspace.commands_sha256);
    let its = describe::describe(workspace, &tree, known).map_err(|failure| match failure {
        Undescribed::Unfit(why) => {
            unfit(format!("its build cannot be compared with this one, since {why}"), "name another")
        }
        Undescribed::Failed(error) | Undescribed::Broken(error) | Undescribed::Other(error) => error,
    })?;
    let link = ours.description.links().chain(its.links()).find(|name| !name.starts_with("build/lib"));
    let link = link.map(|name| format!("the build files make the link {name}, which could lead anywhere"));
    let outside = its.outside.first().map(|(_, path)| donor::read_outside(path.display()));
    let (Workspace { context, recipe, request, .. }, base) = (workspace, its.graph(&tree));
    let build = donor::Build {
        context,
        recipe,
        archs: &request.archs,
        graph: &ours.described,
        cxx: &workspace.commands.cxx,
        runner: workspace.runner(&Tree::default())?,
        jobs: workspace.jobs,
        adjust: Box::new(|step| workspace.commands.adjust(step)),
    };
    Ok(Comparison::new(donor, build, base, link.or(outside))?)
}

/// The steps of a library, what became of each pass, and the kernels that the library will hold.
pub(super) fn library(
    workspace: &Workspace<'_>,
    approach: &Approach,
    prepared: &Prepared,
    donor: Option<&Donor>,
    ruled_out: &[(Pass, &str)],
) -> Outcome<(Steps, Report, Kernels)> {
    let (Workspace { request, recipe, .. }, kernels) =
        (workspace, &prepared.trusted(&workspace.request.kernels));
    // A program may be linked with the static library all the same.
    let is_wanted =
        |step: &Step| recipe.static_library || (step.role, step.kind) != (Role::Library, Kind::Archive);
    let steps = Steps::described(workspace, &prepared.tree, is_wanted)?;
    let mut barred = barred_by(workspace);
    barred.extend(ruled_out.iter().map(|(pass, why)| (*pass, why.to_string())));
    barred.extend(prepared.barred.clone().into_iter().chain(approach.dropped.clone()));
    let is_compiled = |name: &String| steps.described.compiling(&format!("source/{name}")).is_some();
    let unused = prepared.hooked.iter().flatten().find(|files| !files.iter().any(is_compiled));
    match unused.map(|files| format!("{} is not compiled", files[0])) {
        Some(why) if !kernels.has_every_call() => return Err(Setback::GuardUnfit(why)),
        why => barred.extend(why.map(|why| (Pass::Select, why))),
    }
    let comparison = donor.map(|donor| compare(workspace, approach, donor, &steps)).transpose()?;
    let options =
        device::Options { kernels, archs: &request.archs, cuda: recipe.cuda_release(), barred: &barred };
    let take = |graph: &mut Graph, generated: Result<&mut _, String>| {
        comparison.iter().next().map_or(Vec::new(), |it| it.take(graph, generated))
    };
    let device::Improved { mut graph, mut records, modules, selected } =
        device::improve(&steps.described, &options, take);
    drop(comparison);
    let earlier = Vec::from_iter(request.source.unpatched.iter().chain(donor.map(|donor| &donor.source)));
    records.extend(host::improve(&mut graph, workspace.source, &earlier, &recipe.version, &barred));
    graph.steps.iter_mut().for_each(|step| workspace.commands.adjust(step));

    let cpu_minutes = (graph.steps.iter().map(Step::cost).sum::<f64>() / 60.0).ceil() as u32;
    let (built, selected) = selected.unzip();
    let untaken = modules.first().and_then(|collectives| match collectives.taken {
        true => recipe.debug_info.then(|| "device code that is taken gets no line numbers".into()),
        false => Some(format!("the collectives are compiled and not taken, since {}; the build takes about {cpu_minutes} CPU minutes", collectives.reason)),
    });
    let calls = Vec::from_iter(selected.iter().flat_map(|selected| selected.unknown_calls.clone())).join(" ");
    let unknown = format!("no selection can name these calls of this source, so they are built: {calls}");
    let warnings = untaken
        .into_iter()
        .chain((!calls.is_empty() && !kernels.has_every_call()).then_some(unknown))
        .collect();
    let function_counts = selected.map(|selected| selected.function_counts);
    let report = Report {
        passes: records,
        modules,
        function_counts,
        cpu_minutes: Some(cpu_minutes),
        warnings,
        fixes: Vec::new(),
    };
    Ok((Steps { lowered: graph, ..steps }, report, built.unwrap_or_else(Kernels::all)))
}
