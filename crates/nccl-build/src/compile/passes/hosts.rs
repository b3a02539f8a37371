//! Has NCCL's headers parsed once for several host sources: by compiling those as one unit, and by precompiling
//! the header that most units share.
//!
//! No reading of C++ can tell whether two files keep their meaning in one unit. So the units are a tested list,
//! and serve only where every byte and macro that goes into them is the tested release's.

use std::collections::BTreeSet;

use super::costs;
use crate::{
    compile::step::{Graph, Kind, Step, Tool, Word, from_root, relative, texts},
    files,
    model::{
        account::Pass,
        tested::{TestedRelease, Words},
    },
    source::{tokens, tree::Tree},
};

/// With fewer, a precompiled header costs more than it saves.
const FEWEST_READERS: usize = 3;
/// Some of our fixes spare the units headers that they do not use.
const IS_UNIT: &str = "-DNCCL_SRC_UNIT";

/// A tree whose headers are those of a tested release.
pub(crate) struct Pinned {
    tested: TestedRelease,
    unchanged_sources: BTreeSet<&'static str>,
}

/// The first of these flags that may give the preprocessor other text or other macros than `macros`.
pub(crate) fn flag_that_changes_text<'a>(
    mut flags: impl Iterator<Item = &'a str>,
    macros: &Words,
) -> Option<&'a str> {
    let harmless = ["-O", "-g", "-W", "-f", "-m", "-std=", "-pipe", "-pthread", "-l", "-L"];
    flags.find(|flag| match flag.strip_prefix("-D") {
        Some(definition) => !macros.has(definition.split('=').next().unwrap_or_default()),
        None => {
            flag.starts_with("-Wp,")
                || !["-c", "-o"].contains(flag) && !harmless.iter().any(|start| flag.starts_with(start))
        }
    })
}

impl Pinned {
    /// `users` has the user's patches, and none of our changes.
    pub fn new(users: &Tree, version: &str) -> Result<Self, String> {
        let tested = TestedRelease::of(version).ok_or(format!("no units were tested for NCCL {version}"))?;
        if tested.headers_sha256(users) != tested.units().headers_sha256 {
            return Err(format!("the headers are not those of NCCL {version}"));
        }
        Ok(Self { unchanged_sources: tested.unchanged_sources(users), tested })
    }

    fn check_flags(&self, step: &Step, macros: &Words) -> Result<(), String> {
        let (folders, kinds) = (step.include_folders(), self.tested.sources.values());
        let from_root: Vec<_> =
            folders.iter().map(|folder| from_root(folder, &step.folder).unwrap_or_default()).collect();
        if !{ kinds }.any(|kind| kind.includes.iter().eq(&from_root)) {
            return Err("the build files search other folders for headers than the release's do".into());
        }
        let others = step.flags().filter(|flag| !flag.starts_with("-I") && !folders.contains(flag));
        flag_that_changes_text(others, macros)
            .map_or(Ok(()), |flag| Err(format!("the build files pass {flag}")))
    }

    /// The build files make headers too: nccl.h, the commit's name, and copies.
    fn check_made_headers(graph: &Graph) -> Result<(), String> {
        let files = || graph.files.0.iter();
        let sources: BTreeSet<_> = files()
            .filter(|(name, _)| name.starts_with("source/"))
            .map(|(name, bytes)| (files::name_of(name.as_ref()), bytes))
            .collect();
        let lines = |name: &str| graph.files.text(name).lines().map(str::to_owned).collect::<Vec<_>>();
        let is_own = |(name, bytes): &(&String, &std::rc::Rc<[u8]>)| match name.as_str() {
            "build/include/nccl.h" => {
                let (template, made) = (lines("source/src/nccl.h.in"), lines(name));
                let is_filled_in = |(old, new): (&String, &String)| old == new || old.contains("${nccl:");
                template.len() != made.len() || !template.iter().zip(&made).all(is_filled_in)
            }
            "build/obj/include/nccl_git_version.h" => false,
            _ => {
                ["build/include/", "build/obj/include/"].iter().any(|folder| name.starts_with(folder))
                    && !sources.contains(&(files::name_of(name.as_ref()), bytes))
            }
        };
        files().find(is_own).map_or(Ok(()), |(name, _)| Err(format!("the build files make their own {name}")))
    }
}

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
    let own_code = |member: &Step| costs::of_source(graph.files.0[member.source().unwrap_or_default()].len());
    let mut step = Step {
        seconds: Some(costs::of_step(first) + members.iter().map(own_code).sum::<f64>()),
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
pub(super) fn merge(graph: &mut Graph, pinned: &Pinned) -> Result<(String, Vec<String>), String> {
    let units = pinned.tested.units();
    Pinned::check_made_headers(graph)?;
    let steps_of = |names: &Words| -> Vec<Step> {
        let unchanged =
            names.iter().filter(|name| pinned.unchanged_sources.contains(&*format!("src/{name}")));
        let compiles = |name| {
            let source = format!("source/src/{name}");
            graph.steps.iter().find(|step| step.tool == Tool::Cxx && step.source() == Some(&source)).cloned()
        };
        unchanged.filter_map(compiles).collect()
    };
    let all = units
        .with_header
        .iter()
        .map(|unit| (unit, true))
        .chain(units.without_header.iter().map(|unit| (unit, false)));
    let all: Vec<_> = all
        .map(|(unit, has_header)| (steps_of(unit), has_header))
        .filter(|(members, _)| !members.is_empty())
        .collect();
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

pub(super) fn precompile(graph: &mut Graph, pinned: &Pinned, readers: &[String]) -> Result<String, String> {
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
