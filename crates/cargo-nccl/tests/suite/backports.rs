//! Picks and patches across a reformat, the causes of real conflicts, and the checkout in which to resolve them.

use std::{fs, process::Command};

use serde_json::Value;

use crate::{fork::Fork, git::Repository, support::*};

const FILE: &str = "src/channel.cc";
const OLD: &str = "channel->id = channelId;";

/// 2.29.7 as the tag `plain`, and with some files reformatted as the tag `formatted`.
fn with_reformat() -> Repository {
    let repository = Repository::new();
    repository.commit_all("released");
    repository.git(&["tag", "plain"]);
    let mut format = command(test_tool("clang-tools/bin/clang-format"));
    format
        .current_dir(&repository.0.source)
        .args(["-i", "--style={BasedOnStyle: GNU, SortIncludes: Never}", FILE, "src/probe.cc"])
        .succeeds();
    repository.commit_all("reformat");
    repository.git(&["tag", "formatted"]);
    repository
}

impl Repository {
    fn change(&self, file: &str, old: &str, new: &str) -> String {
        self.0.edit(file, old, new);
        self.commit_all(new)
    }

    fn picking(&self, subcommand: &str, rev: &str, picks: &[&str]) -> Command {
        let mut run = self.run(subcommand, rev);
        run.env("NCCL_SRC_PICKS", picks.join(" "));
        run
    }

    /// A file of the source with these picks.
    fn picked_file(&self, rev: &str, picks: &[&str], file: &str) -> String {
        let archive = self.picking("vendor", rev, picks).succeeds();
        command("tar")
            .current_dir(self.0.path(""))
            .args(["-xOf", archive.trim(), &format!("nccl/{file}")])
            .succeeds()
    }
}

fn subjects(json: &Value) -> Vec<&str> {
    json["picks"].as_array().into_iter().flatten().map(|pick| pick["subject"].as_str().unwrap()).collect()
}

#[test]
fn a_pick_and_a_patch_apply_across_a_reformat_in_both_directions_and_in_a_moved_file() {
    let repository = with_reformat();
    for (made_on, onto) in [("formatted", "plain"), ("plain", "formatted")] {
        repository.git(&["checkout", "--quiet", "-B", &format!("on-{made_on}"), made_on]);
        repository.0.edit("makefiles/version.mk", ":= 7", ":= 9");
        let fix = repository.change(FILE, "id != -1", "id != -2");
        contains_all(&repository.picked_file(onto, &[&fix], FILE), &["id != -2"]);
        let plan = repository.picking("plan", onto, &[&fix]).arg("--json").json();
        assert_eq!((&plan["version"], &plan["picks"][0]["by_tokens"]), (&"2.29.7".into(), &true.into()));
        write(&repository.0.path("fix.patch"), repository.git(&["diff", "HEAD~", "HEAD", "--", FILE]) + "\n");
        contains_all(
            &repository.run("plan", onto).arg("--patches=fix.patch").succeeds(),
            &["fix.patch (placed by its tokens)"],
        );
    }
    repository.git(&["checkout", "--quiet", "-B", "split", "plain"]);
    repository.git(&["mv", FILE, "src/part.cc"]);
    write(&repository.0.source.join(FILE), "int rest;\n");
    repository.commit_all("split");
    let fix = repository.change("src/part.cc", OLD, "channel->id = -channelId;");
    contains_all(&repository.picked_file("plain", &[&fix], FILE), &["-channelId;"]);

    repository.git(&["checkout", "--quiet", "main"]);
    repository.git(&["mv", FILE, "src/misc/channel.cc"]);
    repository.0.append("src/misc/channel.cc", &"// So that git sees no likeness.\n".repeat(900));
    repository.commit_all("moved");
    let fix = repository.change("src/misc/channel.cc", OLD, "channel->id = +channelId;");
    contains_all(&repository.picked_file("plain", &[&fix], FILE), &["+channelId;"]);
    write(&repository.0.path("fix.patch"), repository.git(&["diff", "HEAD~", "HEAD"]) + "\n");
    contains_all(
        &repository.run("plan", "plain").arg("--patches=fix.patch").succeeds(),
        &["placed by its tokens"],
    );
}

