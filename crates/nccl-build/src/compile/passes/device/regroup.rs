//! Packs the device code into units of about the same cost.
//!
//! The grouping depends on the selection and the architectures, never on the number of jobs.

use std::collections::{BTreeMap, BTreeSet};

use super::costs;
use super::generated::{Definition, File, Form};
use crate::compile::graph::{Graph, Kind, Step, Tool, Word};
use crate::{model::Pass, model::archs::is_fp8_multimem};

/// The most work in one unit. A build waits for its longest unit, and pays to parse headers for each.
const UNIT_SECONDS: f64 = 30.0;
/// Small selections have too few units to keep many cores busy.
const SMALL_UNIT_SECONDS: f64 = 21.0;

type Member<'a> = (&'a File, &'a Definition);

pub(super) struct Unit<'a> {
    stem: String,
    members: Vec<Member<'a>>,
    pub seconds: f64,
}

/// The sources' architectures in `-gencode` values.
pub(crate) fn arch_numbers(gencode: &[&str]) -> Vec<u32> {
    let number = |value: &&str| {
        value.strip_prefix("arch=compute_")?.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
    };
    gencode.iter().filter_map(number).collect()
}

/// Whether an nvcc flag changes which images there are, or how they are linked.
pub(crate) fn changes_images(flag: &str) -> bool {
    let starts =
        ["gencode", "generate-code", "arch", "gpu-", "code", "dlto", "lto", "dlink-time-opt", "device-debug"];
    flag == "-G"
        || flag.contains("-flto")
        || flag.starts_with('-') && starts.iter().any(|start| flag.trim_start_matches('-').starts_with(start))
}

fn is_in_small_selections(definition: &Definition) -> bool {
    definition.form == Form::Function
        && ["AllReduce_Sum_f32_", "AllReduce_Sum_u32_"].iter().any(|start| definition.name.starts_with(start))
}

/// Definitions with the same stem may share a unit. Operations are kept apart, so that adding one to a
/// selection changes no unit of another.
fn stem_of(definition: &Definition) -> String {
    let name = &definition.name;
    let words: Vec<_> = name.split('_').collect();
    let op = match words[..] {
        _ if definition.form == Form::Symmetric => {
            return if is_fp8_multimem(name) { "multimem" } else { "symmetric" }.into();
        }
        // Sums and averages of these floats are mostly selected together.
        [_, "Sum" | "PreMulSum", "f32" | "f16" | "bf16", ..] => None,
        [_, op, data_type, _, _, ..] if data_type.starts_with(char::is_lowercase) => Some(op),
        _ => None,
    };
    let family = ["NVLS", "COLLNET"].into_iter().find(|family| words.contains(family));
    [Some(words[0]), op, family].into_iter().flatten().collect::<Vec<_>>().join("_").to_lowercase()
}

fn seconds<'a>(members: impl Iterator<Item = &'a Member<'a>> + Clone, archs: &[u32]) -> f64 {
    let code = |arch: u32| members.clone().map(|(_, definition)| costs::of(definition, arch)).sum::<f64>();
    archs.iter().map(|&arch| costs::PARSE_SECONDS + code(arch)).sum()
}

/// Puts each definition, the costliest first, into the first unit that has room for it.
pub(super) fn pack<'a>(
    graph: &Graph,
    files: &'a [File],
    archs_of: impl Fn(&File) -> Vec<u32>,
) -> Vec<Unit<'a>> {
    let mut groups: BTreeMap<_, Vec<Member<'a>>> = BTreeMap::new();
    for file in files {
        let (likeness, archs) = (graph.likeness(&file.step), archs_of(file));
        let only_includes = file.preamble.lines().all(|line| line.starts_with("#include"));
        let has_code = |definition: &&Definition| {
            definition.form != Form::Function || archs.iter().any(|arch| *arch >= definition.min_arch)
        };
        for definition in file.definitions.iter().filter(has_code) {
            // The headers of two collectives cannot share a unit, and those of the symmetric kernels can.
            let preamble = (definition.form != Form::Symmetric || !only_includes).then_some(&file.preamble);
            let key = (stem_of(definition), preamble, likeness.clone(), archs.clone());
            groups.entry(key).or_default().push((file, definition));
        }
    }
    let mut units = Vec::new();
    for ((stem, _, _, archs), mut members) in groups {
        let rank =
            |member: &Member<'a>| (is_in_small_selections(member.1), seconds([member].into_iter(), &archs));
        // Those of small selections go together, so that they lower the limit of few units.
        members.sort_by(|one, other| rank(other).partial_cmp(&rank(one)).expect("costs are numbers"));
        let scale = if members[0].1.form == Form::Symmetric { 1.0 } else { archs.len() as f64 };
        let mut batches: Vec<Vec<Member<'a>>> = Vec::new();
        for member in members {
            let fits = |batch: &&mut Vec<Member<'a>>| {
                let limit =
                    if is_in_small_selections(batch[0].1) { SMALL_UNIT_SECONDS } else { UNIT_SECONDS };
                seconds(batch.iter().chain([&member]), &archs) <= scale * limit
            };
            match batches.iter_mut().find(fits) {
                Some(batch) => batch.push(member),
                None => batches.push(vec![member]),
            }
        }
        let unit =
            |members: Vec<_>| Unit { stem: stem.clone(), seconds: seconds(members.iter(), &archs), members };
        units.extend(batches.into_iter().map(unit));
    }
    units
}

