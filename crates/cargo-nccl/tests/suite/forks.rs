//! Forks: which build system each gets, and that no change in one is left out.

use std::fs;

use crate::{fork::Fork, guard, support::*};

fn edit_near_our_hooks(fork: &Fork) {
    fork.edit("src/enqueue.cc", "#include \"rma/rma.h\"\n", "#include \"rma/rma.h\"\n#include <cstdlib>\n");
    fork.edit(
        "src/enqueue.cc",
        "  float minTime",
        "  INFO(NCCL_TUNING, \"the fork's own line\");\n  float minTime",
    );
}

#[test]
fn edits_near_our_hooks_and_a_new_source_keep_the_fast_path_and_the_guard() {
    let fork = Fork::new();
    edit_near_our_hooks(&fork);
    write(
        &fork.source.join("src/misc/probe.cc"),
        "extern \"C\" __attribute__((visibility(\"default\"))) void ncclProbe() {}\n",
    );
    fork.build().args(["--static", "--compile-commands=commands.json"]).succeeds();
    assert_eq!(fork.manifest()["plan"]["build_system"], "cmake");
    assert!(
        holds(&fork.library(), "the fork's own line")
            && exports(&fork.library()).contains(&"T ncclProbe".to_owned())
    );
    contains_all(&guard::answers(&fork.path("out"), "90"), &["max i64: 5", "tuner may use: Tree Ring\n"]);

    // The compilation database names the fork's own files, also those that were compiled as one.
    let entries: serde_json::Value =
        serde_json::from_slice(&fs::read(fork.path("commands.json")).unwrap()).unwrap();
    let mut files: Vec<_> =
        entries.as_array().unwrap().iter().map(|entry| entry["file"].as_str().unwrap()).collect();
    let count = files.len();
    files.dedup();
    assert!(
        count > 115
            && files.len() == count
            && files
                .iter()
                .all(|file| file.starts_with(fork.source.to_str().unwrap()) && fs::exists(file).unwrap())
    );
    assert!(!entries.to_string().contains("/v1/work/"));
    let mut clangd = command(test_tool("clang-tools/bin/clangd"));
    fs::rename(fork.path("commands.json"), fork.path("compile_commands.json")).unwrap();
    let printed = clangd
        .arg(format!("--check={}/src/channel.cc", fork.source.display()))
        .arg("--check-locations=false")
        .log();
    contains_all(&printed, &["Compile command from CDB", "0 errors"]);
}

#[test]
fn a_fork_that_holds_one_of_our_fixes_gets_the_guard_that_it_calls() {
    let fork = Fork::new();
    fork.edit("src/sym_kernels.cc", "#include <cmath>", "#include \"nccl_src_guard.h\"\n#include <cmath>");
    fork.edit(
        "src/sym_kernels.cc",
        "kernelMask_user();\n\n",
        "kernelMask_user();\nkmask = ncclSrcMaskSymmetric(comm, kmask, red, ty);\n",
    );
    let plan = fork.run("plan").succeeds();
    contains_all(&plan, &["not needed: 0009", "select-symmetric applied"]);
}

#[test]
fn auto_takes_make_for_what_only_the_makefile_follows_and_says_why() {
    type Change = fn(&Fork);
    let changes: [(Change, &str); 4] = [
        (
            |fork| fork.append("makefiles/common.mk", "CXXFLAGS += -DSITE\n"),
            "makefiles/common.mk was changed",
        ),
        (|fork| fork.append("src/device/generate.py", "\n"), "generate.py was changed"),
        (|fork| fs::remove_file(fork.source.join("CMakeLists.txt")).unwrap(), "CMakeLists.txt is missing"),
        (|fork| fork.edit("makefiles/version.mk", ":= 29", ":= 31"), "NCCL 2.31.7 has not been tested"),
    ];
    for (change, why) in changes {
        let fork = Fork::new();
        change(&fork);
        let plan = fork.plan();
        assert_eq!(plan["build_system"], "make");
        contains_all(plan["build_system_reason"].as_str().unwrap(), &[why]);
        let (_, report, printed) = fork.run("doctor").env("NVCC", "/nowhere").outcome();
        contains_all(&report, &["build system: make", why]);
        assert!(
            !printed.contains("warning")
                && declined(&plan).iter().all(|name| FOR_TESTED_HEADERS.contains(name)),
            "{printed}{plan}"
        );
    }
}

