//! Has NCCL's headers parsed once for several sources: by compiling those as one unit, and by precompiling
//! the header that most of them share.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    clashes::{Asked, Clashes, Limits, OWN_QUESTIONS, Reach},
    costs,
    includes::Includes,
};
use crate::{
    compile::step::{Graph, Kind, Step, Tool, Word, relative, texts},
    model::account::Pass,
};

/// A larger unit saves little more, and a build waits for its longest.
const MOST_IN_A_UNIT: usize = 32;
/// With fewer, a precompiled header costs more than it saves.
const FEWEST_READERS: usize = 3;

/// Runs a step on a source with this text, and returns its output. Nothing if it fails.
pub(crate) type Ask<'a> = &'a dyn Fn(&Step, &str) -> Option<String>;

struct Source {
    step: Step,
    bytes: usize,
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
pub(super) struct Batch {
    sources: Vec<Source>,
    shared_header: Option<Header>,
    /// Places in `sources`, by the output of the step that compiles them.
    units: BTreeMap<String, Vec<usize>>,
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
    fn suits_header(&self, source: usize) -> bool {
        self.shared_header
            .as_ref()
            .is_some_and(|header| header.limits.agrees_with(&self.sources[source].limits))
    }

    /// Each source goes into the first group that has room for it, and no member that it clashes with.
    fn groups(&self) -> Vec<Vec<usize>> {
        // In coarse steps, so that an edit seldom moves a source to another unit.
        let weight = |place: &usize| 1 + 3 * (self.sources[*place].bytes >> 15);
        let mut groups: Vec<Vec<usize>> = Vec::new();
        for (place, source) in self.sources.iter().enumerate() {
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
pub(super) fn merge(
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

pub(super) fn precompile(graph: &mut Graph, batches: &[Batch]) -> Result<String, String> {
    let mut names = Vec::new();
    for (batch, header) in batches.iter().filter_map(|batch| Some((batch, batch.shared_header.as_ref()?))) {
        let model = &batch.sources[0].step;
        let can_read = |members: &[usize]| {
            members.iter().all(|&place| batch.suits_header(place))
                && members.iter().any(|&place| batch.sources[place].headers.contains(&header.file))
        };
        let readers: BTreeSet<_> =
            batch.units.iter().filter(|(_, members)| can_read(members)).map(|(output, _)| output).collect();
        // A forced header must come first.
        if readers.len() < FEWEST_READERS
            || model.flags().any(|flag| flag.starts_with("-include") || flag.starts_with("-imacros"))
        {
            continue;
        }
        // g++ reads this text if it finds that it cannot use the precompiled form.
        let path = graph.add_unit(
            "build/units",
            &format!("shared{}", names.len()),
            "h",
            &format!("#include \"{}\"\n", header.name),
        );
        let mut step = Step {
            kind: Kind::Precompile,
            made_by: Some(Pass::Precompile),
            ..model.with_files([path.clone()], format!("{path}.gch"))
        };
        step.words.splice(..0, texts(["-x", "c++-header"]));
        step.words.retain(|word| *word != Word::Text("-Werror".into()));
        for reader in graph.steps.iter_mut().filter(|step| readers.contains(&step.output)) {
            // With -fpch-deps, it lists the headers inside as files that it has read.
            reader.words.extend(texts(["-fpch-deps", "-include", &relative(&path, &model.folder)]));
            reader.after.push(step.output.clone());
            if reader.made_by.is_none() {
                (reader.made_by, reader.stands_for) = (Some(Pass::Precompile), vec![reader.output.clone()]);
            }
        }
        graph.steps.push(step);
        names.push(&*header.name);
    }
    if names.is_empty() {
        Err("no header can come first in enough units".into())
    } else {
        Ok(names.join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::compile::step::tests::step;

    /// Each source includes `h.h`, but where its text has a line `//`.
    fn graph(header: &str, other_header: &str, sources: &[&str]) -> Graph {
        let mut graph = Graph::default();
        graph.files.set("source/src/h.h", &format!("#pragma once\n{header}"));
        graph.files.set("source/src/other.h", other_header);
        for (number, text) in sources.iter().enumerate() {
            let (before, after) = text.split_once("//\n").unwrap_or(("", text));
            graph.files.set(
                &format!("source/src/{number}.cc"),
                &format!("{before}#include \"h.h\"\n{after}\nint source{number};"),
            );
            graph.steps.push(step(&format!("c++ -I. -c {number}.cc -o /w/build/{number}.o")));
        }
        graph
    }

    fn analysed(graph: &Graph) -> Vec<Batch> {
        analyse(graph, &|_, _| {
            Some(format!(
                "#undef NDEBUG\n#undef PATH_MAX\n{OWN_QUESTIONS}\n#undef SIZE\n#define PATH_MAX 4096\n"
            ))
        })
        .unwrap()
    }

    #[test]
    fn sources_are_merged_unless_one_would_change_the_meaning_of_the_other() {
        const OTHER: &str = "#include \"other.h\"\n";
        const OWN: &str = "namespace own { struct S; S* make(); long number(); }";
        const OWN_ABS: &str = "namespace own { int abs(S*); int abs(long); }";
        let uses_next = ["int a() { return next(); }", "int b() { return next(); }"];
        let calls_abs = "int b() { return abs(1L); }";
        for (header, other_header, sources, is_merged) in [
            ("int f(int);", "", ["int f(int n) { return n; }", "int b() { return f(1); }"], true),
            ("int f(int);", "", ["int f(long n) { return n; }", "int b() { return f(1L); }"], false),
            ("", "", ["static int count;", "int b() { extern int count; return count; }"], false),
            ("", "", ["static int count;", "int b() { int count = 1; return count; }"], true),
            ("", "", ["static int abs(long);", "int b() { return abs(1L); }"], false),
            ("static int next() { static int n; return ++n; }", "", uses_next, false),
            ("static int n; static int next() { return ++n; }", "", uses_next, false),
            ("inline int next() { static int n; return ++n; }", "", uses_next, true),
            ("static int next() { static int n; return ++n; }", "", [uses_next[0], ""], true),
            ("", "#define FAST", [OTHER, "#ifdef FAST\n#endif"], false),
            ("", "#define FAST", [OTHER, ""], true),
            ("#ifdef FAST\n#endif", "#define FAST", [&format!("{OTHER}//\n"), OTHER], false),
            ("#if SIZE\n#endif", "", ["#define SIZE 1\n//\n", "#define SIZE 2\n//\n"], false),
            ("#if SIZE\n#endif", "", ["#define SIZE 1\n//\n", "#define SIZE 1\n//\n"], true),
            ("#ifdef FAST\n#endif", "#define FAST", [&format!("{OTHER}//\n"), &format!("{OTHER}//\n")], true),
            ("#ifdef FAST\n#endif", "#define FAST", ["", &format!("{OTHER}//\n")], false),
            (
                "",
                "int abs(long);",
                [OTHER, &format!("#if 0\n{OTHER}#endif\nint b() {{ return abs(1L); }}")],
                false,
            ),
            ("", "", ["#define SIZE 1", "#define SIZE 2"], true),
            ("#define SIZE 1", "", ["#undef SIZE", ""], false),
            ("", "", ["", "#define NDEBUG\n//\n"], false),
            ("#ifndef NDEBUG\n#define NDEBUG\n#endif", "", ["", ""], false),
            ("#ifndef PATH_MAX\n#define PATH_MAX 260\n#endif", "", ["", ""], true),
            ("", "using namespace std;", [OTHER, ""], false),
            ("", "namespace own { int abs(long); }", [OTHER, calls_abs], true),
            (OWN, OWN_ABS, [OTHER, calls_abs], true),
            (&format!("{OWN}\nlong n = own::number();"), OWN_ABS, [OTHER, calls_abs], true),
            (&format!("{OWN}\nusing own::number;"), OWN_ABS, [OTHER, calls_abs], false),
            (&format!("{OWN}\nauto p = own::make();"), OWN_ABS, [OTHER, "int b() { return abs(p); }"], false),
            (OWN, OWN_ABS, [OTHER, "namespace own { int b() { return abs(1L); } }"], false),
            (OWN, OWN_ABS, [OTHER, "int b() { using namespace own; return abs(1L); }"], false),
            (
                &format!("{OWN}\nnamespace mine = own;"),
                OWN_ABS,
                [OTHER, "int b() { return mine::abs(1L); }"],
                false,
            ),
            (&format!("{OWN}\ntypedef own::S* P;"), OWN_ABS, [OTHER, "int b(P p) { return abs(p); }"], false),
            ("#define ABS(x) abs(x)", OWN_ABS, [OTHER, "namespace own { int n = ABS(1L); }"], false),
            ("", "#define FAST\n#undef FAST", [OTHER, "#ifdef FAST\n#endif"], true),
            ("", "#define FAST\n#if 0\n#undef FAST\n#endif", [OTHER, "#ifdef FAST\n#endif"], false),
            ("#define FAST", "#define FAST\n#undef FAST", [OTHER, "#ifdef FAST\n#endif"], false),
            ("", "typedef int (CALL *Hook)(int);", [OTHER, "int b() { return int(1L); }"], true),
            ("", "static int (CALL *abs)(int);", [OTHER, calls_abs], false),
            ("", "int abs(long);", [OTHER, &format!("#ifndef B\n#define B\n{OTHER}{calls_abs}\n//\n")], true),
            (
                "",
                "int abs(long);",
                [OTHER, &format!("#ifndef B\n#define B\n#else\n{OTHER}#endif\n{calls_abs}\n//\n")],
                false,
            ),
            ("", "namespace own {} inline namespace v1 { int abs(long); }", [OTHER, calls_abs], false),
            ("", "namespace std { int abs(long); }", [OTHER, calls_abs], false),
            ("namespace own { int abs(long); }", "int abs(long);", [OTHER, calls_abs], false),
        ] {
            let mut graph = graph(header, other_header, &sources);
            let mut batches = analysed(&graph);
            assert_eq!(
                merge(&mut graph, &mut batches, &BTreeSet::new()).is_ok(),
                is_merged,
                "{header} {sources:?}"
            );
            assert_eq!(graph.steps.len(), if is_merged { 1 } else { 2 });
        }
    }

    #[test]
    fn a_unit_keeps_each_sources_macros_to_itself_and_takes_no_c_and_no_source_that_must_be_alone() {
        let mut graph = graph("", "", &["#define SIZE 1", "", ""]);
        graph.files.set("source/src/plain.c", "int plain;");
        graph.steps.push(step("c++ -I. -c plain.c -o /w/build/plain.o"));
        let mut batches = analysed(&graph);
        let merged = merge(&mut graph, &mut batches, &["source/src/2.cc".into()].into());
        assert_eq!(merged, Ok("2 sources in 1 units".into()));
        let [alone, plain, unit] = &graph.steps[..] else { panic!("{} steps", graph.steps.len()) };
        assert_eq!([&alone.output, &plain.output], ["build/2.o", "build/plain.o"]);
        assert_eq!(
            (unit.made_by, unit.stands_for.join(" ")),
            (Some(Pass::MergeHosts), "build/0.o build/1.o".into())
        );
        assert_eq!(
            graph.files.text(unit.source().unwrap()),
            "#pragma push_macro(\"SIZE\")\n#include \"0.cc\"\n#pragma pop_macro(\"SIZE\")\n#include \"1.cc\"\n"
        );
    }

    #[test]
    fn only_a_source_that_would_see_the_same_header_reads_the_precompiled_one() {
        let mut graph =
            graph("#if SIZE\n#endif", "", &["", "#define SIZE 1\n//\n", "", "#define NDEBUG\n//\n", ""]);
        let batches = analysed(&graph);
        assert_eq!(precompile(&mut graph, &batches), Ok("h.h".into()));
        let readers = graph.steps.iter().filter(|step| !step.after.is_empty()).map(|step| &*step.output);
        assert_eq!(readers.collect::<Vec<_>>(), ["build/0.o", "build/2.o", "build/4.o"]);
    }

    #[test]
    fn no_header_is_precompiled_where_the_flags_force_another_to_come_first() {
        for flag in ["-DPLAIN", "-include", "-imacros"] {
            let mut graph = graph("", "", &["", "", "", ""]);
            graph.steps.iter_mut().for_each(|step| step.words.extend(texts([flag, "other.h"])));
            let batches = analysed(&graph);
            assert_eq!(precompile(&mut graph, &batches).is_ok(), flag == "-DPLAIN", "{flag}");
        }
    }
}