impl Unit<'_> {
    fn text(&self) -> String {
        // Our fix to the NVLS loops reads this.
        let mut preamble =
            if self.stem.ends_with("nvls") { "#define NCCL_SRC_ROLL_PEER_LOOPS\n" } else { "" }.to_owned();
        preamble += &self.members[0].0.preamble;
        for line in self.members.iter().flat_map(|(file, _)| file.preamble.split_inclusive('\n')) {
            preamble += if preamble.contains(line) { "" } else { line };
        }
        let of_role = |is_function: bool| -> String {
            let definitions = self.members.iter().map(|(_, definition)| definition);
            let wanted = definitions.filter(|each| (each.form == Form::Function) == is_function);
            wanted.map(|each| &*each.text).collect()
        };
        [preamble, of_role(false), of_role(true)].concat()
    }

    /// Writes the unit next to the sources that it stands for, so that each `#include` finds the same file.
    pub fn step(&self, graph: &mut Graph, output_of: impl Fn(&str) -> String) -> Step {
        let model = &self.members[0].0.step;
        let folder = model.source().and_then(|source| source.rsplit_once('/')).unwrap_or_default().0;
        let source = graph.add_unit(folder, &self.stem, "cu", &self.text());
        let output = output_of(&source[folder.len() + 1..source.len() - ".cu".len()]);
        // One of them shows whether a failure is ours.
        let stands_for = vec![model.output.clone()];
        Step { seconds: Some(self.seconds), stands_for, ..model.with_files([source], output) }
    }
}

/// The architectures of a source that is compiled in a step for each. So its unit can be as large as for one, and
/// few units parse the headers.
fn split_gencode(step: &Step, may_split: bool) -> Vec<&str> {
    let gencode = step.gencode();
    let is_plain = step.flags().all(|flag| flag.starts_with("-gencode=") || !changes_images(flag));
    let splits = may_split
        && is_plain
        && step.is_whole()
        && gencode.len() > 1
        && gencode.iter().all(|value| value.contains(",code=sm_"));
    if splits { gencode } else { Vec::new() }
}

/// The unit's object is for the first architecture, and the last step adds the images of the others.
fn split(whole: Step, gencode: &[&str]) -> Vec<Step> {
    let one = |(place, value): (usize, &&str)| {
        let mut step = Step { output: format!("{}.{place}", whole.output), ..whole.clone() };
        step.set_gencode(&[value]);
        step.words
            .iter_mut()
            .filter(|word| place > 0 && **word == Word::Text("-c".into()))
            .for_each(|word| *word = Word::Text("-fatbin".into()));
        step
    };
    let mut steps: Vec<_> = gencode.iter().enumerate().map(one).collect();
    let inputs = [&steps[0]].into_iter().chain(&steps).map(|step| Word::Input(step.output.clone())).collect();
    steps.push(Step {
        made_by: whole.made_by,
        ..Step::of_device(Kind::InsertImages, Tool::Nvcc, inputs, whole.output)
    });
    steps
}

/// Returns how many units there are.
pub(super) fn apply(graph: &mut Graph, files: &[File], may_split: bool) -> usize {
    let archs_of = |file: &File| match split_gencode(&file.step, may_split)[..] {
        [.., newest] => arch_numbers(&[newest]),
        [] => arch_numbers(&file.step.gencode()),
    };
    let units = pack(graph, files, archs_of);
    let mut by_readers: BTreeMap<_, (BTreeSet<_>, Vec<_>)> = BTreeMap::new();
    for file in files {
        by_readers.entry(graph.readers(&file.step.output)).or_default().0.insert(file.step.output.clone());
    }
    for unit in &units {
        let step = unit.step(graph, |name| format!("build/units/{name}.cu.o"));
        by_readers.entry(graph.readers(&step.stands_for[0])).or_default().1.push(step.output.clone());
        let step = Step {
            made_by: Some(Pass::Regroup),
            seconds: Some(unit.seconds + costs::HOST_PASS_SECONDS),
            ..step
        };
        match &split_gencode(&step, may_split)[..] {
            [] => graph.steps.push(step),
            gencode => graph.steps.extend(split(step.clone(), gencode)),
        }
    }
    by_readers.values().for_each(|(old, new)| graph.replace(old, new));
    units.len()
}
