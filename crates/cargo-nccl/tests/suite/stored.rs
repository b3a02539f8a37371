//! What version 0.1.0 stored still opens. The manifest is one that it wrote.

use std::{fs, os::unix::fs::symlink, path::Path};

use crate::support::*;

const MANIFEST: &str = include_str!("../fixtures/manifest-v1.json");

fn write_prefix(prefix: &Path) {
    write(&prefix.join("share/nccl-src/manifest.json"), MANIFEST);
    write(&prefix.join("lib/libnccl.so.2.29.7"), "library\n");
    symlink("libnccl.so.2.29.7", prefix.join("lib/libnccl.so.2")).unwrap();
}

#[test]
fn a_prefix_opens_and_can_be_built_over() {
    let prefix = scratch();
    write_prefix(prefix.path());
    contains_all(&cli(&["inspect"]).arg(prefix.path()).succeeds(), &["smoke", "cmake", "2 of 2 verified"]);
    smoke();
    let printed = cli(&["build", "--static", "--bitcode", "--prefix"]).arg(prefix.path()).args(SMOKE).log();
    assert!(!printed.contains("warning") && hashes(prefix.path()) == hashes(smoke()), "{printed}");
    write(&prefix.path().join("lib/libnccl.so.2.29.7"), "changed\n");
    cli(&["inspect"]).arg(prefix.path()).fails_with(&["libnccl.so.2.29.7 differs"]);
}

#[test]
fn a_bundle_that_fits_is_installed_unchanged() {
    let folder = scratch();
    write_prefix(&folder.path().join("nccl-2.29.7"));
    command("tar").current_dir(folder.path()).args(["czf", "bundle.tar.gz", "nccl-2.29.7"]).succeeds();
    let mut install =
        cli(&["build", "--prefix=out", "--release=2.29.7", "--build-system=cmake", "--archive"]);
    install
        .arg(archive())
        .args(SMOKE)
        .current_dir(folder.path())
        .env("NCCL_SRC_PREBUILT", "bundle.tar.gz")
        .succeeds();
    assert_eq!(hashes(&folder.path().join("out")), hashes(&folder.path().join("nccl-2.29.7")));
}

#[test]
fn a_cache_is_listed_its_archive_is_used_and_it_is_pruned() {
    let folder = scratch();
    let cache = folder.path().join("nccl-src/v1");
    let key =
        serde_json::from_str::<serde_json::Value>(MANIFEST).unwrap()["key"].as_str().unwrap().to_owned();
    write_prefix(&cache.join("builds").join(&key));
    write(&cache.join("work/0123456789abcdef/build/init.cc.o"), "object");
    [&*key, "0123456789abcdef"].iter().for_each(|name| write(&cache.join("locks").join(name), ""));
    write(&cache.join(format!("archives/{SHA256}.tar.gz")), fs::read(archive()).unwrap());
    let run = |arguments: &[&str]| {
        cli(arguments)
            .current_dir(folder.path())
            .env("XDG_CACHE_HOME", folder.path())
            .env_remove("NCCL_SRC_CACHE")
            .succeeds()
    };
    contains_all(&run(&["cache"]), &["NCCL 2.29.7 (smoke", "objects that later", "downloaded archive"]);
    run(&["vendor", "--offline"]);
    assert_eq!(run(&["cache", "prune"]).lines().count(), 2);
    assert!(!cache.join("work/0123456789abcdef").exists() && !cache.join("builds").join(key).exists());
}

#[test]
fn a_toolchain_is_listed_and_used() {
    let folder = scratch();
    write(
        &folder.path().join("cuda-13.0/nccl-src-toolchain-v1"),
        "cuda-toolkit[nvcc,cudart,cccl,crt,nvvm]==13.0.2\n",
    );
    fs::create_dir(folder.path().join("cuda-13.0/nvidia")).unwrap();
    symlink(cuda_root(), folder.path().join("cuda-13.0/nvidia/cu13")).unwrap();
    let run = |arguments: &[&str]| {
        cli(arguments)
            .env("NCCL_SRC_TOOLCHAINS_DIR", folder.path())
            .env("NCCL_SRC_TOOLCHAIN", "13.0")
            .outcome()
    };
    contains_all(&run(&["toolchain", "list"]).1, &[&format!("{}/cuda-13.0", folder.path().display())]);
    contains_all(&run(&["plan", "--arch=90"]).2, &["(from NCCL_SRC_TOOLCHAIN)"]);
}
