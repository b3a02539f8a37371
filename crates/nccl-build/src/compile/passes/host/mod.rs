//! Has NCCL's headers parsed once for several host sources: by compiling those as one unit, and by precompiling
//! the header that most units share.
//!
//! No reading of C++ can tell whether two files keep their meaning in one unit. So the units are a tested list,
//! and serve only where every header and macro that goes into them is the tested release's, new plain fields aside.

mod fields;
mod pinned;
mod spare;

use std::collections::{BTreeMap, BTreeSet};

use pinned::Pinned;
pub(crate) use pinned::flag_that_changes_text;

use crate::compile::graph::{Graph, Kind, Role, Step, Word, relative, texts};
use crate::model::{Pass, PassRecord, Words};
use crate::source::{Tree, tokens};

/// How much of a source g++ compiles in a second, once its headers are parsed.
const BYTES_PER_SECOND: f64 = 25e3;
/// With fewer, a precompiled header costs more than it saves.
const FEWEST_READERS: usize = 3;
/// With this, a fix of ours spares the units code that they do not use.
const IS_UNIT: &str = "-DNCCL_SRC_UNIT";

/// A source's macros must not reach the next one.
fn included(graph: &Graph, step: &Step) -> String {
    let source = step.source().unwrap_or_default();
    let code = tokens::of(&graph.files.0[source]);
    let macros: BTreeSet<_> = tokens::lines(&code)
        .filter_map(|line| match line {
            [hash, verb, name, ..] if hash.text == "#" && ["define", "undef"].contains(&verb.text) => {
                Some(name.text)
            }
            _ => None,
        })
        .collect();
    let pragmas = |verb: &str| {
        macros.iter().map(|name| format!("#pragma {verb}_macro(\"{name}\")\n")).collect::<String>()
    };
    format!("{}#include \"{}\"\n{}", pragmas("push"), relative(source, &step.folder), pragmas("pop"))
}

/// Returns the unit's output.
fn add_unit(graph: &mut Graph, members: &[Step]) -> String {
    let first = &members[0];
    // In the step's folder, so that __FILE__ is what it would be.
    let text: String = members.iter().map(|member| included(graph, member)).collect();
    let source = graph.add_unit(&first.folder, "host", "cc", &text);
    let output = format!("build/units/{}.o", &source[first.folder.len() + 1..]);
    let old: BTreeSet<_> = members.iter().map(|member| member.output.clone()).collect();
    let own_code =
        |member: &Step| graph.files.0[member.source().unwrap_or_default()].len() as f64 / BYTES_PER_SECOND;
    let mut step = Step {
        seconds: Some(first.cost() + members.iter().map(own_code).sum::<f64>()),
        made_by: Some(Pass::MergeHosts),
        stands_for: old.iter().cloned().collect(),
        ..first.with_files([source], output.clone())
    };
    step.words.extend(texts([IS_UNIT]));
    graph.replace(&old, std::slice::from_ref(&output));
    graph.steps.push(step);
    output
}

/// Returns what it did, and the outputs of the units that may start with the shared header.
fn merge(graph: &mut Graph, pinned: &Pinned) -> Result<(String, Vec<String>), String> {
    let units = pinned.tested.units();
    Pinned::check_made_headers(graph)?;
    let steps_of = |names: &Words| -> Vec<Step> {
        let unchanged =
            names.iter().filter(|name| pinned.unchanged_sources.contains(&*format!("src/{name}")));
        let compiles = |name| {
            let source = format!("source/src/{name}");
            graph.steps.iter().find(|step| step.role == Role::Host && step.source() == Some(&source)).cloned()
        };
        unchanged.filter_map(compiles).collect()
    };
    let with_header = units.with_header.iter().map(|unit| (steps_of(unit), true));
    let all = with_header.chain(units.without_header.iter().map(|unit| (steps_of(unit), false)));
    let all: Vec<_> = all.filter(|(members, _)| !members.is_empty()).collect();
    for (members, _) in &all {
        pinned.check_flags(&members[0], &units.macros)?;
        if let Some(other) = members.iter().find(|other| graph.likeness(other) != graph.likeness(&members[0]))
        {
            return Err(format!(
                "{} has flags of its own",
                other.source().unwrap_or_default().trim_start_matches("source/")
            ));
        }
    }
    let count: usize = all.iter().map(|(members, _)| members.len()).sum();
    if count == 0 {
        return Err("no source of the release is compiled".into());
    }
    let outputs = all.iter().map(|(members, has_header)| (add_unit(graph, members), *has_header));
    let readers = outputs.filter(|(_, has_header)| *has_header).map(|(output, _)| output).collect();
    Ok((format!("{count} sources in {} units", all.len()), readers))
}

fn precompile(graph: &mut Graph, pinned: &Pinned, readers: &[String]) -> Result<String, String> {
    let header = pinned.tested.units().header;
    let model = graph.steps.iter().find(|step| readers.contains(&step.output)).cloned();
    let model = model.filter(|_| readers.len() >= FEWEST_READERS).ok_or("too few units would read it")?;
    // g++ reads this text if it finds that it cannot use the precompiled form.
    let path = graph.add_unit("build/units", "shared", "h", &format!("#include \"{header}\"\n"));
    let mut step = Step {
        kind: Kind::Precompile,
        made_by: Some(Pass::Precompile),
        seconds: None,
        stands_for: Vec::new(),
        ..model.with_files([path.clone()], format!("{path}.gch"))
    };
    step.words.splice(..0, texts(["-x", "c++-header"]));
    step.words.retain(|word| *word != Word::Text("-Werror".into()));
    for reader in graph.steps.iter_mut().filter(|step| readers.contains(&step.output)) {
        // With -fpch-deps, it lists the headers inside as files that it has read.
        reader.words.extend(texts(["-fpch-deps", "-include", &relative(&path, &model.folder)]));
        reader.after.push(step.output.clone());
    }
    graph.steps.push(step);
    Ok(header)
}

/// `users` is the source of NCCL `version` with none of our changes, and `earlier` are those that it may have come
/// from. `barred` says which passes must not run.
pub(crate) fn improve(
    graph: &mut Graph,
    users: &Tree,
    earlier: &[&Tree],
    version: &str,
    barred: &BTreeMap<Pass, String>,
) -> [PassRecord; 2] {
    let allowed = |pass| barred.get(&pass).cloned().map_or(Ok(()), Err);
    let pinned = allowed(Pass::MergeHosts).and_then(|()| Pinned::new(users, earlier, version));
    let merged = pinned.and_then(|pinned| Ok((merge(graph, &pinned)?, pinned)));
    if merged.is_err() {
        spare::mark(graph);
    }
    let precompiled = allowed(Pass::Precompile).and_then(|()| match &merged {
        Ok(((_, readers), pinned)) => precompile(graph, pinned, readers),
        Err(_) => Err("it needs the pass merge-hosts".into()),
    });
    [Pass::MergeHosts.record(merged.map(|((done, _), _)| done)), Pass::Precompile.record(precompiled)]
}
