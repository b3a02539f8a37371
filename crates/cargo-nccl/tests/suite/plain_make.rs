//! Builds in which make itself decides the order: `--stock`, and Makefiles that cannot be recorded.

use crate::{fork::Fork, support::*};

#[test]
fn a_makefile_that_works_on_what_it_has_compiled_gets_plain_make_and_is_told_why() {
    for (command, why) in [
        ("objcopy --redefine-sym ncclWord=ncclOther $@", "obj/probe.o"),
        (
            "test -n \"`strings $@`\" && objcopy --redefine-sym ncclWord=ncclOther $@ || true",
            "reads obj/probe.o",
        ),
        ("mv $@ $@.old && objcopy --redefine-sym ncclWord=ncclOther $@.old $@", "obj/probe.o"),
    ] {
        let fork = Fork::miniature();
        let rule = format!(
            "$(OBJDIR)/probe.o: probe.cc\n\tmkdir -p $(OBJDIR)\n\t$(CXX) $(CXXFLAGS) -c $< -o $@\n\t{command}\n"
        );
        fork.append("src/Makefile", &rule);
        contains_all(&fork.build().log(), &["warning: building with plain make, since the Makefile", why]);
        assert_eq!(
            (declined(&fork.manifest()).len(), exports(&fork.library())),
            (7, vec!["T ncclOther".to_owned()])
        );
    }
}

#[test]
fn a_makefiles_own_generator_and_variables_take_effect_when_it_is_recorded() {
    let fork = Fork::miniature();
    write(
        &fork.source.join("src/generator.cc"),
        "#include <cstdio>\nint main() { puts(\"#define WORD \\\"made\\\"\"); }",
    );
    fork.edit("src/probe.cc", "#ifndef", "#include <made.h>\n#ifndef");
    let rules = "export CPATH := $(OBJDIR)/made\n$(OBJDIR)/probe.o: $(OBJDIR)/made/made.h\n\
        $(OBJDIR)/made/made.h: generator.cc\n\tmkdir -p $(@D)\n\t$(CXX) $< -o $(@D)/run\n\t$(@D)/run > $@\n";
    fork.append("src/Makefile", rules);
    assert!(!fork.build().log().contains("plain make") && fork.word() == "made");
    fork.edit("src/generator.cc", "made", "again");
    fork.build().succeeds();
    assert_eq!(fork.word(), "again");
}

#[test]
fn a_stock_build_has_the_users_patches_and_nothing_of_ours() {
    let fork = Fork::miniature();
    fork.edit("src/Makefile", ":= probe.cc", ":= probe.cc enhcompat.cc");
    let patch = "--- a/src/probe.cc\n+++ b/src/probe.cc\n@@ -0,0 +1 @@\n+#define WORD \"patched\"\n";
    write(&fork.path("my.patch"), patch);
    let printed = fork.build().args(["--stock", "--static", "--kernels=all", "--patches=my.patch"]).log();
    let (manifest, log) = (fork.manifest(), log_of(&printed));
    assert!(fork.word() == "patched" && !printed.contains("warning"), "{printed}");
    assert_eq!((declined(&manifest).len(), &manifest["plan"]["stock"]), (7, &true.into()));
    assert_eq!(
        (manifest["plan"]["patches"].as_array().unwrap().len(), &manifest["fixes"]),
        (1, &serde_json::json!([]))
    );
    assert!(
        log.contains(" -O3 -g ")
            && !["random-seed", "reused", "objdir-as"].iter().any(|ours| log.contains(ours)),
        "{log}"
    );
    contains_all(
        &command("nm").arg(fork.path("out/lib/libnccl_static.a")).succeeds(),
        &["W cudaGetDriverEntryPoint"],
    );

    fork.run("plan")
        .env("NCCL_SRC_STOCK", "1")
        .arg("--kernels=llm")
        .fails_with(&["holds every kernel", "`llm`"]);
    fork.run("plan").args(["--stock", "--build-system=cmake"]).fails_with(&["a stock build is the Makefile"]);
    cli(&["plan", "--stock"]).env("NCCL_SRC_PREBUILT", smoke()).fails_with(&["a stock build"]);
}

#[test]
fn a_recording_that_fails_once_is_an_error_and_no_library_of_plain_make_is_reused() {
    let fork = Fork::miniature();
    let counter = fork.path("runs");
    // The first run is only for the hash of the commands.
    let script = format!(
        "echo >> {0}; [ $(wc -l < {0}) != 2 ] || {{ echo No space left on device; exit 1; }}",
        counter.display()
    );
    write_script(&fork.source.join("count.sh"), &script);
    fork.edit("Makefile", "src.%:\n", "src.%:\n\t./count.sh\n");
    fork.build().fails_with(&["recording the Makefile", "the disk is full"]);
    assert!(!fork.build().log().contains("plain make"));
}

#[test]
fn words_in_the_source_are_not_taken_for_the_machines_fault() {
    for (file, line) in [
        ("src/probe.cc", "int a = lacking(\"out of memory\");"),
        ("src/probe.cc", "#error No space left on device"),
        ("src/device/tiny.cu", "int a = lacking(\"Killed\");"),
    ] {
        let fork = Fork::miniature();
        fork.append(file, &format!("{line}\n"));
        fork.build().fails_with(&["if you changed the source"]);
    }
}

#[test]
fn a_plan_answers_while_a_build_runs_in_the_same_cache() {
    let (folder, patches) = (scratch(), repository().join("ci/patches/planted-slowdown.patch"));
    let (started, done) = (folder.path().join("started"), folder.path().join("done"));
    let waits =
        format!("touch {}; until [ -e {} ]; do sleep 0.1; done; exit 1", started.display(), done.display());
    write_script(&folder.path().join("waits"), &waits);
    let run = |subcommand| {
        let mut run = command("timeout");
        run.args(["60", CLI, subcommand, "--launcher=./waits", "--patches"]).arg(&patches).args(SMOKE);
        run.arg("--kernels-from").arg(crate::donors::nvidias()).current_dir(&folder);
        run
    };
    let mut build = run("build").stderr(std::process::Stdio::null()).spawn().unwrap();
    while !started.exists() && build.try_wait().unwrap().is_none() {
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
    let (answered, _, log) = run("plan").outcome();
    let is_still_building = build.try_wait().unwrap().is_none();
    write(&done, "");
    build.wait().unwrap();
    assert!(answered && is_still_building && !log.contains("Waiting"), "{log}");
}
