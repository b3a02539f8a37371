//! Takes each module of device code from the donor, unless something that went into it has changed.
//!
//! The collectives are one module, and each source of symmetric kernels is one. For a module that is taken, nvcc
//! compiles stubs, and the donor's images take the place of theirs.

use super::compare::{Comparison, GENERIC};
use super::{changes::Changes, library::Module};
use crate::compile::graph::{Graph, Kind, Role, Step};
use crate::compile::passes::device::generated::{Definition, File, Generated};
use crate::model::{ModuleRecord, Pass};
use crate::{compile::passes::device::cubins::Collectives, hash, platform::fatbin, prelude::*};

const COLLECTIVES: &str = "collectives";

/// The sources of the collectives' module: the generated ones, and that of the generic kernel.
fn sources_of_collectives<'a>(graph: &'a Graph, generated: &'a Generated) -> Vec<&'a str> {
    let steps = generated.files.iter().filter(|file| !file.is_symmetric()).map(|file| &file.step);
    let of_device = graph.steps.iter().filter(|step| step.role == Role::Device).filter_map(Step::source);
    let generic = of_device.filter(|path| path.starts_with("source/") && graph.files.holds(path, GENERIC));
    steps.chain([&generated.device_table]).filter_map(Step::source).chain(generic).collect()
}

fn add_fatbin(graph: &mut Graph, module: &Module<'_>, step: &Step) -> String {
    let images: Vec<_> = step.gencode().iter().map(|value| module[value.after_last('=')].0).collect();
    let fatbin = fatbin::of_images(&images);
    let path = format!("build/units/taken_{:.8}.fatbin", hash::sha256(&fatbin));
    graph.files.0.insert(path.clone(), fatbin.into());
    path
}

fn record(path: &str, why_not: Option<String>) -> ModuleRecord {
    let name = path.rsplit_once("gensrc/").map_or(path.trim_start_matches("source/src/device/"), |cut| cut.1);
    let reason = why_not.as_deref().unwrap_or("nothing that goes into it has changed");
    ModuleRecord { name: name.into(), taken: why_not.is_none(), reason: reason.into() }
}

impl Comparison<'_> {
    /// Returns the sources that its device link took, and that now are a module of their own.
    fn collectives(
        &self,
        changes: &mut Changes<'_>,
        graph: &mut Graph,
        generated: &mut Generated,
    ) -> OrWhy<Vec<String>> {
        let (ours, its) = (Generated::read(self.build.graph)?, Generated::read(&self.base)?);
        let sources = sources_of_collectives(self.build.graph, &ours);
        changes.first_change(&[ours.host_table.clone()].into())?.map_or(Ok(()), Err)?;
        let our_link = Collectives::find(self.build.graph, &ours)?.link;
        Changes::same_flags(&our_link, &Collectives::find(&self.base, &its)?.link)?;
        let mut collectives = Collectives::find(graph, generated)?;
        let definitions = Vec::from_iter(collectives.files.iter().flat_map(|file| &file.definitions));
        let module = &self.modules[self.module_with(GENERIC, &definitions, &collectives.link)?];
        let of_both = [sources_of_collectives(&self.base, &its), sources.clone()].concat();
        self.is_unchanged(changes, &of_both, false)?;
        let fatbin = add_fatbin(graph, module, &collectives.link);

        // Only the host's side of the generic kernel's source is kept, so one architecture is enough.
        let (link, one) = (collectives.link.clone(), [collectives.link.gencode()[0].to_owned()]);
        let (mut inside, mut outside, mut other_sources) = (Vec::new(), Vec::new(), Vec::new());
        for step in graph.steps.iter_mut().filter(|step| collectives.objects.contains(&step.output)) {
            if sources.contains(&step.source_path()) {
                step.set_gencode(&one);
                inside.push(step.output.clone());
            } else {
                outside.push(step.output.clone());
                other_sources.push(step.source().unwrap_or(&step.output).to_owned());
            }
        }
        let has_others = inside.len() + outside.len() != collectives.objects.len();
        decline_if!(has_others, "its device link takes a file that is not compiled here");
        (collectives.link, collectives.objects) = (link.clone().with_gencode(&one), inside);
        collectives.replace(graph, generated, vec![fatbin], Pass::Take)?;
        if !outside.is_empty() {
            // If these need device code of the collectives, this link fails, and the build does without the donor.
            let own = link.with_files(outside, "build/units/own_device_link.o".into());
            graph.rename_input(&link.output, &[link.output.clone(), own.output.clone()]);
            graph.steps.push(own.of_pass(Pass::Take));
        }
        Ok(other_sources)
    }

    /// The place in the donor's modules of each of its kernels.
    fn symmetric(&self, changes: &mut Changes<'_>, file: &File) -> OrWhy<Vec<usize>> {
        self.is_unchanged(changes, &Vec::from_iter(file.step.source()), true)?;
        decline_if!(!file.step.is_whole(), "it is linked with other device code");
        let place = |kernel: &Definition| self.module_with(&kernel.symbol, &[kernel], &file.step);
        file.definitions.iter().map(place).collect()
    }

    /// Takes what it can out of `generated`, and says what becomes of each module.
    pub fn take(&self, graph: &mut Graph, generated: OrWhy<&mut Generated>) -> Vec<ModuleRecord> {
        let Ok(generated) = generated else { return vec![record(COLLECTIVES, generated.err())] };
        let changes = &mut Changes::new(self.build.graph, &self.base);
        let (mut new_graph, mut rest) = (graph.clone(), generated.clone());
        let others = self.collectives(changes, &mut new_graph, &mut rest);
        if others.is_ok() {
            (*graph, *generated) = (new_graph, rest);
        }
        let mut records = vec![record(COLLECTIVES, others.clone().err())];
        let is_generated = |path: &str| generated.files.iter().any(|file| file.step.source_path() == path);
        for path in others.iter().flatten().filter(|path| !is_generated(path)) {
            records.push(record(path, Some("its kernels have other names in each build".into())));
        }

        let mut by_module: BTreeMap<usize, (&Step, Vec<&Definition>)> = BTreeMap::new();
        let mut old = BTreeSet::new();
        for file in generated.files.iter().filter(|file| file.is_symmetric()) {
            let places = self.symmetric(changes, file);
            for (place, kernel) in places.iter().flatten().zip(&file.definitions) {
                by_module.entry(*place).or_insert((&file.step, Vec::new())).1.push(kernel);
                old.insert(file.step.output.clone());
            }
            records.push(record(file.step.source_path(), places.err()));
        }
        let stubs = |(place, (model, kernels)): (usize, (_, Vec<_>))| {
            add_stubs(graph, &self.modules[place], model, &kernels)
        };
        let new = Vec::from_iter(by_module.into_iter().map(stubs));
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
    let stubs =
        kernels.iter().filter_map(|each| module[first.after_last('=')].1.kernel(&each.symbol)).map(stub);
    let text = format!("template <int size> struct Bytes {{ char all[size]; }};\n{}", join(stubs, ""));
    let source = graph.add_unit("build/units", "stubs", "cu", &text);
    let step = model.with_files([&source], format!("{source}.o")).with_gencode(&[first]).costing(1.0);
    let (inputs, output) = ([step.output.clone(), add_fatbin(graph, module, model)], source + ".taken.o");
    let filled = Step::edit(Kind::InsertImages, inputs, output.clone());
    graph.steps.extend([step, filled].map(|step| step.of_pass(Pass::Take)));
    output
}
