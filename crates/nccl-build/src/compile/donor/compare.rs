//! Compares a build with the donor's, and refuses a donor whose tables are not this source's.

use std::{fmt::Display, iter::repeat};

use super::changes::{Changes, shown};
use super::library::{Donor, Module, unfit};
use super::{ask, ask::Build};
use crate::compile::graph::{Graph, Role, Step, from_root};
use crate::compile::passes::device::generated::{Definition, Form, Generated};
use crate::model::{HOST_ONLY, Harm, Pass, Recipe};
use crate::source::{Fix, Tree, tokens};
use crate::{compile::passes::device::regroup, files, prelude::*, tools::process};

pub(super) const GENERIC: &str = "ncclDevKernel_Generic";

/// One of our fixes for wrong results that the donor lacks.
struct LackedFix {
    name: &'static str,
    harm: Harm,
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
        let harm = fix.fault().map(|fault| fault.harm).filter(|harm| *harm != Harm::Failure)?;
        let fixed = fix.applied_to(base).ok()?;
        let changed = fixed.0.keys().filter(|name| base.0.get(*name) != fixed.0.get(*name));
        Some(LackedFix { name: fix.name, harm, files: changed.map(files::name_of).collect() })
    };
    Fix::all().into_iter().filter(|fix| !its.patches.contains(&fix.record())).filter_map(lacked).collect()
}

/// Without the flags of nvcc that only say how it works, or what it prints.
fn that_shape_code(Recipe { flags, .. }: &Recipe) -> String {
    const IDLE: &str = "v verbose w disable-warnings Wno-deprecated-gpu-targets allow-unsupported-compiler";
    let (mut flags, mut kept) = (flags.user_nvcc().map(String::as_str), Vec::new());
    while let Some(flag) = flags.next() {
        let is_idle = match flag.strip_prefix("--threads").or(flag.strip_prefix("-t")) {
            Some("") => flags.next().is_some(),
            Some(rest) => rest.trim_start_matches('=').parse::<u32>().is_ok(),
            None => flag.starts_with('-') && flag.trim_start_matches('-').is_among(IDLE),
        };
        kept.extend((!is_idle).then_some(flag));
        // What follows such an option is another tool's.
        kept.extend((flag.starts_with("-X") || flag.ends_with("-options")).then(|| flags.next()).flatten());
    }
    kept.join(" ")
}

/// What nvcc gets from the user in one of the two builds, and not in the other.
fn other_input(ours: &Recipe, its: &Recipe, passed: &[String]) -> Option<String> {
    let [our_flags, its_flags] = [ours, its].map(that_shape_code);
    if our_flags != its_flags {
        return Some(format!("your flags for nvcc are `{our_flags}`, and the donor's were `{its_flags}`"));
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
    let steps = graph.steps.iter().filter(|step| step.role == Role::Device);
    let folders = steps.flat_map(|step| step.include_folders().into_iter().zip(repeat(&step.folder)));
    folders.map(|(folder, from)| from_root(folder, from).unwrap_or(folder.into())).collect()
}

/// A file that only one tree has, and that CUDA's or the system's headers could include in place of their own.
fn hiding_header<'a>(build: &Build<'a>, base: &'a Graph) -> Result<Option<String>> {
    let (root, folders) = (build.runner.root, searched(build.graph));
    let [ours, base] = [build.graph, base].map(|graph| BTreeSet::from_iter(graph.files.0.keys()));
    let below = |path: &'a String| folders.iter().filter_map(|top| path.strip_prefix(top)?.strip_prefix('/'));
    let mut names: Vec<_> = ours.symmetric_difference(&base).copied().flat_map(below).collect();
    names.retain(|name| files::is_plain(Path::new(name)));
    let asked = |(place, name)| format!("#if __has_include(<{name}>)\n{place}\n#endif\n");
    files::write(&root.join("run/headers.cc"), join(names.iter().enumerate().map(asked), ""))?;
    let mut preprocess = process::command(build.context, build.cxx);
    preprocess.current_dir(root).args("-E -P -Icuda/include -Icuda/include/cccl run/headers.cc".words());
    let found = process::output(&mut preprocess, "run `cargo nccl doctor`")?;
    let first = found.split_whitespace().next().and_then(|place| names.get(place.parse::<usize>().ok()?));
    Ok(first.map(|name| format!("{name} may hide a header of CUDA or of the system")))
}

impl<'a> Comparison<'a> {
    /// `objection` is a difference that the caller has found.
    pub fn new(donor: &'a Donor, build: Build<'a>, base: Graph, objection: Option<String>) -> Result<Self> {
        let (&Build { context, recipe, .. }, its) = (&build, donor.recipe());
        let is_ours = |path: &str| path.up_to('/').is_among("source build cuda");
        let is_outside = |path: &&String| !is_ours(path) && !Path::new(path).starts_with(build.runner.root);
        let objection = other_input(recipe, &its, &context.settings.tools.environment.passed)
            .or(objection)
            .or(searched(&base).iter().find(is_outside).map(read_outside))
            .or(hiding_header(&build, &base)?);
        let fp8_multimem = build.archs.fp8_multimem(recipe.cuda_release()).0.gencode();
        let gencode = [&recipe.gencode[..], &recipe.fp8_multimem_gencode, &fp8_multimem].concat();
        let (modules, lacked_fixes) = (donor.modules(&gencode)?, lacked_fixes(&donor.source, &its));
        let comparison = Self { build, base, modules, lacked_fixes, objection };

        let (major, minor) = donor.cuda_release();
        let is_selected = donor.manifest.as_ref().is_some_and(|manifest| manifest.report.has(Pass::Select));
        let error = if let Some(file) = comparison.split_by([(major, minor), recipe.cuda_release()]) {
            error!("it was built with CUDA {major}.{minor}, for which {file} differs from that for {}",
                recipe.cuda_version;
                fix: "run `cargo nccl toolchain install {major}.{minor}`, and name no other toolkit")
        } else if let Err(why) = comparison.check_tables(is_selected) {
            error!("it is not what NCCL {} gives when built whole: {why}", recipe.version;
                fix: "name one that was built without ONLY_FUNCS and from unchanged source")
        } else {
            return Ok(comparison);
        };
        Err(unfit(error))
    }

