//! What forks do in their Makefiles.

use std::fs;

use crate::{fork::Fork, support::*};

#[test]
fn an_empty_folder_and_a_second_library_reach_the_prefix_the_bundle_and_the_wheel() {
    let fork = Fork::miniature();
    let rule = "build : extras\nextras :\n\tmkdir -p $(LIBDIR)/schedules/own\n\techo kept > $(LIBDIR)/libsite.so.1\n\
        \tln -sf libsite.so.1 $(LIBDIR)/libsite.so\n";
    fork.append("src/Makefile", rule);
    fork.build().succeeds();
    let packed =
        |arguments: &[&str]| cli(&["pack", "out"]).args(arguments).current_dir(fork.path("")).succeeds();
    let (bundle, wheel) = (fork.path(packed(&[]).trim()), fork.path(packed(&["--wheel"]).trim()));
    cli(&["build", "--prefix"]).arg(fork.path("copy")).env("NCCL_SRC_PREBUILT", &bundle).succeeds();
    command("tar")
        .arg("xf")
        .arg(&bundle)
        .arg("--one-top-level=tar")
        .arg("--strip-components=1")
        .current_dir(fork.path(""))
        .succeeds();
    command("python3").args(["-m", "zipfile", "-e"]).arg(&wheel).arg(fork.path("site")).succeeds();
    for lib in ["out/lib", "copy/lib", "tar/lib", "site/nvidia/nccl/lib"].map(|name| fork.path(name)) {
        assert!(lib.join("schedules/own").is_dir(), "{}", lib.display());
        assert_eq!(fs::read_to_string(lib.join("libsite.so")).unwrap(), "kept\n");
    }
    cli(&["inspect"]).arg(wheel).succeeds();
}

#[test]
fn an_option_may_be_a_list_of_flags_and_one_that_is_only_exported_is_named() {
    let fork = Fork::miniature();
    fork.append("makefiles/common.mk", "FLAGS ?=\nCXXFLAGS += -DWORD='\"$(FLAGS)\"'\n");
    write(&fork.source.join("contrib/tool/Makefile"), "TOOL_MODE ?= 0\n");
    fork.build().args(["--option", "FLAGS=-DA -DB=1,2"]).env("NCCL_SRC_OPTIONS", "TRACE=1,NVTX=0").succeeds();
    assert_eq!(fork.word(), "-DA -DB=1,2");
    assert_eq!(fork.manifest()["plan"]["options"].as_object().unwrap().len(), 3);
    contains_all(&fork.run("plan").env("FLAGS", "-DC").log(), &["warning: the variable FLAGS has no effect"]);
    contains_all(&fork.run("plan").env("NCCL_SRC_OPTION", "TRACE=1").log(), &["mean NCCL_SRC_OPTIONS?"]);
    fork.run("plan").arg("--option=TOOL_MODE=1").fails_with(&["not an option"]);
    fork.run("plan").arg("--option=FLAGS=-DA `id`").fails_with(&["would act on"]);
}

#[test]
fn a_suffix_that_make_works_out_a_branch_and_a_new_makefile_keep_the_passes_over_device_code() {
    let fork = Fork::new();
    fork.edit("makefiles/version.mk", "NCCL_SUFFIX  :=", "SITE := lab\nNCCL_SUFFIX  := -$(SITE)");
    write(&fork.source.join("tests/Makefile"), "all:\n");
    let plan = fork.run("plan").args(["--json", "--option=NCCL_GIT_BRANCH=site"]).json();
    assert_eq!((declined(&plan), &plan["version_suffix"]), (FOR_TESTED_HEADERS.into(), &"-lab".into()));
}

#[test]
fn a_patch_that_comes_too_early_names_the_one_that_it_needs() {
    let fork = Fork::miniature();
    for (name, old, new) in [("1", "one", "two"), ("2", "plain", "one")] {
        let hunk = format!("@@ -4 +4 @@\n-#define WORD \"{old}\"\n+#define WORD \"{new}\"\n");
        write(
            &fork.path(format!("p/{name}.patch")),
            format!("--- a/src/probe.cc\n+++ b/src/probe.cc\n{hunk}"),
        );
    }
    fork.run("plan")
        .arg("--patches=p")
        .fails_with(&["1.patch does not apply", "2.patch, so put that one first"]);
}

#[test]
fn the_variable_that_nvidias_images_export_gets_no_warning() {
    let fork = Fork::miniature();
    let printed = fork.run("doctor").env("NCCL_VERSION", "2.28.3-1").env("NVCC", "/nowhere").outcome().2;
    assert!(!printed.contains("NCCL_VERSION"), "{printed}");
}
