//! Compares a build with the donor's, and refuses a donor whose tables are not this source's.

use std::{collections::BTreeSet, fmt::Display, path::Path};

use super::ask;
use super::build::{Build, code_of};
use super::changes::{Changes, shown};
use super::library::{Donor, Module, unfit};
use crate::compile::graph::{Graph, Role, Step, from_root};
use crate::compile::passes::device::generated::{Definition, Form, Generated};
use crate::model::{HOST_ONLY, Harm, Pass, Recipe};
use crate::source::{Fix, Outcome, Tree, tokens};
use crate::{compile::passes::device::regroup, error::Result, files, hash, tools::process};

pub(super) const GENERIC: &str = "ncclDevKernel_Generic";

/// One of our fixes for wrong results that the donor lacks.
struct LackedFix {
    name: &'static str,
    is_for_symmetric: bool,
    /// The files that it changes, by name alone, since the build files copy some.
    files: BTreeSet<String>,
}

pub(crate) struct Comparison<'a> {
    pub(super) build: Build<'a>,
    /// The build of the donor's source with our fixes, as its build files describe it.
    pub(super) base: Graph,
    pub(super) modules: Vec<Module<'a>>,
    lacked_fixes: Vec<LackedFix>,
    /// A difference that reaches every module.
    objection: Option<String>,
}

pub(crate) fn read_outside(path: impl Display) -> String {
    format!("the donor's build read {path}, which is outside its source and may have changed")
}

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

/// Without the flags of nvcc that only say how it works, or what it prints.
fn that_shape_code(flags: &[String]) -> Vec<&str> {
    const IDLE: &str = "v verbose w disable-warnings Wno-deprecated-gpu-targets allow-unsupported-compiler";
    let (mut flags, mut kept) = (flags.iter().map(String::as_str), Vec::new());
    while let Some(flag) = flags.next() {
        let is_idle = match flag.strip_prefix("--threads").or(flag.strip_prefix("-t")) {
            Some("") => flags.next().is_some(),
            Some(rest) => rest.trim_start_matches('=').parse::<u32>().is_ok(),
            None => IDLE.split(' ').any(|idle| flag.starts_with('-') && flag.trim_start_matches('-') == idle),
        };
        kept.extend((!is_idle).then_some(flag));
        // What follows such an option is another tool's.
        kept.extend((flag.starts_with("-X") || flag.ends_with("-options")).then(|| flags.next()).flatten());
    }
    kept
}

