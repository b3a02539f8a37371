use super::*;
use crate::{compile::step::tests::step, model::account::Pass};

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
        Some(format!("#undef NDEBUG\n#undef PATH_MAX\n{OWN_QUESTIONS}\n#undef SIZE\n#define PATH_MAX 4096\n"))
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
        ("#define MINE own", OWN_ABS, [OTHER, "int b() { return MINE::abs(1L); }"], false),
        ("#define ABS(x) abs(x)", OWN_ABS, [OTHER, "namespace own { int n = ABS(1L); }"], false),
        ("", "#define FAST\n#undef FAST", [OTHER, "#ifdef FAST\n#endif"], true),
        ("", "#define FAST\n#if 0\n#undef FAST\n#endif", [OTHER, "#ifdef FAST\n#endif"], false),
        ("#define FAST", "#define FAST\n#undef FAST", [OTHER, "#ifdef FAST\n#endif"], false),
        ("", "typedef int (CALL *Hook)(int);", [OTHER, "int b() { return int(1L); }"], true),
        ("", "static int (CALL *abs)(int);", [OTHER, calls_abs], false),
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