#[test]
fn a_real_conflict_gets_its_cause() {
    let repository = with_reformat();
    let first = repository.change(FILE, OLD, "channel->id = first;");
    repository.0.append(FILE, "int unrelated;\n");
    repository.commit_all("unrelated");
    let second = repository.change(FILE, "= first;", "= second;");
    let plan = |rev: &str, picks: &[&str]| repository.picking("plan", rev, picks);
    plan("plain", &[&second])
        .fails_with(&["needs an earlier commit", &format!("`--pick {first:.12}` before")]);
    contains_all(&repository.picked_file("plain", &[&first, &second], FILE), &["= second;"]);
    plan("main", &[&first]).fails_with(&["is already in this source"]);

    write(&repository.0.source.join("src/later.cc"), "int later() { return 1; }\n");
    repository.commit_all("a later feature");
    let mended = repository.change("src/later.cc", "1", "2");
    plan("plain", &[&mended]).fails_with(&["not in this release", "src/later.cc", "a later feature"]);
    repository.0.append("src/init.cc", "int mendedHereToo;\n");
    let in_part = repository.change("src/later.cc", "2", "3");
    assert!(
        !plan("plain", &[&in_part])
            .fails_with(&["some of the lines", "src/later.cc"])
            .contains("leave it out")
    );

    repository.0.edit("makefiles/version.mk", ":= 7", ":= 8");
    repository.change(FILE, "nvlsRanks = comm->localRanks", "nvlsRanks = released");
    let after = repository.change(FILE, "= released", "= mended");
    plan("plain", &[&after]).fails_with(&["came with a later release"]);

    repository.git(&["checkout", "--quiet", "-b", "fork", "plain"]);
    repository.change(FILE, OLD, "channel->id = forks;");
    plan("fork", &[&first]).fails_with(&["has other code", "cargo nccl checkout"]);
}

#[test]
fn a_pick_that_one_of_our_fixes_covers_just_works() {
    let repository = Repository::of(Fork::new());
    let released = repository.commit_all("released");
    repository.change(
        "src/rma/rma_proxy.cc",
        "= task->srcWinOffset;",
        "= startOf(task->srcWinHost) + task->srcWinOffset;",
    );
    contains_all(
        &repository.picking("plan", &released, &["main"]).arg("--kernels=smoke").succeeds(),
        &["not needed: 0016"],
    );
    let file = "src/rma/rma_proxy.cc";
    repository.change(file, "desc->seq = rmaProxyCtx", "desc->number = rmaProxyCtx");
    repository.change(file, "= rmaProxyCtx->opSeqs[task->peer]++", "= ++rmaProxyCtx->opSeqs[task->peer]");
    repository.picking("plan", &released, &["main"]).fails_with(&["our fix 0017"]);
}

#[test]
fn a_checkout_stops_at_the_first_conflict_and_builds_once_that_is_resolved() {
    let repository = Repository::of(Fork::new());
    let released = repository.commit_all("released");
    repository.0.append("src/init.cc", "int before;\n");
    let before = repository.commit_all("before");
    repository.change(FILE, OLD, "channel->id = first;");
    let conflicting = repository.change(FILE, "= first;", "= second;");
    repository.0.append("src/group.cc", "int after;\n");
    let picks = [&*before, &conflicting, &repository.commit_all("after")].map(str::to_owned);
    let (folder, picks) = (repository.0.path("work"), picks.each_ref().map(String::as_str));
    repository
        .picking("checkout", &released, &picks)
        .arg("work")
        .fails_with(&[FILE, "git cherry-pick --continue"]);
    let git = |arguments: &[&str]| {
        let user = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "core.editor=true"];
        command("git").current_dir(&folder).args(user).args(arguments).succeeds()
    };
    assert_eq!(git(&["status", "--short"]), format!("UU {FILE}\n"));
    let in_conflict = hashes(&folder);
    repository.picking("checkout", &released, &[]).arg("work").fails_with(&["holds something"]);
    assert_eq!(hashes(&folder), in_conflict);

    write(
        &folder.join(FILE),
        git(&["show", &format!("HEAD:{FILE}")]).replace(OLD, "channel->id = 0 + channelId;"),
    );
    git(&["add", FILE]);
    git(&["cherry-pick", "--continue"]);
    assert_eq!(git(&["log", "--format=%s"]), "after\n= second;\nbefore\nreleased\n");
    let plan = cli(&["plan", "--json", "--kernels-from"]).arg(smoke()).arg("--git").arg(&folder).json();
    assert_eq!(
        (&plan["modules"][0]["taken"], plan["commit"].as_str().unwrap()),
        (&true.into(), git(&["rev-parse", "HEAD"]).trim())
    );
}

