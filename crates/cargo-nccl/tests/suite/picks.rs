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

/// The subjects of what a pick brings on top of `v1`.
fn picked(repository: &Repository, pick: &str) -> Result<String, String> {
    let (succeeded, plan, errors) = repository.run("plan", "v1").args(["--json", "--pick", pick]).outcome();
    let plan: Value = serde_json::from_str(&plan).ok().filter(|_| succeeded).ok_or(errors)?;
    Ok(Vec::from_iter(plan["picks"].as_array().unwrap().iter().map(|pick| pick["subject"].as_str().unwrap()))
        .join(" "))
}

#[test]
fn a_pull_request_gives_its_own_commits_or_an_error_that_asks_for_a_range() {
    const REQUEST: &str = "refs/pull/7/head";
    let merge = |message: &str| {
        format!("checkout -qb dev main;reset -q --hard {REQUEST}~2;merge --no-ff -m {message} {REQUEST}")
    };
    let behind = "branch -f first v1;symbolic-ref HEAD refs/heads/first;reset -q --hard";
    for (history, can_tell) in [
        (format!("{};{behind}", merge("merged")), true),
        (format!("{};branch source {REQUEST};{behind}", merge("Merge_#7")), true),
        (format!("{};update-ref refs/pull/7/merge dev;{behind};branch -D dev", merge("trial")), true),
        (format!("merge --ff-only {REQUEST}"), false),
        (format!("merge --ff-only {REQUEST};{behind}"), false),
        (format!("merge --ff-only {REQUEST};{behind};merge --no-ff -m later main"), false),
        (format!("branch other {REQUEST}~"), false),
    ] {
        let (repository, _) = with_pull_request();
        history.split(';').for_each(|line| _ = repository.git(&Vec::from_iter(line.split(' '))));
        match picked(&repository, REQUEST) {
            Ok(subjects) => assert!(can_tell && subjects == "draft proposed", "{history}: {subjects}"),
            Err(error) => assert!(!can_tell && error.contains("pick a range"), "{history}: {error}"),
        }
        if history.starts_with("branch") {
            assert_eq!(picked(&repository, &format!("{REQUEST}~2..{REQUEST}")), Ok("draft proposed".into()));
        }
    }
}

#[test]
fn a_pull_request_with_a_merge_brings_its_whole_change_and_nothing_of_its_base() {
    let (repository, _) = with_pull_request();
    repository.0.append("src/tool.cc", "#error Nor is this.\n");
    repository.commit_all("later");
    repository.git(&["checkout", "--quiet", "--detach", "refs/pull/7/head"]);
    repository.git(&["merge", "--no-commit", "main"]);
    repository.commit("proposed", "merged");
    repository.git(&["update-ref", "refs/pull/7/head", "HEAD"]);
    repository.git(&["checkout", "--quiet", "main"]);
    repository.run("build", "v1").arg("--pick=7").succeeds();
    assert_eq!(repository.0.word(), "merged");
}

#[test]
fn a_number_is_a_pull_requests_unless_it_also_starts_a_commits_id() {
    let (repository, _) = with_pull_request();
    repository.git(&["checkout", "--quiet", "-b", "numbered", "v1"]);
    let commit = |number: usize| {
        repository.git(&["commit", "--quiet", "--allow-empty", &format!("--message={number}")]);
        repository.git(&["rev-parse", "HEAD"])[..4].to_owned()
    };
    let number = (0..).map(commit).find(|start| start.parse::<u32>().is_ok()).unwrap();
    repository.git(&["checkout", "--quiet", "main"]);
    assert!(picked(&repository, &number).is_ok_and(|subject| subject.parse::<usize>().is_ok()));
    repository.git(&["update-ref", &format!("refs/pull/{number}/head"), "refs/pull/7/head"]);
    assert!(picked(&repository, &number).is_err_and(|error| error.contains("both a pull request and")));
    assert_eq!(picked(&repository, &format!("#{number}")), Ok("draft proposed".into()));
}

#[test]
fn a_shallow_clone_is_named_as_the_cause() {
    let (repository, _) = with_pull_request();
    let (whole, clone) = (format!("file://{}", repository.0.source.display()), repository.0.path("shallow"));
    command("git").args(["clone", "--quiet", "--depth=1", &whole]).arg(&clone).succeeds();
    cli(&["plan", "--arch=90", "--pick=main", "--git"])
        .arg(clone)
        .fails_with(&["a shallow clone", "--unshallow"]);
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
    assert!(before.iter().all(|(found, folder)| hashes(folder) == *found));

    for (pick, expected) in [
        ("--quit", "does not name one"),
        ("v1...main", "does not name one"),
        ("main..v1", "has no commit"),
        ("mian", "did you mean `main`"),
    ] {
        repository.run("plan", "v1").arg(format!("--pick={pick}")).fails_with(&[expected]);
    }
    cli(&["plan", "--arch=90", "--pick=main", "--source-dir"])
        .arg(&repository.0.source)
        .fails_with(&["need a repository"]);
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
    contains_all(collectives("main", "")["reason"].as_str().unwrap(), &["src/include/device.h has changed"]);
}
