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
    let said = fork.build().args(["--stock", "--static", "--kernels=all", "--patches=my.patch"]).log();
    let (manifest, log) = (fork.manifest(), log_of(&said));
    assert!(fork.word() == "patched" && !said.contains("warning"), "{said}");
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
    fork.run("plan")
        .args(["--stock", "--build-system=cmake"])
        .fails_with(&["--stock builds by the Makefile"]);
    cli(&["plan", "--stock"]).env("NCCL_SRC_PREBUILT", smoke()).fails_with(&["a stock build"]);
}
