//! Packs the device code into units of about the same cost.
//!
//! The grouping depends on the selection and the architectures, never on the number of jobs.

use super::costs;
use super::generated::{Definition, File, Form};
use crate::compile::graph::{Graph, Kind, Step, Word};
use crate::model::{Pass, version};
use crate::{model::archs::is_fp8_multimem, prelude::*};

/// The most work in one unit. A build waits for its longest unit, and pays to parse headers for each.
const UNIT_SECONDS: f64 = 30.0;
/// Small selections have too few units to keep many cores busy.
const SMALL_UNIT_SECONDS: f64 = 21.0;

type Member<'a> = (&'a File, &'a Definition);
type Units<'a> = Vec<Unit<'a>>;

pub(super) struct Unit<'a> {
    stem: String,
    members: Vec<Member<'a>>,
    pub seconds: f64,
}

/// The sources' architectures in `-gencode` values.
pub(crate) fn arch_numbers(gencode: &[&str]) -> Vec<u32> {
    gencode.iter().filter_map(|value| version::parse(value.strip_prefix("arch=compute_")?).pop()).collect()
}

/// Whether an nvcc flag changes which images there are, or how they are linked.
pub(crate) fn changes_images(flag: &str) -> bool {
    let starts = ["gencode", "generate-code", "arch", "gpu-", "code", "dlto", "lto", "dlink-time-opt"];
    let name = flag.strip_prefix('-').unwrap_or_default().trim_start_matches('-');
    let is_for_debugging = flag == "-G" || name.starts_with("device-debug");
    is_for_debugging || flag.contains("-flto") || name.starts_with_any(&starts)
}

fn is_in_small_selections(Definition { form, name, .. }: &Definition) -> bool {
    *form == Form::Function && name.starts_with_any(&["AllReduce_Sum_f32_", "AllReduce_Sum_u32_"])
}

/// Definitions with the same stem may share a unit. Operations are kept apart, so that adding one to a
/// selection changes no unit of another.
fn stem_of(Definition { form, name, .. }: &Definition) -> String {
    let words: Vec<_> = name.split('_').collect();
    let op = match words[..] {
        _ if *form == Form::Symmetric && is_fp8_multimem(name) => return "multimem".into(),
        _ if *form == Form::Symmetric => return "symmetric".into(),
        // Sums and averages of these floats are mostly selected together.
        [_, "Sum" | "PreMulSum", "f32" | "f16" | "bf16", ..] => None,
        [_, op, data_type, _, _, ..] if data_type.starts_with(char::is_lowercase) => Some(op),
        _ => None,
    };
    let family = ["NVLS", "COLLNET"].into_iter().find(|family| words.contains(family));
    join([Some(words[0]), op, family].into_iter().flatten(), "_").to_lowercase()
}

fn seconds<'a>(members: impl Iterator<Item = &'a Member<'a>> + Clone, archs: &[u32]) -> f64 {
    let code = |arch: u32| members.clone().map(|(_, definition)| costs::of(definition, arch)).sum::<f64>();
    archs.iter().map(|&arch| costs::PARSE_SECONDS + code(arch)).sum()
}

