//! Has NCCL's headers parsed once for several host sources: by compiling those as one unit, and by precompiling
//! the header that most units share.
//!
//! No reading of C++ can tell whether two files keep their meaning in one unit. So the units are a tested list,
//! and serve only where every header and macro that goes into them is the tested release's, new plain fields aside.

mod fields;
mod pinned;
mod spare;

use pinned::Pinned;
pub(crate) use pinned::flag_that_changes_text;

use crate::compile::graph::{Graph, Kind, Role, Step, relative, texts};
use crate::model::{Pass, PassRecord, Words};
use crate::prelude::*;
use crate::source::{Tree, tokens};

/// How much of a source g++ compiles in a second, once its headers are parsed.
const BYTES_PER_SECOND: f64 = 25e3;
/// With fewer, a precompiled header costs more than it saves.
const FEWEST_READERS: usize = 3;
/// With this, a fix of ours spares the units code that they do not use.
const IS_UNIT: &str = "-DNCCL_SRC_UNIT";

/// A source's macros must not reach the next one.
fn included(graph: &Graph, step: &Step) -> String {
    let code = tokens::of(&graph.files.0[step.source_path()]);
    let is_definition = |line: &&[_]| matches!(tokens::directive(line), Some("define" | "undef"));
    let names = tokens::lines(&code).filter(is_definition).filter_map(|line| Some(line.get(2)?.text));
    let macros = BTreeSet::from_iter(names);
    let pragmas = |verb| join(macros.iter().map(|name| format!("#pragma {verb}_macro(\"{name}\")\n")), "");
    let source = relative(step.source_path(), &step.folder);
    format!("{}#include \"{source}\"\n{}", pragmas("push"), pragmas("pop"))
}

/// Returns the unit's output.
fn add_unit(graph: &mut Graph, members: &[Step]) -> String {
    // In the step's folder, so that __FILE__ is what it would be.
    let (first, text) = (&members[0], join(members.iter().map(|member| included(graph, member)), ""));
    let source = graph.add_unit(&first.folder, "host", "cc", &text);
    let output = format!("build/units/{}.o", source.after_last('/'));
    let old: BTreeSet<_> = members.iter().map(|member| member.output.clone()).collect();
    let own_code =
        members.iter().map(|step| graph.files.0[step.source_path()].len() as f64 / BYTES_PER_SECOND);
    let mut step = first.with_files([source], output.clone()).costing(first.cost() + own_code.sum::<f64>());
    step.add_flags([IS_UNIT]);
    graph.replace(&old, std::slice::from_ref(&output));
    graph.steps.push(Step { stands_for: old.into_iter().collect(), ..step.of_pass(Pass::MergeHosts) });
    output
}

/// Returns what it did, and the outputs of the units that may start with the shared header.
fn merge(graph: &mut Graph, pinned: &Pinned) -> OrWhy<(String, Vec<String>)> {
    let units = pinned.tested.units();
    Pinned::check_made_headers(graph)?;
    let steps_of = |names: &Words| -> Vec<Step> {
        let unchanged =
            names.iter().filter(|name| pinned.unchanged_sources.contains(&*format!("src/{name}")));
        let steps = unchanged.filter_map(|name| graph.compiling(&format!("source/src/{name}")));
        steps.filter(|step| step.role == Role::Host).cloned().collect()
    };
    let with_header = units.with_header.iter().map(|unit| (steps_of(unit), true));
    let all = with_header.chain(units.without_header.iter().map(|unit| (steps_of(unit), false)));
    let all: Vec<_> = all.filter(|(members, _)| !members.is_empty()).collect();
    for (members, _) in &all {
        pinned.check_flags(&members[0], &units.macros)?;
        for member in members {
            let name = member.source_path().trim_start_matches("source/");
            decline_if!(graph.likeness(member) != graph.likeness(&members[0]), "{name} has flags of its own");
        }
    }
    let count: usize = all.iter().map(|(members, _)| members.len()).sum();
    decline_if!(count == 0, "no source of the release is compiled");
    let outputs = all.iter().map(|(members, has_header)| (add_unit(graph, members), *has_header));
    let readers = outputs.filter(|(_, has_header)| *has_header).map(|(output, _)| output).collect();
    Ok((format!("{count} sources in {} units", all.len()), readers))
}

fn precompile(graph: &mut Graph, pinned: &Pinned, readers: &[String]) -> OrWhy<String> {
    let header = pinned.tested.units().header;
    let model = graph.steps.iter().find(|step| readers.contains(&step.output)).cloned();
    let model = model.filter(|_| readers.len() >= FEWEST_READERS).ok_or("too few units would read it")?;
    // g++ reads this text if it finds that it cannot use the precompiled form.
    let path = graph.add_unit("build/units", "shared", "h", &format!("#include \"{header}\"\n"));
    let step = model.with_files([&path], format!("{path}.gch")).of_pass(Pass::Precompile);
    let mut step = Step { kind: Kind::Precompile, seconds: None, stands_for: Vec::new(), ..step };
    step.words.splice(..0, texts(["-x", "c++-header"]));
    step.remove_flag("-Werror");
    for reader in graph.steps.iter_mut().filter(|step| readers.contains(&step.output)) {
        // With -fpch-deps, it lists the headers inside as files that it has read.
        reader.add_flags(["-fpch-deps", "-include", &relative(&path, &model.folder)]);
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