/// What nvcc gets from the user in one of the two builds, and not in the other.
fn other_input(ours: &Recipe, its: &Recipe, passed: &[String]) -> Option<String> {
    let flags = |recipe: &Recipe| {
        let all = [&recipe.flags.user_nvcc_prepend[..], &recipe.flags.user_nvcc_append].concat();
        that_shape_code(&all).join(" ")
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

/// The folders that the compiles of device code search for headers, from the root unless they are outside.
fn searched(graph: &Graph) -> BTreeSet<String> {
    let of_step = |step: &Step| {
        Vec::from_iter(
            step.include_folders()
                .into_iter()
                .map(|folder| from_root(folder, &step.folder).unwrap_or(folder.into())),
        )
    };
    graph.steps.iter().filter(|step| step.role == Role::Device).flat_map(of_step).collect()
}

/// A file that only one tree has, and that CUDA's or the system's headers could include in place of their own.
fn hiding_header(build: &Build<'_>, base: &Graph) -> Result<Option<String>> {
    let folders: Vec<_> = searched(build.graph).into_iter().map(|folder| folder + "/").collect();
    let [ours, base] = [build.graph, base].map(|graph| BTreeSet::from_iter(graph.files.0.keys()));
    let names = ours
        .symmetric_difference(&base)
        .flat_map(|path| folders.iter().filter_map(|folder| path.strip_prefix(folder)));
    let names: Vec<_> = names.filter(|name| files::is_plain(Path::new(name))).collect();
    let asked = |(place, name)| format!("#if __has_include(<{name}>)\n{place}\n#endif\n");
    let question = build.runner.root.join("run/headers.cc");
    files::write_atomically(
        &question,
        names.iter().enumerate().map(asked).collect::<String>().as_bytes(),
        false,
    )?;
    let mut preprocess = process::command(build.context, build.cxx);
    preprocess
        .current_dir(build.runner.root.join("cuda"))
        .args(["-E", "-P", "-Iinclude", "-Iinclude/cccl"])
        .arg(question);
    let found = process::output(&mut preprocess, "run `cargo nccl doctor`")?;
    let first = found.split_whitespace().next().and_then(|place| names.get(place.parse::<usize>().ok()?));
    Ok(first.map(|name| format!("{name} may hide a header of CUDA or of the system")))
}

impl<'a> Comparison<'a> {
    /// `objection` is a difference that the caller has found.
    pub fn new(donor: &'a Donor, build: Build<'a>, base: Graph, objection: Option<String>) -> Result<Self> {
        let (Build { context, recipe, .. }, its) = (&build, donor.recipe());
        let is_inside = |folder: &String| {
            ["source".as_ref(), "build".as_ref(), "cuda".as_ref(), build.runner.root]
                .iter()
                .any(|top| Path::new(folder).starts_with(top))
        };
        let objection = other_input(recipe, &its, &context.settings.tools.environment.passed)
            .or(objection)
            .or(searched(&base).iter().find(|folder| !is_inside(folder)).map(read_outside))
            .or(hiding_header(&build, &base)?);
        let fp8_multimem = build.archs.fp8_multimem(recipe.cuda_release()).0.gencode();
        let gencode = recipe.gencode.iter().chain(&recipe.fp8_multimem_gencode).chain(&fp8_multimem);
        let modules = donor.modules(&Vec::from_iter(gencode.map(String::as_str)))?;
        let recipe = *recipe;
        let comparison =
            Self { build, base, modules, lacked_fixes: lacked_fixes(&donor.source, &its), objection };

        let (major, minor) = donor.cuda_release();
        if let Some(file) = comparison.split_by([(major, minor), recipe.cuda_release()]) {
            let why = format!(
                "it was built with CUDA {major}.{minor}, for which {file} differs from that for {}",
                recipe.cuda_version
            );
            return Err(unfit(
                why,
                format!("run `cargo nccl toolchain install {major}.{minor}`, and name no other toolkit"),
            ));
        }
        let is_selected = donor.manifest.as_ref().is_some_and(|manifest| manifest.report.has(Pass::Select));
        comparison.check_tables(is_selected).map_err(|why| {
            let why = format!("it is not what NCCL {} gives when built whole: {why}", recipe.version);
            unfit(why, "name one that was built without ONLY_FUNCS and from unchanged source")
        })?;
        Ok(comparison)
    }

    /// The place of the module that has `symbol` for each architecture of `step`, and all of `definitions` next to it.
    pub(super) fn module_with<'d>(
        &self,
        symbol: &str,
        definitions: impl Iterator<Item = &'d Definition> + Clone,
        step: &Step,
    ) -> Result<usize, String> {
        let holds =
            |module: &Module<'a>| module.values().any(|(_, symbols)| symbols.kernel(symbol).is_some());
        let place = self.modules.iter().position(holds).ok_or(format!("the donor lacks {symbol}"))?;
        for gencode in step.gencode() {
            let (code, arch) = (code_of(gencode), regroup::arch_numbers(&[gencode]));
            let (_, symbols) =
                self.modules[place].get(code).ok_or(format!("the donor has no {code} code for it"))?;
            let is_there = |each: &Definition| match each.form {
                Form::Function => arch < vec![each.min_arch] || symbols.size_of(&each.symbol).is_some(),
                _ => symbols.kernel(&each.symbol).is_some(),
            };
            if let Some(lacked) = definitions.clone().find(|each| !is_there(each)) {
                return Err(format!("the donor lacks {} for {code}", lacked.symbol));
            }
        }
        Ok(place)
    }

    /// Whether the donor's tables are those of its source. `is_selected` says that it may lack some functions.
    fn check_tables(&self, is_selected: bool) -> Result<(), String> {
        let generated = Generated::read(&self.base)?;
        let expected = generated.definitions().filter(|each| !is_selected && each.form != Form::Symmetric);
        let module = &self.modules[self.module_with(GENERIC, expected, &generated.device_table)?];
        let bytes = Some(8 * (generated.function_slots(&self.base).len() as u64 + 1));
        let fits = module.values().all(|(_, symbols)| symbols.size_of("ncclDevFuncTable") == bytes);
        if fits { Ok(()) } else { Err("its table of functions has another length".into()) }
    }

    /// A file that host and device code share, and that says one thing to one CUDA and another to the other.
    fn split_by(&self, cudas: [(u32, u32); 2]) -> Option<String> {
        let (generated, versions) =
            (Generated::read(&self.base).ok()?, cudas.map(|(major, minor)| major * 1000 + minor * 10));
        let tables = Vec::from_iter(
            [Some(&*generated.host_table), generated.symmetric_table.as_deref()].into_iter().flatten(),
        );
        let splits = |three: &[tokens::Token<'_>]| {
            // `A >= N` and `A < N` turn at N, and the others just after it.
            let (turns_at_it, number) = match [three[1].text, three[2].text] {
                [">", "="] => (true, three[3]),
                ["<", "="] => (false, three[3]),
                [sign, _] => (sign == "<", three[2]),
            };
            let turn = number.text.parse::<u32>().ok().map(|number| number + u32::from(!turns_at_it));
            ["CUDART_VERSION", "CUDA_VERSION"].contains(&three[0].text)
                && turn.is_some_and(|turn| (versions[0] >= turn) != (versions[1] >= turn))
        };
        let shared = Changes::new(&self.base, &self.base).read_by(&tables).ok()?;
        shared
            .iter()
            .find(|path| tokens::of(&self.base.files.0[*path]).windows(4).any(splits))
            .map(|path| shown(path))
    }

    /// The error says what differs. For a source of symmetric kernels, to ask nvcc would cost more than to compile it.
    pub(super) fn is_unchanged(
        &self,
        changes: &mut Changes<'_>,
        sources: &[&str],
        is_symmetric: bool,
    ) -> Result<(), String> {
        self.objection.clone().map_or(Ok(()), Err)?;
        let read = changes.read_by(sources)?;
        let reaches = |fix: &&LackedFix| {
            (is_symmetric || !fix.is_for_symmetric)
                && read.iter().any(|path| fix.files.contains(path.rsplit('/').next().unwrap_or_default()))
        };
        match (changes.first_change(&read)?, self.lacked_fixes.iter().find(reaches)) {
            (Some(change), _) if is_symmetric => return Err(change),
            (_, Some(fix)) => return Err(format!("the donor lacks our fix {}", fix.name)),
            (None, None) => return Ok(()),
            (Some(_), None) => {}
        }
        let mut doubted = Vec::new();
        for source in BTreeSet::from_iter(sources) {
            let read = changes.read_by(&[source])?;
            doubted.extend(self.build.graph.compiling(source).zip(changes.first_change(&read)?));
        }
        let texts = read.iter().flat_map(|path| {
            [self.build.graph, &self.base].map(|graph| graph.files.0.get(path).map(|text| hash::sha256(text)))
        });
        let digest = hash::of_debug((&read, Vec::from_iter(texts)));
        ask::gives_same_code(&self.build, &self.base, &doubted, &digest)
    }
}
