//! Takes each module of device code from the donor, unless something that went into it has changed.
//!
//! The collectives are one module, and each source of symmetric kernels is one. For a module that is taken, nvcc
//! compiles stubs, and the donor's images take the place of theirs.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    changes::{Changes, shown},
    cubins::{Collectives, edit},
    generated::{Definition, File, Form, Generated},
    regroup,
};
use crate::{
    compile::graph::{Graph, Kind, Role, Step},
    donor::Module,
    files, hash,
    model::account::{ModuleRecord, Pass},
    platform::fatbin,
    source::tokens,
};

pub(crate) const COLLECTIVES: &str = "collectives";
const GENERIC: &str = "ncclDevKernel_Generic";

/// One of our fixes for wrong results that the donor lacks.
pub(crate) struct LackedFix {
    pub name: &'static str,
    pub is_for_symmetric: bool,
    /// The files that it changes, by name alone, since the build files copy some.
    pub files: BTreeSet<String>,
}

pub(crate) struct Offer<'a> {
    /// The build of the donor's source with our fixes, as its build files describe it.
    pub base: Graph,
    pub modules: Vec<Module<'a>>,
    pub lacked_fixes: Vec<LackedFix>,
    /// A difference that reaches every module.
    pub objection: Option<String>,
}

/// The sources of the collectives' module: the generated ones, and that of the generic kernel.
fn sources_of_collectives<'a>(graph: &'a Graph, generated: &'a Generated) -> Vec<&'a str> {
    let steps = generated.files.iter().filter(|file| !file.is_symmetric()).map(|file| &file.step);
    let has_generic = |step: &&Step| {
        let has_it = |source: &str| {
            source.starts_with("source/")
                && graph.files.0.get(source).is_some_and(|bytes| files::contains(bytes, GENERIC))
        };
        step.role == Role::Device && step.source().is_some_and(has_it)
    };
    steps
        .chain([&generated.device_table])
        .chain(graph.steps.iter().filter(has_generic))
        .filter_map(Step::source)
        .collect()
}

fn code_of(gencode: &str) -> &str {
    gencode.rsplit('=').next().unwrap_or_default()
}

fn add_fatbin(graph: &mut Graph, module: &Module<'_>, step: &Step) -> String {
    let fatbin =
        fatbin::of_images(&Vec::from_iter(step.gencode().iter().map(|value| module[code_of(value)].0)));
    let path = format!("build/units/taken_{:.8}.fatbin", hash::sha256(&fatbin));
    graph.files.0.insert(path.clone(), fatbin.into());
    path
}

impl<'a> Offer<'a> {
    /// The place of the module that has `symbol` for each architecture of `step`, and all of `definitions` beside it.
    fn module_with<'d>(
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
    pub fn check_tables(&self, is_selected: bool) -> Result<(), String> {
        let generated = Generated::read(&self.base)?;
        let expected = generated.definitions().filter(|each| !is_selected && each.form != Form::Symmetric);
        let module = &self.modules[self.module_with(GENERIC, expected, &generated.device_table)?];
        let bytes = Some(8 * (generated.function_slots(&self.base).len() as u64 + 1));
        let fits = module.values().all(|(_, symbols)| symbols.size_of("ncclDevFuncTable") == bytes);
        if fits { Ok(()) } else { Err("its table of functions has another length".into()) }
    }

    /// A file that host and device code share, and that says one thing to one CUDA and another to the other.
    pub fn split_by(&self, cudas: [(u32, u32); 2]) -> Option<String> {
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

    fn is_unchanged(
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
        self.lacked_fixes
            .iter()
            .find(reaches)
            .map_or(Ok(()), |fix| Err(format!("the donor lacks our fix {}", fix.name)))
    }
}

fn record(name: &str, outcome: Result<(), String>) -> ModuleRecord {
    let name =
        name.rsplit_once("gensrc/").map_or(name.trim_start_matches("source/src/device/"), |parts| parts.1);
    let taken = outcome.is_ok();
    ModuleRecord {
        name: name.into(),
        taken,
        reason: outcome.err().unwrap_or("nothing that goes into it has changed".into()),
    }
}

struct Taking<'a> {
    offer: &'a Offer<'a>,
    /// The build before any pass.
    described: &'a Graph,
    changes: Changes<'a>,
}

