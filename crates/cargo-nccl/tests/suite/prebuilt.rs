//! A prebuilt library is compared with every setting that would change the output.

use std::{fs, process::Command};

use nccl_build::internal::SETTINGS;

use crate::{fork::Fork, support::*};

/// These say which tool runs, or how the work is done. Any other setting needs a case below.
const NO_PART_OF_A_LIBRARY: &str = "NVCC CUDACXX CUDA_HOME CUDA_PATH CUDA_ROOT CUDAToolkit_ROOT CUDA_INC CUDA_LIB \
    NCCL_SRC_CUDART_DIR CXX NVCC_CCBIN CUDAHOSTCXX NCCL_SRC_CLANG CMAKE CMAKE_GENERATOR NCCL_SRC_LAUNCHER \
    CMAKE_CUDA_COMPILER_LAUNCHER NCCL_SRC_TOOLCHAINS_DIR NCCL_SRC_PREBUILT NCCL_SRC_HEADERS_ONLY NCCL_SRC_OFFLINE \
    CARGO_NET_OFFLINE NCCL_SRC_DOWNLOAD_TIMEOUT NCCL_SRC_CACHE NCCL_SRC_CACHE_SIZE MAX_JOBS \
    CMAKE_BUILD_PARALLEL_LEVEL DOCS_RS NCCL_SRC_DEV_DEFAULTS";

fn using_smoke(arguments: &[&str]) -> Command {
    let mut plan = cli(&["plan", "--json"]);
    plan.args(arguments).env("NCCL_SRC_PREBUILT", build("smoke-shared", &SMOKE));
    plan
}

#[test]
fn what_it_lacks_is_refused_with_the_difference() {
    assert_eq!(using_smoke(&SMOKE).json()["prebuilt"], true);
    let asked = [
        "--arch=80,90",
        "--kernels=smoke reduce:max:i8",
        "--static",
        "--bitcode",
        "--target=aarch64-unknown-linux-gnu",
    ];
    let lacks = [
        "architecture sm_80 (it has sm_90)",
        "kernels reduce:max:i8 (it has smoke)",
        "static library",
        "bitcode",
        "target aarch64",
    ];
    using_smoke(&asked).fails_with(&lacks);
    using_smoke(&["--sha256", SHA256, "--archive"]).arg(archive()).succeeds();
    using_smoke(&SMOKE).env("NCCL_SRC_PREBUILT", archive()).fails_with(&["not a bundle"]);
    using_smoke(&SMOKE)
        .env("NCCL_SRC_PREBUILT", "http://127.0.0.1:9/nccl.tar.gz")
        .fails_with(&["needs a checksum"]);
}

