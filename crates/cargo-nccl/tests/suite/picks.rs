//! Commits and pull requests that are put on top of a repository's commit.

use std::fs;

use serde_json::{Value, json};

use crate::{fork::Fork, git::Repository, support::*};

/// A repository with the tag `v1`, a later commit on `main`, and on top of that pull request 7 with two commits.
fn with_pull_request() -> (Repository, Value) {
    let repository = Repository::new();
    repository.commit("plain", "tagged");
    repository.git(&["tag", "v1"]);
    repository.0.append("src/tool.cc", "#error This is not part of the pull request.\n");
    repository.commit_all("unrelated");
    let picks = [("tagged", "draft"), ("draft", "proposed")]
        .map(|(old, new)| json!({ "id": repository.commit(old, new), "subject": new }));
    repository.git(&["update-ref", "refs/pull/7/head", "HEAD"]);
    repository.git(&["reset", "--quiet", "--hard", "HEAD~2"]);
    (repository, picks.into())
}

#[test]
fn a_pull_request_brings_its_own_commits_and_builds_offline_from_a_vendor_folder() {
    let (repository, picks) = with_pull_request();
    let run = |subcommand| {
        let mut run = repository.run(subcommand, "v1");
        run.arg("--pick=refs/pull/7/head");
        run
    };
    // The user's own settings would stop any commit.
    write(&repository.0.path("gitconfig"), "[commit]\ngpgSign = true\n[gpg]\nprogram = false\n");
    run("build").env("GIT_CONFIG_GLOBAL", repository.0.path("gitconfig")).succeeds();
    let manifest = repository.0.manifest();
    assert_eq!((repository.0.word(), &manifest["plan"]["picks"]), ("proposed".into(), &picks));
    assert_eq!(manifest["plan"]["commit"], repository.git(&["rev-parse", "v1"]));
    let line = format!("{} proposed", picks[1]["id"].as_str().unwrap());
    contains_all(&cli(&["inspect"]).arg(repository.0.library()).succeeds(), &[&line]);
    repository
        .run("plan", "v1")
        .arg("--pick=main")
        .env("NCCL_SRC_PREBUILT", "out")
        .fails_with(&["just the picks"]);

    let key = |plan: &mut std::process::Command| plan.arg("--json").json()["key"].clone();
    let ids = [0, 1].map(|place| picks[place]["id"].as_str().unwrap());
    let by_ids = format!("{}, {:.10}", ids[0], ids[1]);
    assert_eq!(key(repository.run("plan", "v1").env("NCCL_SRC_PICKS", by_ids)), manifest["key"]);
    repository.git(&["merge", "--quiet", "--no-ff", "--message=merged", "refs/pull/7/head"]);
    assert_eq!(key(&mut run("plan")), manifest["key"]);
    run("vendor").succeeds();
    fs::remove_dir_all(&repository.0.source).unwrap();
    assert_eq!(
        key(run("plan").arg("--offline").env("NCCL_SRC_CACHE", repository.0.path("empty"))),
        manifest["key"]
    );
}

#[test]
fn a_conflict_names_its_files_and_changes_nothing() {
    let (repository, picks) = with_pull_request();
    repository.run("build", "v1").succeeds();
    let before =
        [repository.0.source.clone(), repository.0.path("out")].map(|folder| (hashes(&folder), folder));
    let mut build = repository.run("build", "v1");
    build
        .args(["--pick", picks[1]["id"].as_str().unwrap()])
        .fails_with(&["(proposed) has conflicts in:\n  src/probe.cc"]);
    assert!(before.iter().all(|(held, folder)| hashes(folder) == *held));

    for (pick, expected) in
        [("--quit", "does not name one"), ("v1..main", "does not name one"), ("mian", "did you mean `main`")]
    {
        repository.run("plan", "v1").arg(format!("--pick={pick}")).fails_with(&[expected]);
    }
    cli(&["plan", "--arch=90", "--pick=main"]).fails_with(&["no repository"]);
}

#[test]
fn a_donor_is_compared_with_its_release_and_not_with_a_later_commit_of_the_same_number() {
    let repository = Repository::of(Fork::new());
    let released = repository.commit_all("released");
    repository.0.edit("src/include/device.h", "NCCL_STEPS 8", "NCCL_STEPS 16");
    repository.commit_all("for the device");
    repository.0.append("src/channel.cc", "int picked;\n");
    repository.commit_all("for the host");
    let collectives = |rev: &str, picks: &str| {
        let mut plan = repository.run("plan", rev);
        plan.env("NCCL_SRC_PICKS", picks).args(["--json", "--kernels-from"]).arg(smoke()).json()["modules"][0]
            .clone()
    };
    assert_eq!(collectives(&released, "main")["taken"], true);
    assert_eq!(collectives("main", "")["reason"], "src/include/device.h has changed");
}
