//! No donor, and no source that it is compared with, is trusted by its name.

use std::{fs, path::PathBuf, process::Command};

use serde_json::Value;

use crate::{
    donors::{SHARED_HEADER, compiled, nvidias, plan_of, plan_with},
    fork::Fork,
    git::Repository,
    support::*,
};

fn collectives(plan: &mut Command) -> Value {
    plan.json()["modules"][0].clone()
}

/// NVIDIA's library, with this in place of the version that it logs.
fn logging(version: &str, fork: &Fork) -> PathBuf {
    let mut library = fs::read(nvidias().join("nvidia/nccl/lib/libnccl.so.2")).unwrap();
    let start = memchr::memmem::find(&library, b"NCCL version 2.29.7+cuda").unwrap() + "NCCL version ".len();
    library[start..][..version.len()].copy_from_slice(version.as_bytes());
    write(&fork.path("donor.so"), library);
    fork.path("donor.so")
}

#[test]
fn a_forks_tag_is_not_the_release_and_upstreams_is() {
    let [upstream, fork] = [(); 2].map(|()| Repository::of(Fork::new()));
    fork.0.edit(SHARED_HEADER, "NCCL_STEPS 8", "NCCL_STEPS 16");
    let tag = |repository: &Repository| {
        repository.commit_all("tagged");
        repository.git(&["tag", "--force", "v2.29.8-1"]);
    };
    for repository in [&upstream, &fork] {
        repository.0.edit("makefiles/version.mk", ":= 7", ":= 8");
        tag(repository);
    }
    let donor = logging("2.29.8", &fork.0);
    let plan = |source: &Repository| {
        let mut plan = source.run("plan", "v2.29.8-1");
        plan.args(["--json", "--arch=75", "--kernels=smoke", "--kernels-from"]).arg(&donor);
        plan.envs(upstream.as_upstream()).json()
    };
    assert_eq!(plan(&upstream)["modules"][0]["taken"], true);
    let of_fork = plan(&fork);
    contains_all(of_fork["modules"][0]["reason"].as_str().unwrap(), &["src/include/device.h has changed"]);
    upstream.0.append("src/init.cc", "int moved;\n");
    tag(&upstream);
    assert_ne!(plan(&fork)["key"], of_fork["key"]);
}

#[test]
fn a_forks_own_checksum_does_not_make_it_the_donors_release() {
    let fork = Fork::new();
    fork.edit("makefiles/version.mk", ":= 7", ":= 8");
    let archive = fork.path("fork.tgz");
    command("tar").arg("czf").arg(&archive).arg("-C").arg(&fork.source).arg(".").succeeds();
    let sha256 = command("sha256sum").arg(&archive).succeeds();
    let mut plan = plan_with(&logging("2.29.8", &fork));
    plan.args(["--offline", "--arch=75", "--release=2.29.8", "--sha256", &sha256[..64], "--archive"])
        .arg(&archive);
    plan.fails_with(&["needs the source of NCCL 2.29.8 as released"]);
}

#[test]
fn what_a_wrapper_of_the_compiler_adds_is_noticed() {
    let (folder, donor) = (scratch(), smoke());
    write(&folder.path().join("forced.h"), "");
    write_script(&folder.path().join("c++"), r#"exec g++ $NIX_CFLAGS_COMPILE "$@""#);
    let here = folder.path().display();
    for (added, expected) in [
        ("-pipe", "nothing that goes into it has changed"),
        ("-DTEST_LL_CLEANUP", "-DTEST_LL_CLEANUP"),
        (&format!("-include {here}/forced.h"), "-include"),
        (&format!("-I{here}"), "-I"),
    ] {
        let mut plan = plan_with(donor);
        plan.env("CXX", folder.path().join("c++")).env("NIX_CFLAGS_COMPILE", added);
        contains_all(collectives(&mut plan)["reason"].as_str().unwrap(), &[expected]);
    }
}

#[test]
fn a_library_that_is_not_a_release_is_refused() {
    let fork = Fork::miniature();
    plan_with(&logging("2.29.7-a+cuda13", &fork)).fails_with(&["2.29.7-a", "not a release"]);
    fork.edit("src/probe.cc", "word:", "NCCL version 2.29.7+cuda13.0 word:");
    fork.build().arg("--stock").succeeds();
    fs::copy(fork.library(), fork.path("lone.so")).unwrap();
    plan_with(&fork.path("lone.so")).fails_with(&["name its prefix"]);

    command("mkfifo").arg(fork.path("pipe.whl")).succeeds();
    for stream in [fork.path("pipe.whl"), "/dev/zero".into()] {
        plan_with(&stream).fails_with(&["a pipe or a device"]);
    }
}

#[test]
fn the_shell_of_a_gpu_image_narrows_nothing_and_compiles_no_collective() {
    let image = scratch();
    let mut plan = plan_with(&nvidias());
    plan.env("TORCH_CUDA_ARCH_LIST", "9.0a")
        .env("CUDAARCHS", "anything")
        .env("NVCC_APPEND_FLAGS", "--threads=6 -t 2");
    // That of an image for running, which has no nvcc.
    plan.env("CUDA_HOME", image.path()).env_remove("NCCL_SRC_TOOLCHAIN");
    let plan = plan.arg("--kernels=smoke").json();
    assert_eq!((&plan["archs"], compiled(&plan)), (&"sm_75 sm_80 sm_90 sm_100 sm_110 sm_120".into(), vec![]));
}

#[test]
fn an_architecture_gets_the_donors_code_that_runs_there() {
    let plan = |archs: &str| {
        let mut plan = plan_with(&nvidias());
        plan.args(["--kernels=smoke", "--arch", archs]);
        plan
    };
    assert_eq!(plan("89 90a 121a spark rtx5090").json()["archs"], "sm_80 sm_90 sm_120");
    for tegra in ["87", "orin"] {
        plan(tegra).fails_with(&["asks for sm_87"]);
    }
}

#[test]
fn another_suffix_changes_no_device_code_unless_that_uses_it() {
    let fork = Fork::new();
    fork.edit("makefiles/version.mk", "NCCL_SUFFIX  :=", "NCCL_SUFFIX  := site");
    assert_eq!(collectives(&mut plan_of(&fork, smoke()))["taken"], true);
    assert_eq!(collectives(plan_with(smoke()).arg("--option=NCCL_SUFFIX=site"))["taken"], true);
    fork.append(SHARED_HEADER, "#define SITE NCCL_SUFFIX\n");
    assert_eq!(collectives(&mut plan_of(&fork, smoke()))["taken"], false);
}