    /// The place of the module that has `symbol` for each architecture of `step`, and all of `definitions` next to it.
    pub(super) fn module_with(&self, symbol: &str, definitions: &[&Definition], step: &Step) -> OrWhy<usize> {
        let holds = |module: &Module<'a>| module.values().any(|(_, has)| has.kernel(symbol).is_some());
        let place = self.modules.iter().position(holds).ok_or(format!("the donor lacks {symbol}"))?;
        for gencode in step.gencode() {
            let (code, arch) = (gencode.after_last('='), regroup::arch_numbers(&[gencode]));
            let (_, has) =
                self.modules[place].get(code).ok_or(format!("the donor has no {code} code for it"))?;
            let is_there = |each: &Definition| match each.form {
                Form::Function => arch < vec![each.min_arch] || has.size_of(&each.symbol).is_some(),
                _ => has.kernel(&each.symbol).is_some(),
            };
            if let Some(lacked) = definitions.iter().find(|each| !is_there(each)) {
                return Err(format!("the donor lacks {} for {code}", lacked.symbol));
            }
        }
        Ok(place)
    }

    /// Whether the donor's tables are those of its source. `is_selected` says that it may lack some functions.
    fn check_tables(&self, is_selected: bool) -> OrWhy {
        let generated = Generated::read(&self.base)?;
        let expected = generated.definitions().filter(|each| !is_selected && each.form != Form::Symmetric);
        let place = self.module_with(GENERIC, &Vec::from_iter(expected), &generated.device_table)?;
        let bytes = Some(8 * (generated.function_slots(&self.base).len() as u64 + 1));
        let fits = self.modules[place].values().all(|(_, has)| has.size_of("ncclDevFuncTable") == bytes);
        if fits { Ok(()) } else { Err("its table of functions has another length".into()) }
    }

    /// A file that host and device code share, and that says one thing to one CUDA and another to the other.
    fn split_by(&self, cudas: [(u32, u32); 2]) -> Option<String> {
        let Generated { host_table, symmetric_table, .. } = Generated::read(&self.base).ok()?;
        let [one, other] = cudas.map(|(major, minor)| major * 1000 + minor * 10);
        let tables = Vec::from_iter([&*host_table].into_iter().chain(symmetric_table.as_deref()));
        let splits = |four: &[tokens::Token<'_>]| {
            // `A >= N` and `A < N` turn at N, and the others just after it.
            let (turns_at_it, number) = match [four[1].text, four[2].text] {
                [sign @ (">" | "<"), "="] => (sign == ">", four[3]),
                [sign, _] => (sign == "<", four[2]),
            };
            let turn = number.text.parse::<u32>().map(|number| number + u32::from(!turns_at_it));
            four[0].text.is_among("CUDART_VERSION CUDA_VERSION")
                && turn.is_ok_and(|at| (one >= at) != (other >= at))
        };
        let shared = Changes::new(&self.base, &self.base).read_by(&tables).ok()?;
        let is_split = |path: &&String| tokens::of(&self.base.files.0[*path]).windows(4).any(splits);
        shared.iter().find(is_split).map(|path| shown(path))
    }

    /// The error says what differs. For a source of symmetric kernels, to ask nvcc would cost more than to compile it.
    pub(super) fn is_unchanged(&self, changes: &mut Changes<'_>, sources: &[&str], symmetric: bool) -> OrWhy {
        self.objection.clone().map_or(Ok(()), Err)?;
        let read = changes.read_by(sources)?;
        let mut lacked = self.lacked_fixes.iter().filter(|fix| symmetric || fix.harm == Harm::WrongResult);
        let reaching = lacked.find(|fix| read.iter().any(|path| fix.files.contains(path.after_last('/'))));
        match (changes.first_change(&read)?, reaching) {
            (Some(change), _) if symmetric => return Err(change),
            (_, Some(fix)) => return Err(format!("the donor lacks our fix {}", fix.name)),
            (None, None) => return Ok(()),
            (Some(_), None) => {}
        }
        let mut doubted = Vec::new();
        for source in BTreeSet::from_iter(sources) {
            let read = changes.read_by(&[source])?;
            doubted.extend(self.build.graph.compiling(source).zip(changes.first_change(&read)?));
        }
        let hash = |graph: &Graph| graph.files.only(|name| read.contains(name)).sha256();
        ask::gives_same_code(&self.build, &self.base, &doubted, &(hash(self.build.graph) + &hash(&self.base)))
    }
}