#[test]
fn a_fix_or_hook_that_finds_no_place_is_named_before_anything_compiles() {
    let fork = Fork::new();
    fork.hide_the_tuner();
    fork.rename("src/transport/net_ib/init.cc", "portAttr.active_speed_ex", "(&portAttr)->active_speed_ex");
    let (_, plan, printed) = fork.run("plan").args(["--json", "--option=RDMA_CORE=1"]).outcome();
    let plan = serde_json::from_str(&plan).unwrap();
    contains_all(
        &printed,
        &["warning: our fix 0006", "needed for RDMA_CORE", "holds more than was asked for"],
    );
    assert_eq!(
        (declined(&plan), &plan["fixes"][0]["outcome"]),
        (vec!["select-algorithms", "merge-hosts", "precompile"], &"not found".into())
    );

    // A copy that is not compiled must not pass for the entry point, or keep the real one from it.
    let fork = Fork::new();
    write(&fork.source.join("src/old/enqueue.cc"), fork.text("src/enqueue.cc"));
    assert_eq!(fork.plan()["kernels"], "smoke");
    fork.edit("src/enqueue.cc", "ncclEnqueueCheck(", "ncclSubmit(");
    contains_all(
        &fork.run("plan").log(),
        &["warning: every kernel is built", "src/old/enqueue.cc is not compiled"],
    );
    fs::remove_dir_all(fork.source.join("src/old")).unwrap();
    contains_all(&fork.run("doctor").log(), &["no file defines ncclEnqueueCheck"]);
    assert_eq!(fork.plan()["kernels"], "all");
}

#[test]
fn a_makefiles_define_its_extra_program_and_the_version_suffix_all_arrive() {
    let fork = Fork::miniature();
    fork.edit("makefiles/version.mk", "NCCL_SUFFIX  :=", "NCCL_SUFFIX  := -Lab1");
    fork.append(
        "src/Makefile",
        "build : $(BINDIR)/extra\n$(BINDIR)/extra : $(BINDIR)/$(BINNAME)\n\tcp $< $@\n",
    );
    write(
        &fork.path("my.patch"),
        "--- a/makefiles/common.mk\n+++ b/makefiles/common.mk\n@@ -0,0 +1 @@\n+CXXFLAGS += -DWORD='\"patched\"'\n",
    );
    fork.build().arg("--patches=my.patch").succeeds();
    assert_eq!(fork.word(), "patched");
    command(fork.path("out/bin/extra")).succeeds();
    contains_all(&fork.run("plan").succeeds(), &["2.29.7-Lab1"]);
    let wheel = cli(&["pack", "--wheel", "out"]).current_dir(fork.path("")).succeeds();
    contains_all(&wheel, &["-2.29.7+lab1.src"]);
    for path in ["out", wheel.trim()] {
        contains_all(
            &cli(&["inspect", path]).current_dir(fork.path("")).succeeds(),
            &["2.29.7-Lab1", "verified"],
        );
    }
}

#[test]
fn where_the_guard_does_not_compile_every_kernel_is_built_with_a_warning() {
    let fork = Fork::miniature();
    fs::remove_file(fork.source.join("src/enqueue.cc")).unwrap();
    fork.append(
        "src/probe.cc",
        "int ncclEnqueueCheck(int call) { return call; }\nvoid ncclGroupEndInternal() {}\n",
    );
    fork.append("src/device/tiny.cu", "__device__ void ncclDevFunc_Nop() {}\n");
    contains_all(
        &fork.build().arg("--kernels=llm").log(),
        &[
            "warning: every kernel is built",
            "probe.cc did not compile with the guard",
            "Finished NCCL 2.29.7 (all;",
        ],
    );
    for verb in ["Finished", "Cached"] {
        contains_all(
            &fork.build().arg("--kernels=all").log(),
            &["probe.cc did not compile with the guard", verb],
        );
    }
}

#[test]
fn all_errors_of_the_failed_file_are_shown_with_the_forks_paths() {
    let fork = Fork::miniature();
    fork.append("src/probe.cc", "int a = first;\nint b = second;\nint c = third;\nint d = fourth;\n");
    let place = format!("{}/src/probe.cc:", fork.source.display());
    let printed = fork.build().fails_with(&[&place, "'first'", "'fourth'"]);
    assert!(!printed.contains("device code"), "{printed}");
}

/// Adds a function to `file`, builds for debugging, and stops in it.
pub fn gdb_stops_in(fork: &Fork, file: &str) {
    let function = "extern \"C\" __attribute__((visibility(\"default\"))) int ncclProbe(int given) {\n  int doubled = 2 * given;\n  return doubled;\n}\n";
    fork.append(file, function);
    fork.build().env("CXXFLAGS", "-O0 -g").succeeds();
    write(&fork.path("main.c"), "int ncclProbe(int); int main() { return ncclProbe(21); }");
    command("cc")
        .current_dir(fork.path(""))
        .args(["main.c", "-Lout/lib", "-lnccl", "-Wl,-rpath,out/lib"])
        .succeeds();
    let place = format!("{}:{}", fork.source.join(file).display(), fork.text(file).lines().count() - 1);
    let mut gdb = command("gdb");
    gdb.current_dir(fork.path("")).args([
        "-nx",
        "-batch",
        "-ex",
        "set breakpoint pending on",
        "-ex",
        &format!("break {place}"),
    ]);
    let printed =
        gdb.args(["-ex", "run", "-ex", "print doubled", "-ex", "info source", "./a.out"]).succeeds();
    contains_all(&printed, &[&format!("Located in {}", fork.source.join(file).display()), "$1 = 42"]);
}

#[test]
fn gdb_stops_in_the_forks_own_file_and_prints_a_local() {
    gdb_stops_in(&Fork::miniature(), "src/probe.cc");
}
