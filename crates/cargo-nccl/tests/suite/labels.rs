//! A library says which build it is.

use std::fs;

use crate::{fork::Fork, support::*};

#[test]
fn a_label_joins_the_logged_version_and_the_wheel_and_recompiles_only_what_holds_it() {
    build("smoke-shared", &SMOKE);
    let folder = scratch();
    let (prefix, label) = (folder.path().join("nccl"), format!("site{}", fastrand::u32(..)));
    let printed = cli(&["build", "--label", &label, "--prefix"]).arg(&prefix).args(SMOKE).log();
    // Four sources print the version, and two of them share a unit.
    let compiled = compiled_objects(&printed);
    assert!(compiled.len() == 3 && compiled.iter().all(|name| name.ends_with(".o")), "{compiled:?}");
    assert!(holds(&prefix.join("lib/libnccl.so.2.29.7"), &format!("NCCL version 2.29.7-{label}+cuda")));
    assert!(holds(&prefix.join("include/nccl.h"), &format!("#define NCCL_SUFFIX \"-{label}\"")));
    contains_all(&pack(&prefix, folder.path(), &["--wheel"]), &[&format!("-2.29.7+{label}.src")]);
    cli(&["plan", "--label=a\"b c"]).args(SMOKE).fails_with(&["--label"]);
}

#[test]
fn a_label_follows_the_makefiles_suffix_also_in_a_stock_build() {
    let fork = Fork::miniature();
    fork.edit("makefiles/version.mk", "NCCL_SUFFIX  :=", "NCCL_SUFFIX := rc1");
    fork.edit("src/probe.cc", "#ifndef WORD", "#include \"nccl.h\"\n#define WORD NCCL_SUFFIX\n#ifndef WORD");
    for (arguments, suffix) in [
        (&[][..], "rc1"),
        (&["--label=a"], "rc1-a"),
        (&["--label=b", "--stock"], "rc1-b"),
        (&["--option=NCCL_SUFFIX=-c"], "-c"),
    ] {
        fork.build().args(arguments).succeeds();
        assert_eq!(
            (fork.word(), &fork.manifest()["plan"]["version_suffix"]),
            (suffix.to_owned(), &suffix.into())
        );
    }
}

#[test]
fn a_lone_stripped_library_says_what_it_is_and_a_stripped_prefix_is_not_damaged() {
    let fork = Fork::miniature();
    write(&fork.path("fix-hang.patch"), "--- /dev/null\n+++ b/fix.txt\n@@ -0,0 +1 @@\n+x\n");
    let digest = command("sha256sum").arg(fork.path("fix-hang.patch")).succeeds()[..64].to_owned();
    fork.build().args(["--label=site1", "--patches=fix-hang.patch", "--static", "--arch=80"]).succeeds();
    let library = fork.path("out/lib/libnccl.so.2.29.7");
    command("strip").arg(&library).arg(fork.path("out/bin/ncclras")).succeeds();
    fs::copy(&library, fork.path("alone")).unwrap();
    let kernels = fork.manifest()["plan"]["kernels"].as_str().unwrap().to_owned();
    let expected =
        ["2.29.7-site1", &format!("{digest} fix-hang.patch"), "sm_80", &kernels, "stripped       yes"];
    contains_all(&cli(&["inspect"]).arg(fork.path("alone")).succeeds(), &expected);

    let stripped = serde_json::json!(["bin/ncclras", "lib/libnccl.so.2.29.7"]);
    assert_eq!(fork.manifest()["stripped"], stripped);
    assert_eq!(
        cli(&["inspect", "--json", &pack(&fork.path("out"), &fork.path("packed"), &[])]).json()["stripped"],
        stripped
    );
    command("sed").args(["-i", "s/word:plain/word:wrong/"]).arg(&library).succeeds();
    cli(&["inspect"]).arg(fork.path("out")).fails_with(&["damaged", "libnccl.so.2.29.7 differs"]);
}

#[test]
fn another_builders_library_gives_its_version_and_another_file_is_refused() {
    let printed =
        cli(&["inspect"]).arg(test_tool("nccl-wheel-2.27.7/nvidia/nccl/lib/libnccl.so.2")).succeeds();
    contains_all(&printed, &["2.27.7+cuda13", "not known"]);
    cli(&["inspect", "/bin/sh"]).fails_with(&["is not NCCL"]);
}