#[test]
fn every_setting_that_changes_the_output_changes_the_key_and_is_refused_or_named() {
    let fork = Fork::new();
    fork.append("src/init.cc", "// Changed.\n");
    command("tar").arg("czf").arg(fork.path("fork.tgz")).arg("-C").arg(&fork.source).arg(".").succeeds();
    write(&fork.path("my.patch"), "--- /dev/null\n+++ b/note.txt\n@@ -0,0 +1 @@\n+x\n");
    let commit =
        "git init -q; git add -A; git -c user.name=test -c user.email=test@example.com commit -qm test";
    command("sh").current_dir(&fork.source).args(["-ec", commit]).succeeds();
    let path = |name: &str| fork.path(name).display().to_string();
    // A value, and what must then be said of the prebuilt library.
    let case = |variable: &str| match variable {
        "NCCL_SRC_ARCHS" | "CUDAARCHS" | "CUDA_COMPUTE_CAP" | "TORCH_CUDA_ARCH_LIST" | "NVCC_GENCODE" => {
            ("80".into(), "architecture sm_80")
        }
        "NCCL_SRC_KERNELS" => ("llm".into(), "kernels all_reduce"),
        "NCCL_SRC_BUILD_SYSTEM" => ("make".into(), "the build system make"),
        "NCCL_SRC_STOCK" => ("1".into(), "a stock build"),
        "NCCL_SRC_GIT" => (path("nccl-2.29.7-1"), "lacks:\n  commit "),
        "NCCL_SRC_REV" => ("main".into(), "NCCL_SRC_REV"),
        "NCCL_SRC_PICKS" => ("-main".into(), "NCCL_SRC_PICKS"),
        "NCCL_SRC_FOR" => (smoke().display().to_string(), "the donor in NCCL_SRC_FOR"),
        "NCCL_SRC_KERNELS_FROM" => (smoke().display().to_string(), "the donor in NCCL_SRC_KERNELS_FROM"),
        "NCCL_SRC_LABEL" => ("site1".into(), "the label site1"),
        "NCCL_SRC_LTOIR" => ("1".into(), "LTO-IR"),
        "NCCL_SRC_EXTRAS" => ("plugins/tuner/basic".into(), "the extra plugins/tuner/basic"),
        "NCCL_SRC_OPTIONS" => ("TRACE=1".into(), "the option TRACE=1"),
        "NCCL_SRC_FAST_COMPILE" => ("1".into(), "warning: NCCL_SRC_FAST_COMPILE"),
        "NCCL_SRC_DEBUG_INFO" => ("1".into(), "debug info"),
        "NCCL_SRC_PORTABLE" => ("1".into(), "a portable build"),
        "NCCL_SRC_VERSION" => ("2.32.3".into(), "NCCL 2.32.3 (it is 2.29.7)"),
        "NCCL_SRC_ARCHIVE" => (path("fork.tgz"), "the source in NCCL_SRC_ARCHIVE"),
        "NCCL_SRC_SHA256" => ("0".repeat(64), "the source in NCCL_SRC_SHA256"),
        "NCCL_SRC_DIR" => (path("nccl-2.29.7-1"), "the source in NCCL_SRC_DIR"),
        "NCCL_SRC_PATCHES" => (path("my.patch"), "my.patch"),
        "NCCL_SRC_TOOLCHAIN" => ("12.4".into(), "CUDA 12.4 of NCCL_SRC_TOOLCHAIN"),
        "NCCL_SRC_PASS_ENV" => ("SITE".into(), "warning: SITE has no effect"),
        _ => ("-DX".into(), "has no effect on the prebuilt NCCL"),
    };
    let planned = |variable: &str, value: &str| {
        let mut plan = cli(&["plan", "--json"]);
        plan.args((!case(variable).1.starts_with("architecture")).then_some("--arch=90")).env("SITE", "x");
        let (succeeded, printed, _) = plan.env(variable, value).outcome();
        // A plan that cannot be made here gives no library at all.
        if succeeded {
            printed.lines().find(|line| line.contains("\"key\"")).unwrap().to_owned()
        } else {
            String::new()
        }
    };
    let base = planned("NCCL_SRC_ARCHS", "90");
    for setting in SETTINGS
        .iter()
        .filter(|setting| !NO_PART_OF_A_LIBRARY.split(' ').any(|name| name == setting.variable))
    {
        let (value, expected) = case(setting.variable);
        assert_ne!(planned(setting.variable, &value), base, "{}", setting.variable);
        let (succeeded, _, messages) =
            using_smoke(&[]).env("SITE", "x").env(setting.variable, value).outcome();
        contains_all(&messages, &[expected]);
        assert_eq!(succeeded, expected.contains("warning") || expected.contains("no effect"), "{messages}");
        assert!(!expected.starts_with("has no effect") || messages.contains(setting.variable), "{messages}");
    }
}

#[test]
fn one_that_this_machine_cannot_load_is_refused() {
    let folder = scratch();
    let prefix = folder.path().join("newer");
    copy(&build("smoke-shared", &SMOKE), &prefix);
    let (library, manifest) =
        (prefix.join("lib/libnccl.so.2.29.7"), prefix.join("share/nccl-src/manifest.json"));
    let before = hashes(&prefix)["./lib/libnccl.so.2.29.7"].clone();
    command("sed").args(["-i", r"s/GLIBC_2\.17/GLIBC_2.99/"]).arg(&library).succeeds();
    write(
        &manifest,
        fs::read_to_string(&manifest).unwrap().replace(&before, &hashes(&prefix)["./lib/libnccl.so.2.29.7"]),
    );
    using_smoke(&[]).env("NCCL_SRC_PREBUILT", &prefix).fails_with(&[
        "cannot load",
        "GLIBC 2.99",
        "--portable",
    ]);
}