impl Taking<'_> {
    /// Returns the sources that its device link took, and that now are a module of their own.
    fn collectives(&mut self, graph: &mut Graph, generated: &mut Generated) -> Result<Vec<String>, String> {
        let (ours, its) = (Generated::read(self.described)?, Generated::read(&self.offer.base)?);
        let sources = sources_of_collectives(self.described, &ours);
        self.offer.is_unchanged(
            &mut self.changes,
            &[sources_of_collectives(&self.offer.base, &its), sources.clone()].concat(),
            false,
        )?;
        self.changes.same_file(&ours.host_table)?;
        Changes::same_flags(
            &Collectives::find(self.described, &ours)?.link,
            &Collectives::find(&self.offer.base, &its)?.link,
        )?;
        let mut collectives = Collectives::find(graph, generated)?;
        let definitions = collectives.files.iter().flat_map(|file| &file.definitions);
        let module = &self.offer.modules[self.offer.module_with(GENERIC, definitions, &collectives.link)?];
        let fatbin = add_fatbin(graph, module, &collectives.link);

        // Only the host's side of the generic kernel's source is kept, so one architecture is enough.
        let (link, one) = (collectives.link.clone(), [collectives.link.gencode()[0].to_owned()]);
        let (mut inside, mut outside, mut other_sources) = (Vec::new(), Vec::new(), Vec::new());
        for step in graph.steps.iter_mut().filter(|step| collectives.objects.contains(&step.output)) {
            if step.source().is_some_and(|source| sources.contains(&source)) {
                step.set_gencode(&one);
                inside.push(step.output.clone());
            } else {
                outside.push(step.output.clone());
                other_sources.push(step.source().unwrap_or(&step.output).to_owned());
            }
        }
        if inside.len() + outside.len() != collectives.objects.len() {
            return Err("its device link takes a file that is not compiled here".into());
        }
        collectives.link.set_gencode(&one);
        collectives.objects = inside;
        collectives.replace(graph, generated, vec![fatbin], Pass::Take)?;
        if !outside.is_empty() {
            // If these need device code of the collectives, this link fails, and the build does without the donor.
            let own = link.with_files(outside, "build/units/own_device_link.o".into());
            graph.rename_input(&link.output, &[link.output.clone(), own.output.clone()]);
            graph.steps.push(Step { made_by: Some(Pass::Take), ..own });
        }
        Ok(other_sources)
    }

    /// The place in the donor's modules of each of its kernels.
    fn symmetric(&mut self, file: &File) -> Result<Vec<usize>, String> {
        self.offer.is_unchanged(&mut self.changes, &Vec::from_iter(file.step.source()), true)?;
        if !file.step.is_whole() {
            return Err("it is linked with other device code".into());
        }
        file.definitions
            .iter()
            .map(|kernel| self.offer.module_with(&kernel.symbol, [kernel].into_iter(), &file.step))
            .collect()
    }
}

/// Adds stubs for some kernels of a module, with its images. Returns their object.
fn add_stubs(graph: &mut Graph, module: &Module<'_>, model: &Step, kernels: &[&Definition]) -> String {
    let first = model.gencode()[0];
    // Each has its mangled name as it is, and so needs none of NCCL's headers.
    let stub = |(name, size)| format!("extern \"C\" __global__ void {name}(Bytes<{size}>) {{ __trap(); }}\n");
    let stubs: String = kernels
        .iter()
        .filter_map(|kernel| module[code_of(first)].1.kernel(&kernel.symbol))
        .map(stub)
        .collect();
    let text = format!("template <int size> struct Bytes {{ char all[size]; }};\n{stubs}");
    let source = graph.add_unit("build/units", "stubs", "cu", &text);
    let mut step = Step { seconds: Some(1.0), ..model.with_files([source.clone()], format!("{source}.o")) };
    step.set_gencode(&[first]);
    let inputs = vec![step.output.clone(), add_fatbin(graph, module, model)];
    let filled = edit(Kind::InsertImages, inputs, format!("{source}.taken.o"));
    let output = filled.output.clone();
    graph.steps.extend([step, filled].map(|step| Step { made_by: Some(Pass::Take), ..step }));
    output
}

pub(super) fn declined(why: String) -> Vec<ModuleRecord> {
    vec![record(COLLECTIVES, Err(why))]
}

/// Takes what it can out of `generated`, and says what becomes of each module.
pub(super) fn apply(
    graph: &mut Graph,
    generated: &mut Generated,
    described: &Graph,
    offer: &Offer<'_>,
) -> Vec<ModuleRecord> {
    let mut taking = Taking { offer, described, changes: Changes::new(described, &offer.base) };
    let (mut new_graph, mut rest) = (graph.clone(), generated.clone());
    let others = taking.collectives(&mut new_graph, &mut rest);
    if others.is_ok() {
        (*graph, *generated) = (new_graph, rest);
    }
    let mut records = vec![record(COLLECTIVES, others.clone().map(drop))];
    let why = "its kernels have other names in each build";
    let is_symmetric =
        |source: &&String| generated.files.iter().any(|file| file.step.source() == Some(source));
    records.extend(
        others
            .iter()
            .flatten()
            .filter(|source| !is_symmetric(source))
            .map(|source| record(source, Err(why.into()))),
    );

    let (files, mut old) = (generated.files.clone(), BTreeSet::new());
    let mut by_module: BTreeMap<usize, (&Step, Vec<&Definition>)> = BTreeMap::new();
    for file in files.iter().filter(|file| file.is_symmetric()) {
        let places = taking.symmetric(file);
        for (place, kernel) in places.iter().flatten().zip(&file.definitions) {
            by_module.entry(*place).or_insert((&file.step, Vec::new())).1.push(kernel);
            old.insert(file.step.output.clone());
        }
        records.push(record(file.step.source().unwrap_or_default(), places.map(drop)));
    }
    let new = by_module
        .iter()
        .map(|(place, (model, kernels))| add_stubs(graph, &offer.modules[*place], model, kernels));
    let new: Vec<_> = new.collect();
    graph.replace(&old, &new);
    generated.files.retain(|file| !old.contains(&file.step.output));
    records
}
