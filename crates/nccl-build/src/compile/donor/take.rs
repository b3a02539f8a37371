//! Takes each module of device code from the donor, unless something that went into it has changed.
//!
//! The collectives are one module, and each source of symmetric kernels is one. For a module that is taken, nvcc
//! compiles stubs, and the donor's images take the place of theirs.

use std::collections::{BTreeMap, BTreeSet};

use super::build::code_of;
use super::compare::{Comparison, GENERIC};
use super::{changes::Changes, library::Module};
use crate::compile::graph::{Graph, Kind, Role, Step};
use crate::compile::passes::device::cubins::{Collectives, edit};
use crate::compile::passes::device::generated::{Definition, File, Generated};
use crate::model::{ModuleRecord, Pass};
use crate::{files, hash, platform::fatbin};

const COLLECTIVES: &str = "collectives";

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

fn add_fatbin(graph: &mut Graph, module: &Module<'_>, step: &Step) -> String {
    let fatbin =
        fatbin::of_images(&Vec::from_iter(step.gencode().iter().map(|value| module[code_of(value)].0)));
    let path = format!("build/units/taken_{:.8}.fatbin", hash::sha256(&fatbin));
    graph.files.0.insert(path.clone(), fatbin.into());
    path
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

impl Comparison<'_> {
    /// Returns the sources that its device link took, and that now are a module of their own.
    fn collectives(
        &self,
        changes: &mut Changes<'_>,
        graph: &mut Graph,
        generated: &mut Generated,
    ) -> Result<Vec<String>, String> {
        let (ours, its) = (Generated::read(self.build.graph)?, Generated::read(&self.base)?);
        let sources = sources_of_collectives(self.build.graph, &ours);
        changes.first_change([&ours.host_table])?.map_or(Ok(()), Err)?;
        Changes::same_flags(
            &Collectives::find(self.build.graph, &ours)?.link,
            &Collectives::find(&self.base, &its)?.link,
        )?;
        let mut collectives = Collectives::find(graph, generated)?;
        let definitions = collectives.files.iter().flat_map(|file| &file.definitions);
        let module = &self.modules[self.module_with(GENERIC, definitions, &collectives.link)?];
        self.is_unchanged(
            changes,
            &[sources_of_collectives(&self.base, &its), sources.clone()].concat(),
            false,
        )?;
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
    fn symmetric(&self, changes: &mut Changes<'_>, file: &File) -> Result<Vec<usize>, String> {
        self.is_unchanged(changes, &Vec::from_iter(file.step.source()), true)?;
        if !file.step.is_whole() {
            return Err("it is linked with other device code".into());
        }
        file.definitions
            .iter()
            .map(|kernel| self.module_with(&kernel.symbol, [kernel].into_iter(), &file.step))
            .collect()
    }

    /// Takes what it can out of `generated`, and says what becomes of each module.
    pub fn take(&self, graph: &mut Graph, generated: Result<&mut Generated, String>) -> Vec<ModuleRecord> {
        let generated = match generated {
            Ok(generated) => generated,
            Err(why) => return vec![record(COLLECTIVES, Err(why))],
        };
        let changes = &mut Changes::new(self.build.graph, &self.base);
        let (mut new_graph, mut rest) = (graph.clone(), generated.clone());
        let others = self.collectives(changes, &mut new_graph, &mut rest);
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
            let places = self.symmetric(changes, file);
            for (place, kernel) in places.iter().flatten().zip(&file.definitions) {
                by_module.entry(*place).or_insert((&file.step, Vec::new())).1.push(kernel);
                old.insert(file.step.output.clone());
            }
            records.push(record(file.step.source().unwrap_or_default(), places.map(drop)));
        }
        let new = by_module
            .iter()
            .map(|(place, (model, kernels))| add_stubs(graph, &self.modules[*place], model, kernels));
        let new: Vec<_> = new.collect();
        graph.replace(&old, &new);
        generated.files.retain(|file| !old.contains(&file.step.output));
        records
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
