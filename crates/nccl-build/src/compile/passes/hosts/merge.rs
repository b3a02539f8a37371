//! Compiles several sources as one unit.

use std::collections::BTreeSet;

use super::{Batch, Source};
use crate::{
    compile::{
        passes::costs,
        step::{Graph, Step, Tool, relative},
    },
    model::account::Pass,
};

/// A larger unit saves little more, and a build waits for its longest.
const MOST_IN_A_UNIT: usize = 32;

impl Source {
    /// A source's macros must not reach the next one.
    fn included(&self) -> String {
        let pragmas = |verb: &str| {
            self.macros.iter().map(|name| format!("#pragma {verb}_macro(\"{name}\")\n")).collect::<String>()
        };
        let path = relative(self.step.source().unwrap_or_default(), &self.step.folder);
        format!("{}#include \"{path}\"\n{}", pragmas("push"), pragmas("pop"))
    }
}

impl Batch {
    /// Each source goes into the first group that has room for it, and no member that it clashes with.
    fn groups(&self) -> Vec<Vec<usize>> {
        // In coarse steps, so that an edit seldom moves a source to another unit.
        let weight = |place: &usize| 1 + 3 * (self.sources[*place].bytes >> 15);
        let mut groups: Vec<Vec<usize>> = Vec::new();
        // Each unit with a user of NVTX compiles all of that library, so its users go together.
        let mut sources: Vec<_> = self.sources.iter().enumerate().collect();
        sources.sort_by_key(|(_, source)| !source.uses_nvtx);
        for (place, source) in sources {
            let fits = |group: &&mut Vec<usize>| {
                group.iter().chain([&place]).map(weight).sum::<usize>() <= MOST_IN_A_UNIT
                    && self.suits_header(group[0]) == self.suits_header(place)
                    && group.iter().all(|&member| self.sources[member].limits.agrees_with(&source.limits))
            };
            match groups.iter_mut().find(fits) {
                Some(group) => group.push(place),
                None => groups.push(vec![place]),
            }
        }
        groups
    }
}

/// Sources in `alone` leave their groups, and the other groups stay as they would be.
pub(crate) fn merge(
    graph: &mut Graph,
    batches: &mut [Batch],
    alone: &BTreeSet<String>,
) -> Result<String, String> {
    let (mut merged, mut units) = (0, 0);
    for batch in batches.iter_mut() {
        for mut group in batch.groups() {
            group.retain(|&place| {
                batch.sources[place].step.source().is_some_and(|name| !alone.contains(name))
            });
            let members: Vec<_> = group.iter().map(|&place| &batch.sources[place]).collect();
            let [first, _, ..] = members[..] else { continue };
            let (stem, ending) = if first.step.tool == Tool::Nvcc { ("core", "cu") } else { ("host", "cc") };
            // In the step's folder, so that __FILE__ is what it would be.
            let text: String = members.iter().map(|member| member.included()).collect();
            let source = graph.add_unit(&first.step.folder, stem, ending, &text);
            let output = format!("build/units/{}.o", &source[first.step.folder.len() + 1..]);
            let old: BTreeSet<_> = members.iter().map(|member| member.step.output.clone()).collect();
            graph.replace(&old, std::slice::from_ref(&output));
            batch.units.retain(|output, _| !old.contains(output));
            graph.steps.push(Step {
                seconds: Some(
                    costs::of_step(&first.step)
                        + members.iter().map(|member| costs::of_source(member.bytes)).sum::<f64>(),
                ),
                made_by: Some(Pass::MergeHosts),
                stands_for: old.into_iter().collect(),
                ..first.step.with_files([source], output.clone())
            });
            if first.step.tool == Tool::Cxx {
                (merged, units) = (merged + group.len(), units + 1);
            }
            batch.units.insert(output, group);
        }
    }
    let hosts =
        || batches.iter().flat_map(|batch| &batch.sources).filter(|source| source.step.tool == Tool::Cxx);
    let reason = hosts().find_map(|source| source.limits.alone.clone());
    match (units, reason) {
        (0, reason) => Err(reason
            .unwrap_or("no two host sources can share a unit without changing each other's meaning".into())),
        (_, Some(reason)) if merged * 2 < hosts().count() => {
            Ok(format!("only {merged} sources in {units} units, since {reason}"))
        }
        _ => Ok(format!("{merged} sources in {units} units")),
    }
}
