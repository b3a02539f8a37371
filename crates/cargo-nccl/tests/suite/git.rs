//! Sources from a git repository on disk.

use std::{fs, process::Command};

use crate::{fork::Fork, support::*};

/// A fork whose source is a repository, with a branch `main`.
pub struct Repository(pub Fork);

impl Repository {
    pub fn new() -> Self {
        Self::of(Fork::miniature())
    }

    pub fn of(fork: Fork) -> Self {
        let repository = Self(fork);
        repository.git(&["init", "--quiet", "--initial-branch=main"]);
        repository
    }

    pub fn git(&self, arguments: &[&str]) -> String {
        let author = ["-c", "user.name=test", "-c", "user.email=test@example.com"];
        command("git").current_dir(&self.0.source).args(author).args(arguments).succeeds().trim().to_owned()
    }

    pub fn commit(&self, old: &str, new: &str) -> String {
        self.0.edit("src/probe.cc", &format!("WORD \"{old}\""), &format!("WORD \"{new}\""));
        self.commit_all(new)
    }

    pub fn commit_all(&self, subject: &str) -> String {
        self.git(&["add", "--all", "--force"]);
        self.git(&["commit", "--quiet", "--message", subject]);
        self.git(&["rev-parse", "HEAD"])
    }

    /// The variables with which git takes this for NVIDIA's repository.
    pub fn as_upstream(&self) -> [(&str, String); 3] {
        [
            ("GIT_CONFIG_COUNT", "1".into()),
            ("GIT_CONFIG_KEY_0", format!("url.{}.insteadOf", self.0.source.display())),
            ("GIT_CONFIG_VALUE_0", "https://github.com/NVIDIA/nccl".into()),
        ]
    }

    pub fn run(&self, subcommand: &str, rev: &str) -> Command {
        let mut run = cli(&[subcommand, &format!("--rev={rev}"), "--git"]);
        run.arg(&self.0.source).current_dir(self.0.path("")).env("NCCL_SRC_ARCHS", "90");
        run.env("NCCL_SRC_CACHE", Fork::cache_of_miniatures())
            .args((subcommand == "build").then_some("--prefix=out"));
        run
    }
}

#[test]
fn a_tag_a_branch_a_commit_and_a_pull_request_each_build_their_commit() {
    let repository = Repository::new();
    let tagged = repository.commit("plain", "tagged");
    repository.git(&["tag", "--annotate", "--message=one", "v1"]);
    let proposed = repository.commit("tagged", "proposed");
    repository.git(&["update-ref", "refs/pull/7/head", "HEAD"]);
    repository.git(&["reset", "--quiet", "--hard", "v1"]);
    let newest = repository.commit("tagged", "newest");
    repository.0.edit("src/probe.cc", "newest", "not committed");
    for (rev, commit, word) in [
        ("v1", &tagged, "tagged"),
        ("refs/pull/7/head", &proposed, "proposed"),
        ("main", &newest, "newest"),
        (&tagged[..9], &tagged, "tagged"),
        (&tagged, &tagged, "tagged"),
    ] {
        let printed = repository.run("build", rev).log();
        assert!(rev == commit || printed.contains(commit), "{printed}");
        assert_eq!(
            (repository.0.word(), &repository.0.manifest()["plan"]["commit"]),
            (word.to_owned(), &commit.as_str().into())
        );
    }
    contains_all(&cli(&["inspect"]).arg(repository.0.library()).succeeds(), &[&tagged]);
    // The branch moves.
    repository.commit("not committed", "later");
    repository.run("build", "main").succeeds();
    assert_eq!(repository.0.word(), "later");
}

#[test]
fn a_vendored_commit_builds_offline_when_the_repository_and_the_cache_are_gone() {
    let repository = Repository::new();
    let commit = repository.commit("plain", "vendored");
    let key = repository.run("plan", "main").arg("--json").json()["key"].clone();
    contains_all(&repository.run("vendor", "main").succeeds(), &[&commit]);
    fs::remove_dir_all(&repository.0.source).unwrap();
    for rev in ["main", &commit] {
        let mut build = repository.run("build", rev);
        let built =
            build.args(["--offline", "--json"]).env("NCCL_SRC_CACHE", repository.0.path("empty")).json();
        assert_eq!((&built["key"], repository.0.word()), (&key, "vendored".to_owned()));
    }
}

#[test]
fn urls_and_names_stay_text_and_a_password_is_never_shown() {
    let (repository, secret) = (Repository::new(), "hunter2");
    repository.commit("plain", "first");
    let marker = repository.0.path("marker");
    let option = format!("--upload-pack=touch {}", marker.display());
    repository.run("plan", &option).fails_with(&["does not name one commit"]);
    repository.run("plan", "nowhere").fails_with(&["git cannot get nowhere"]);
    for url in [option, format!("ext::touch {}", marker.display())] {
        cli(&["plan", "--arch=90", &format!("--git={url}")])
            .fails_with(&["not the URL or path of a repository"]);
    }
    cli(&["plan", "--arch=90", "--rev=main"]).fails_with(&["no repository"]);
    assert!(!marker.exists());

    let url = format!("http://me:{secret}@127.0.0.1:9/nccl");
    let unreachable =
        cli(&["plan", "--arch=90", "--git", &url]).env("no_proxy", "127.0.0.1").fails_with(&["127.0.0.1"]);
    // The user's own configuration of git counts, here to reach the repository by that URL.
    let mut build = cli(&["build", "--arch=90", "--prefix=out", "--cache=cache", "--git", &url]);
    build.current_dir(repository.0.path("")).env("GIT_CONFIG_COUNT", "1").env("GIT_CONFIG_VALUE_0", &url);
    let printed =
        build.env("GIT_CONFIG_KEY_0", format!("url.{}.insteadOf", repository.0.source.display())).log();
    assert_eq!(repository.0.word(), "first");
    assert!(
        !(printed + &unreachable).contains(secret)
            && !["out", "cache/v1/builds", "cache/v1/revisions"]
                .iter()
                .any(|name| holds(&repository.0.path(name), secret))
    );
}

#[test]
fn a_name_that_the_repository_lacks_gets_the_nearest_one() {
    let repository = Repository::new();
    repository.commit("plain", "tagged");
    ["v2.30.7-1", "v2.30.4"].iter().for_each(|tag| _ = repository.git(&["tag", tag]));
    let printed = repository.run("plan", "v2.30.7").fails_with(&["did you mean `v2.30.7-1`?"]);
    assert!(!printed.contains("credentials"), "{printed}");
}

#[test]
fn a_mailed_patch_may_add_a_picture_and_quote_a_hunk() {
    let repository = Repository::new();
    let fork = &repository.0;
    repository.commit("plain", "before");
    write(&fork.source.join("src/picture.png"), b"\x89PNG\0picture-bytes\0");
    fork.append(
        "src/Makefile",
        "build : picture\npicture :\n\tmkdir -p $(LIBDIR); cp picture.png $(LIBDIR)\n",
    );
    repository.commit("before", "after");
    repository.git(&["commit", "--quiet", "--amend", "--message=Why\n\n  @@ -1,2 +1,2 @@\n  -quoted\n"]);
    repository.git(&["format-patch", "--quiet", "-1", "--output-directory=../mail"]);
    fork.run("plan").arg("--patches=mail").fails_with(&["already applied"]);
    repository.git(&["reset", "--quiet", "--hard", "HEAD~"]);
    fork.build().arg("--patches=mail").succeeds();
    assert_eq!(fork.word(), "after");
    assert_eq!(fs::read(fork.path("out/lib/picture.png")).unwrap(), b"\x89PNG\0picture-bytes\0");
}
