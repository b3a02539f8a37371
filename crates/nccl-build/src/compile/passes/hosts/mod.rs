//! Has NCCL's headers parsed once for several sources: by compiling those as one unit, and by precompiling
//! the header that most of them share. This file reads the sources for both.

mod clashes;
mod merge;
mod precompile;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use clashes::{Asked, Clashes, Limits, OWN_QUESTIONS, Reach};
pub(super) use {merge::merge, precompile::precompile};

use super::includes::Includes;
use crate::compile::step::{Graph, Step, Tool, texts};

/// With fewer, a precompiled header costs more than it saves.
const FEWEST_READERS: usize = 3;

/// Runs a step on a source with this text, and returns its output. Nothing if it fails.
pub(crate) type Ask<'a> = &'a dyn Fn(&Step, &str) -> Option<String>;

struct Source {
    step: Step,
    bytes: usize,
    uses_nvtx: bool,
    /// Its own macros.
    macros: BTreeSet<String>,
    limits: Limits,
    headers: BTreeSet<usize>,
}

struct Header {
    file: usize,
    /// As sources include it.
    name: String,
    limits: Limits,
}

/// Sources that are compiled alike.
pub(crate) struct Batch {
    sources: Vec<Source>,
    shared_header: Option<Header>,
    /// Places in `sources`, by the output of the step that compiles them.
    units: BTreeMap<String, Vec<usize>>,
}

impl Batch {
    fn suits_header(&self, source: usize) -> bool {
        self.shared_header
            .as_ref()
            .is_some_and(|header| header.limits.agrees_with(&self.sources[source].limits))
    }
}

fn reach(includes: &mut Includes<'_>, file: usize, search_path: &[String], is_source: bool) -> Reach {
    let found =
        includes.included_by(file, search_path).into_iter().zip(&includes.files[file].outline.includes);
    let certain: Vec<_> =
        found.filter_map(|(header, line)| header.filter(|_| !is_source || !line.is_conditional)).collect();
    let certain = [vec![file], includes.reached_from(&certain, search_path)].concat();
    Reach { files: includes.reached_from(&[file], search_path), certain, is_source }
}

/// The header with the most that it saves: its own headers, times the sources that include it.
fn most_shared(
    includes: &mut Includes<'_>,
    reaches: &[Reach],
    search_path: &[String],
) -> Option<(String, Reach)> {
    let names: BTreeSet<_> = reaches
        .iter()
        .flat_map(|reach| &includes.files[reach.files[0]].outline.includes)
        .map(|line| line.name)
        .collect();
    let mut candidates = Vec::new();
    for name in names {
        let Some(file) = includes.find(name, search_path.iter().map(String::as_str)) else { continue };
        let (header, users) = (
            reach(includes, file, search_path, false),
            reaches.iter().filter(|reach| reach.certain.contains(&file)),
        );
        candidates.push((
            users.count().saturating_sub(FEWEST_READERS - 1) * header.files.len(),
            name,
            header,
        ));
    }
    let best = candidates.into_iter().filter(|(saving, ..)| *saving > 0).max_by_key(|(saving, ..)| *saving);
    best.map(|(_, name, header)| (name.to_owned(), header))
}

/// Asks the compiler which macros the outside headers read.
fn ask_about(
    outside: &BTreeSet<&str>,
    includes: &Includes<'_>,
    model: &Step,
    ask: Ask<'_>,
) -> Result<Asked, String> {
    let mut text: String = outside
        .iter()
        .map(|name| format!("#if __has_include(<{name}>)\n#include <{name}>\n#endif\n"))
        .collect();
    text += &format!("before\n{OWN_QUESTIONS}\n");
    // The listing then also shows which macros, of those that the tree has fallbacks for, the system defines.
    for outline in includes.files.iter().map(|file| &file.outline) {
        let fallbacks = outline.macros.iter().filter(|each| outline.tested.contains(&each.name));
        text.extend(fallbacks.map(|each| format!("#ifdef {}\n#endif\n", each.name)));
    }
    let mut step =
        model.with_files(["build/units/outside.cc".to_owned()], "build/units/outside.macros".into());
    step.words.extend(texts(["-E", "-P", "-dU", "-w"]));
    ask(&step, &text)
        .map(|listing| Asked::parse(&listing))
        .ok_or("the outside headers cannot be read in one unit".into())
}

pub(super) fn analyse(graph: &Graph, ask: Ask<'_>) -> Result<Vec<Batch>, String> {
    let mut alike: BTreeMap<_, Vec<&Step>> = BTreeMap::new();
    // Generated sources change with the selection, and would take the others' objects with them.
    let is_written_by_hand =
        |step: &&Step| step.source().is_some_and(|name| name.starts_with("source/") && !name.ends_with(".c"));
    graph
        .steps
        .iter()
        .filter(is_written_by_hand)
        .for_each(|step| alike.entry(graph.likeness(step)).or_default().push(step));
    let mut batches: Vec<_> = alike.into_values().filter(|steps| steps.len() > 1).collect();
    batches.sort_by_key(|steps| (steps[0].tool.clone(), std::cmp::Reverse(steps.len())));
    let model = *batches
        .iter()
        .flatten()
        .next()
        .filter(|step| step.tool == Tool::Cxx)
        .ok_or("no two host sources are compiled alike")?;

    let (mut includes, mut read, mut below) = (Includes::new(&graph.files), Vec::new(), Vec::new());
    let mut outside = BTreeSet::new();
    for mut steps in batches {
        steps.sort_by_key(|step| step.source());
        let search_path = Includes::search_path(steps[0]);
        let files = steps
            .iter()
            .map(|step| includes.file(step.source()?))
            .collect::<Option<Vec<_>>>()
            .ok_or("a source is missing")?;
        let reaches: Vec<_> =
            files.iter().map(|&file| reach(&mut includes, file, &search_path, true)).collect();
        let header =
            most_shared(&mut includes, &reaches, &search_path).filter(|_| steps[0].tool == Tool::Cxx);
        while below.len() < includes.files.len() {
            below.push(includes.reached_from(&[below.len()], &search_path));
        }
        if steps[0].tool == Tool::Cxx {
            outside.clone_from(&includes.outside);
        }
        read.push((steps, reaches, header));
    }
    let asked = ask_about(&outside, &includes, model, ask)?;
    let sources = read.iter().flat_map(|(_, reaches, _)| reaches).map(|reach| reach.files[0]).collect();
    let clashes = Clashes::new(&includes, &asked, &sources, &below);
    let source = |(step, reach): (&Step, Reach)| Source {
        step: step.clone(),
        bytes: graph.files.0[step.source().unwrap_or_default()].len(),
        uses_nvtx: includes.files[reach.files[0]].outline.words.iter().any(|word| word.contains("NVTX")),
        macros: includes.files[reach.files[0]]
            .outline
            .macros
            .iter()
            .map(|each| each.name.to_owned())
            .collect(),
        limits: clashes.limits(&reach),
        headers: reach.certain.into_iter().collect(),
    };
    let batch = |(steps, reaches, header): (Vec<&Step>, Vec<Reach>, Option<(String, Reach)>)| Batch {
        units: steps.iter().enumerate().map(|(place, step)| (step.output.clone(), vec![place])).collect(),
        sources: steps.into_iter().zip(reaches).map(source).collect(),
        shared_header: header.map(|(name, reach)| Header {
            file: reach.files[0],
            name,
            limits: clashes.limits(&reach),
        }),
    };
    Ok(read.into_iter().map(batch).collect())
}
