//! What `plan` decides from options, variables and sources.

use std::{fs, path::Path, process::Command};

use serde_json::json;

use crate::support::*;

fn plan(arguments: &[&str]) -> Command {
    let mut command = cli(&["plan", "--json"]);
    command.args(arguments).env("NCCL_SRC_ARCHS", "90");
    command
}

fn key(command: &mut Command) -> String {
    command.json()["key"].as_str().unwrap().to_owned()
}

const PATCH: &str = "--- a/src/init.cc\n+++ b/src/init.cc\n@@ -167,2 +167,2 @@\n   if (version == NULL) return ncclInvalidArgument;\n-  *version = NCCL_VERSION_CODE;\n+  *version = 1;\n";

#[test]
fn the_plan_has_its_documented_fields_under_either_name() {
    let plan = cli(&["nccl", "plan", "--json", "--arch", "8.0 9.0+PTX", "--kernels", "-nvls llm"]).json();
    let gencode =
        ["arch=compute_80,code=sm_80", "arch=compute_90,code=sm_90", "arch=compute_90,code=compute_90"];
    assert_eq!((&plan["gencode"], &plan["kernels"]), (&json!(gencode), &json!("llm -nvls")));
    assert!(Path::new(plan["nvcc"].as_str().unwrap()).is_file());
    assert_eq!((&plan["device_functions"], &plan["device_functions_in_all"]), (&json!(71), &json!(673)));
    smoke();
    contains_all(
        &cli(&["plan", "--static", "--bitcode"]).args(SMOKE).succeeds(),
        &["6 of 673", "yes: nothing"],
    );
}

#[test]
fn the_key_follows_all_that_changes_the_output_and_nothing_else() {
    let folder = scratch();
    let patch = folder.path().join("my.patch");
    write(&patch, PATCH);
    let base = key(&mut plan(&[]));
    let mut others = vec![base.clone()];
    for argument in
        ["--arch=80", "--kernels=llm", "--fast-compile", "--debug-info", "--static", "--bitcode", "--stock"]
    {
        others.push(key(&mut plan(&[argument])));
    }
    others.push(key(plan(&["--patches"]).arg(&patch)));
    others.push(key(&mut plan(&["--launcher=env"])));
    others.extend(["CXXFLAGS", "NVCC_APPEND_FLAGS"].map(|name| key(plan(&[]).env(name, "-DX"))));
    let distinct: std::collections::BTreeSet<_> = others.iter().collect();
    assert_eq!(distinct.len(), others.len());

    let renamed = folder.path().join("any name.tgz");
    copy(&archive(), &renamed);
    for same in [
        &mut plan(&["--jobs=7", "--cache=off", "--offline", "--prefix=elsewhere"]),
        &mut plan(&["--arch=9.0;sm_90", "--kernels=ALL -collnet", "--release=v2.29.7"]),
        plan(&["--archive"]).arg(&renamed),
        plan(&[])
            .env("CXX", "c++")
            .env("LANG", "tr_TR.UTF-8")
            .env("NVCC_PREPEND_FLAGS", " -ccbin=/other/g++"),
    ] {
        assert_eq!(key(same), base);
    }
}

#[test]
fn with_no_architecture_the_gpus_are_asked_or_it_is_an_error() {
    let folder = scratch();
    let path = format!("{}:{}", folder.path().display(), std::env::var("PATH").unwrap());
    let without = |answer: &str| {
        write_script(&folder.path().join("nvidia-smi"), answer);
        let mut command = cli(&["plan", "--json"]);
        ["CUDAARCHS", "CUDA_COMPUTE_CAP", "TORCH_CUDA_ARCH_LIST", "NVCC_GENCODE"]
            .iter()
            .for_each(|name| _ = command.env_remove(name));
        command.env("PATH", &path);
        command
    };
    assert_eq!(without("printf '9.0\\n8.6\\n9.0\\n'").json()["archs"], "sm_86 sm_90");
    without("exit 9").fails_with(&["no GPU architecture", "NCCL_SRC_ARCHS"]);
    plan(&["--arch=70"]).fails_with(&["CUDA 13", "sm_70"]);
}

#[test]
fn a_fork_gets_our_patches_and_must_be_the_release_asked_for() {
    let folder = scratch();
    let source = unpack_source(folder.path());
    let of_folder = |arguments: &[&str]| {
        let mut command = plan(arguments);
        command.env("NCCL_SRC_DIR", &source);
        command
    };
    assert_eq!(of_folder(&["--kernels=llm"]).json()["patches"], plan(&["--kernels=llm"]).json()["patches"]);
    of_folder(&["--release=2.29.3"]).fails_with(&["the source is 2.29.7"]);
    plan(&["--source-dir"]).arg(folder.path()).fails_with(&["not NCCL's source"]);
}

#[test]
fn archives_are_read_with_or_without_a_top_folder_and_checked() {
    let folder = scratch();
    let (source, flat) = (unpack_source(folder.path()), folder.path().join("flat.tgz"));
    command("tar").arg("czf").arg(&flat).arg("-C").arg(source).arg(".").succeeds();
    assert_eq!(plan(&["--archive"]).arg(&flat).json()["version"], "2.29.7");
    plan(&["--sha256", SHA256, "--archive"]).arg(&flat).fails_with(&["checksum mismatch", SHA256]);

    write(&flat, &fs::read(archive()).unwrap()[..100_000]);
    plan(&["--archive"]).arg(&flat).fails_with(&["flat.tgz", "not a whole .tar.gz"]);
    plan(&["--archive=missing.tgz"]).fails_with(&["missing.tgz"]);
    plan(&["--sha256=abc"]).fails_with(&["64 hex digits"]);
}

#[test]
fn a_patch_that_does_not_apply_stops_the_build_before_anything_is_written() {
    let folder = scratch();
    let (patch, cache) = (folder.path().join("bad.patch"), cache_with_archive(folder.path().join("cache")));
    write(&patch, PATCH.replace("NCCL_VERSION_CODE", "SOMETHING_ELSE"));
    let mut build = cli(&["build", "--prefix=out", "--patches=bad.patch", "--cache=cache"]);
    build.args(SMOKE).current_dir(folder.path()).fails_with(&["bad.patch", "src/init.cc", "hunk #1"]);
    assert!(!cache.join("v1/work").exists());
}

#[test]
fn other_platforms_are_refused_with_the_reason() {
    for (target, expected) in [
        ("aarch64-pc-windows-msvc", &["x86_64-pc-windows-gnu"][..]),
        ("aarch64-apple-darwin", &["macOS has no CUDA"]),
        ("x86_64-unknown-linux-musl", &["glibc"]),
        ("riscv64gc-unknown-linux-gnu", &["x86_64 and aarch64"]),
    ] {
        assert!(cli(&["build", "--target", target]).fails_with(expected).is_ascii());
    }
}