#[test]
fn picks_come_from_upstream_as_people_paste_them_and_move_on_to_the_next_release() {
    let upstream = Repository::new();
    // So that the miniature passes for NCCL.
    upstream.0.edit("src/probe.cc", "word:", "NCCL version 2.29.7+cuda13.0\\0word:");
    upstream.commit_all("released");
    upstream.git(&["tag", "v2.29.7-1"]);
    let taken_in = upstream.commit("plain", "mended");
    upstream.0.append("src/tool.cc", "int patched;\n");
    write(&upstream.0.path("taken-in.patch"), upstream.git(&["diff"]) + "\n");
    upstream.change("makefiles/version.mk", ":= 7", ":= 8");
    upstream.git(&["tag", "v2.29.8-1"]);
    upstream.change(FILE, OLD, "channel->id = proposed;");
    upstream.git(&["update-ref", "refs/pull/7/head", "HEAD"]);
    upstream.git(&["reset", "--quiet", "--hard", "HEAD~"]);
    let run = |arguments: &[&str]| {
        let mut run = cli(arguments);
        run.current_dir(upstream.0.path("")).envs(upstream.as_upstream()).env("NCCL_SRC_ARCHS", "90");
        run.env("NCCL_SRC_CACHE", Fork::cache_of_miniatures()).env("NCCL_SRC_PORTABLE", "0");
        run
    };
    let [commit, request] = [&format!("commit/{taken_in}"), "pull/7/files"]
        .map(|page| format!("--pick=https://github.com/NVIDIA/nccl/{page}"));
    run(&["build", "--prefix=out", &commit, &request, "--patches=taken-in.patch", "--label=site"]).succeeds();
    assert_eq!(upstream.0.word(), "mended");
    fs::remove_file(upstream.0.path("taken-in.patch")).unwrap();

    let (_, plan, printed) = run(&["plan", "--json", "--for=out", "--release=2.29.8"]).outcome();
    contains_all(&printed, &["Dropped the pick", "(mended)", "Dropped the patch taken-in.patch"]);
    let plan: Value = serde_json::from_str(&plan).unwrap();
    assert_eq!(
        (subjects(&plan), &plan["version_suffix"]),
        (vec!["channel->id = proposed;"], &"-site".into())
    );
    run(&["plan", "--for=out", "--source-dir"]).arg(&upstream.0.source).fails_with(&["need a repository"]);
}

#[test]
fn a_second_pick_is_added_to_the_first_and_the_donor_still_serves() {
    let repository = Repository::of(Fork::new());
    let released = repository.commit_all("released");
    let picks = ["first", "second"].map(|name| {
        repository.0.append(FILE, &format!("int {name};\n"));
        repository.commit_all(name)
    });
    let run = |arguments: &[&str]| {
        let mut run = cli(arguments);
        run.current_dir(repository.0.path("")).env("NVCC", planned("nvcc")).env("NCCL_SRC_PORTABLE", "0");
        run
    };
    let mut build = run(&["build", "--prefix=out", "--rev", &released, "--pick", &picks[0], "--git"]);
    build.arg(&repository.0.source).arg("--for").arg(smoke()).succeeds();
    let plan = run(&["plan", "--json", "--for=out", "--pick", &picks[1]]).json();
    assert_eq!((subjects(&plan), &plan["modules"][0]["taken"]), (vec!["first", "second"], &true.into()));
    fs::remove_dir_all(&repository.0.source).unwrap();
    assert_eq!(subjects(&run(&["plan", "--json", "--for=out", "--offline"]).json()), ["first"]);
}
