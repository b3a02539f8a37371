//! A repository of our own, which the user's git fetches into.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use crate::error::{Error, ErrorKind, IoResultExt, Result};
use crate::model::{Revision, kernels::nearest};
use crate::store::{archive, cache::private_temporary_dir};
use crate::{files, settings::Context};

/// A repository's own attributes could leave files out of the archive, or rewrite them.
const AS_COMMITTED: &str = "* -export-ignore -export-subst -filter -ident -text -working-tree-encoding\n";

pub(super) struct Repository<'a> {
    pub context: &'a Context,
    pub revision: Revision,
    pub folder: PathBuf,
    /// Then it is removed when it is dropped.
    is_temporary: bool,
}

impl Drop for Repository<'_> {
    fn drop(&mut self) {
        _ = self.is_temporary.then(|| files::remove(&self.folder));
    }
}

/// The error for a repository that answers, and lists no such name.
fn unknown_name(revision: &Revision, listed: &str) -> Option<Error> {
    let wanted = revision.name.as_str();
    let names: Vec<_> =
        listed.lines().filter_map(|line| line.split_once('\t')).map(|(_, name)| name).collect();
    if wanted == "HEAD" || names.iter().any(|name| name.ends_with(&format!("/{wanted}")) || *name == wanted) {
        return None;
    }
    let short =
        names.iter().map(|name| name.trim_start_matches("refs/tags/").trim_start_matches("refs/heads/"));
    let longer = short.clone().filter(|name| name.contains(wanted)).min_by_key(|name| name.len());
    let meant = longer.or_else(|| nearest(wanted, short))?;
    let cause =
        format!("git cannot get {revision}: the repository has no `{wanted}`; did you mean `{meant}`?");
    Some(Error::new(cause, "correct NCCL_SRC_REV or the pick; `git ls-remote URL` lists the names"))
}

impl<'a> Repository<'a> {
    pub fn new(context: &'a Context, revision: &Revision) -> Result<Self> {
        let name = format!("git-{}-{:?}", std::process::id(), std::thread::current().id());
        let repository = Self {
            context,
            revision: revision.clone(),
            folder: private_temporary_dir(context)?.join(name),
            is_temporary: true,
        };
        files::remove(&repository.folder)?;
        repository.git(&["init", "--quiet", "--bare", "--template="])?;
        files::write_atomically(&repository.folder.join("info/attributes"), AS_COMMITTED.as_bytes(), false)?;
        Ok(repository)
    }

    /// The repository in `folder`, which fetches from `url`.
    pub fn at(&self, folder: PathBuf, url: String) -> Self {
        Self {
            context: self.context,
            revision: Revision { url, ..self.revision.clone() },
            folder,
            is_temporary: false,
        }
    }

    pub fn command(&self) -> Command {
        let mut git = Command::new("git");
        git.env_clear().envs(&self.context.settings.source.network_environment).stdin(Stdio::null());
        git.arg("--git-dir").arg(&self.folder);
        git
    }

    pub fn run(&self, git: &mut Command) -> Result<Vec<u8>> {
        let output = git.output().map_err(|error| {
            Error::new(format!("NCCL_SRC_GIT needs git, which cannot be run: {error}"), "install git")
                .of_kind(ErrorKind::Tool)
        })?;
        if output.status.success() {
            return Ok(output.stdout);
        }
        let printed = self.revision.without_secrets(&String::from_utf8_lossy(&output.stderr));
        let cause = format!("git cannot get {}: {}", self.revision, printed.trim().replace('\n', "\n  "));
        Err(Error::new(cause, "check the URL, the name and your credentials with `git ls-remote URL`"))
    }

    pub fn git(&self, arguments: &[&str]) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.run(self.command().args(arguments))?).trim().to_owned())
    }

    fn fetch(&self, option: &str, names: &[&str]) -> Result<String> {
        let fetch = [
            "fetch",
            "--quiet",
            "--no-tags",
            "--no-recurse-submodules",
            "--prune",
            option,
            "--",
            &self.revision.url,
        ];
        self.git(&[&fetch, names].concat())
    }

    pub fn id_of(&self, name: &str) -> Result<String> {
        self.git(&["rev-parse", "--verify", "--quiet", &format!("{name}^{{commit}}")])
    }

    /// Gets every branch and tag, with their history.
    pub fn fetch_all(&self) -> Result<()> {
        self.fetch("--update-shallow", &["+refs/heads/*:refs/all/heads/*", "+refs/tags/*:refs/all/tags/*"])
            .map(drop)
    }

    /// Gets one commit, and returns its id.
    pub fn fetch_one(&self, name: &str, with_history: bool) -> Result<String> {
        match self.fetch(if with_history { "--update-shallow" } else { "--depth=1" }, &[name]) {
            Ok(_) => self.id_of("FETCH_HEAD"),
            // No server takes a shortened commit, and some take none but the tip of a branch.
            Err(error) if name.len() >= 4 && name.bytes().all(|byte| byte.is_ascii_hexdigit()) => {
                self.fetch_all()?;
                let of_pull_requests = |_| {
                    self.fetch("--update-shallow", &["+refs/pull/*:refs/pull/*"])
                        .and_then(|_| self.id_of(name))
                };
                self.id_of(name).or_else(of_pull_requests).map_err(|_| error)
            }
            Err(error) => {
                let listed = self.git(&["ls-remote", "--refs", "--", &self.revision.url]).ok();
                Err(listed.and_then(|listed| unknown_name(&self.revision.at(name), &listed)).unwrap_or(error))
            }
        }
    }

    /// A gzipped tar, which names the commit in its header.
    pub fn archive(&self, id: &str) -> Result<Vec<u8>> {
        let arguments = ["-c", "tar.umask=022", "archive", "--format=tar", "--prefix=nccl/", id];
        archive::gzip(&self.run(self.command().args(arguments))?).cannot("pack", &self.folder)
    }
}