/// Puts each definition, the costliest first, into the first unit that has room for it.
pub(super) fn pack<'a>(graph: &Graph, files: &'a [File], archs_of: impl Fn(&File) -> Vec<u32>) -> Units<'a> {
    let mut groups: BTreeMap<_, Vec<Member<'a>>> = BTreeMap::new();
    for file in files {
        let (likeness, archs) = (graph.likeness(&file.step), archs_of(file));
        let only_includes = file.preamble.lines().all(|line| line.starts_with("#include"));
        let has_code =
            |each: &&Definition| each.form != Form::Function || archs.iter().any(|at| *at >= each.min_arch);
        for definition in file.definitions.iter().filter(has_code) {
            // The headers of two collectives cannot share a unit, and those of the symmetric kernels can.
            let preamble = (definition.form != Form::Symmetric || !only_includes).then_some(&file.preamble);
            let key = (stem_of(definition), preamble, likeness.clone(), archs.clone());
            groups.entry(key).or_default().push((file, definition));
        }
    }
    let mut units = Vec::new();
    for ((stem, _, _, archs), mut members) in groups {
        let rank = |one: &Member<'a>| (is_in_small_selections(one.1), seconds([one].into_iter(), &archs));
        // Those of small selections go together, so that they lower the limit of few units.
        members.sort_by(|one, other| rank(other).partial_cmp(&rank(one)).expect("costs are numbers"));
        let scale = if members[0].1.form == Form::Symmetric { 1.0 } else { archs.len() as f64 };
        let limit =
            |first| scale * if is_in_small_selections(first) { SMALL_UNIT_SECONDS } else { UNIT_SECONDS };
        let mut batches: Vec<Vec<Member<'a>>> = Vec::new();
        for member in members {
            let has_room =
                |batch: &&mut Vec<_>| seconds(batch.iter().chain([&member]), &archs) <= limit(batch[0].1);
            match batches.iter_mut().find(has_room) {
                Some(batch) => batch.push(member),
                None => batches.push(vec![member]),
            }
        }
        for members in batches {
            units.push(Unit { stem: stem.clone(), seconds: seconds(members.iter(), &archs), members });
        }
    }
    units
}

impl Unit<'_> {
    fn text(&self) -> String {
        // Our fix to the NVLS loops reads this.
        let start = if self.stem.ends_with("nvls") { "#define NCCL_SRC_ROLL_PEER_LOOPS\n" } else { "" };
        let mut preamble = start.to_owned() + &self.members[0].0.preamble;
        for line in self.members.iter().flat_map(|(file, _)| file.preamble.split_inclusive('\n')) {
            preamble += if preamble.contains(line) { "" } else { line };
        }
        let mut definitions = Vec::from_iter(self.members.iter().map(|(_, definition)| definition));
        definitions.sort_by_key(|definition| definition.form == Form::Function);
        preamble + &join(definitions.iter().map(|definition| &definition.text), "")
    }

    pub fn step(&self, graph: &mut Graph, output_of: impl Fn(&str) -> String) -> Step {
        let model = &self.members[0].0.step;
        let source = graph.add_unit_like(model, &self.stem, &self.text());
        let output = output_of(source.after_last('/').trim_end_matches(".cu"));
        // One of them shows whether a failure is ours.
        let stands_for = vec![model.output.clone()];
        Step { stands_for, ..model.with_files([source], output).costing(self.seconds) }
    }
}

/// The architectures of a source that is compiled in a step for each. So its unit can be as large as for one, and
/// few units parse the headers.
fn split_gencode(step: &Step, may_split: bool) -> Vec<&str> {
    let is_plain = step.flags().all(|flag| flag.starts_with("-gencode=") || !changes_images(flag));
    let are_several =
        step.gencode().len() > 1 && step.gencode().iter().all(|code| code.contains(",code=sm_"));
    if may_split && is_plain && step.is_whole() && are_several { step.gencode() } else { Vec::new() }
}

/// The unit's object is for the first architecture, and the last step adds the images of the others.
fn split(whole: &Step, gencode: &[&str]) -> Vec<Step> {
    let one = |(place, value): (usize, &&str)| {
        let output = format!("{}.{place}", whole.output);
        let mut step = Step { output, ..whole.clone() }.with_gencode(&[value]);
        let modes = step.words.iter_mut().filter(|word| place > 0 && **word == Word::Text("-c".into()));
        modes.for_each(|word| *word = Word::Text("-fatbin".into()));
        step
    };
    let mut steps: Vec<_> = gencode.iter().enumerate().map(one).collect();
    let inputs = [&steps[0]].into_iter().chain(&steps).map(|step| step.output.clone());
    steps.push(Step::edit(Kind::InsertImages, inputs, whole.output.clone()).of_pass(Pass::Regroup));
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
        let step = step.of_pass(Pass::Regroup).costing(unit.seconds + costs::HOST_PASS_SECONDS);
        match &split_gencode(&step, may_split)[..] {
            [] => graph.steps.push(step),
            gencode => graph.steps.extend(split(&step, gencode)),
        }
    }
    by_readers.values().for_each(|(old, new)| graph.replace(old, new));
    units.len()
}
