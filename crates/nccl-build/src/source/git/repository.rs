//! A repository of our own, which the user's git fetches into.

use std::process::{Command, Stdio};

use crate::store::cache::private_temporary_dir;
use crate::{context::Context, files, model::Revision, model::kernels::nearest, prelude::*, store::archive};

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
fn unknown_name(revision @ Revision { name: wanted, .. }: &Revision, listed: &str) -> Option<Error> {
    let names = listed.lines().map(|line| line.after_last('\t'));
    if wanted == "HEAD" || names.clone().any(|name| name.ends_with(&format!("/{wanted}")) || name == wanted) {
        return None;
    }
    let short = names.map(|name| name.trim_start_matches("refs/tags/").trim_start_matches("refs/heads/"));
    let longer = short.clone().filter(|name| name.contains(wanted)).min_by_key(|name| name.len());
    let meant = longer.or_else(|| nearest(wanted, short))?;
    Some(error!("git cannot get {revision}: the repository has no `{wanted}`; did you mean `{meant}`?";
        fix: "correct NCCL_SRC_REV or the pick; `git ls-remote URL` lists the names"))
}

impl<'a> Repository<'a> {
    pub fn new(context: &'a Context, revision: &Revision) -> Result<Self> {
        context.phase("Fetching", revision.to_string());
        let name = format!("git-{}-{:?}", std::process::id(), std::thread::current().id());
        let folder = private_temporary_dir(context)?.join(name);
        let repository = Self { context, revision: revision.clone(), folder, is_temporary: true };
        files::remove(&repository.folder)?;
        repository.git("init --quiet --bare --template=", &[])?;
        files::write(&repository.folder.join("info/attributes"), AS_COMMITTED).map(|()| repository)
    }

    /// The repository in `folder`, which fetches from `url`.
    pub fn at(&self, folder: &Path, url: &str) -> Self {
        let revision = Revision { url: url.into(), ..self.revision.clone() };
        Self { context: self.context, revision, folder: folder.into(), is_temporary: false }
    }

    pub fn command(&self) -> Command {
        let mut git = Command::new("git");
        git.env_clear().envs(&self.context.settings.source.network_environment).stdin(Stdio::null());
        git.arg("--git-dir").arg(&self.folder);
        git
    }

    /// `words` are ours, with spaces between. Each of `values` stays one argument, whatever it holds.
    pub fn run(&self, mut git: Command, words: &'static str, values: &[&str]) -> Result<Vec<u8>> {
        let missing =
            |why| error!(Tool: "NCCL_SRC_GIT needs git, which cannot be run: {why}"; fix: "install git");
        let output = git.args(words.split(' ')).args(values).output().map_err(missing)?;
        let printed = self.revision.without_secrets(&output.stderr.to_text()).trim().replace('\n', "\n  ");
        bail_if!(!output.status.success(), "git cannot get {}: {printed}", self.revision;
            fix: "check the URL, the name and your credentials with `git ls-remote URL`");
        Ok(output.stdout)
    }

    pub fn git(&self, words: &'static str, values: &[&str]) -> Result<String> {
        Ok(self.run(self.command(), words, values)?.to_text().trim().to_owned())
    }

    fn fetch(&self, option: &str, names: &[&str]) -> Result<()> {
        let values = [&[option, "--", &self.revision.url], names].concat();
        self.git("fetch --quiet --no-tags --no-recurse-submodules --prune", &values).map(drop)
    }

    pub fn id_of(&self, name: &str) -> Result<String> {
        self.git("rev-parse --verify --quiet", &[&format!("{name}^{{commit}}")])
    }

    /// Gets every branch and tag, with their history.
    pub fn fetch_all(&self) -> Result<()> {
        self.fetch("--update-shallow", &["+refs/heads/*:refs/all/heads/*", "+refs/tags/*:refs/all/tags/*"])
    }

    /// Gets one commit, and returns its id.
    pub fn fetch_one(&self, name: &str, with_history: bool) -> Result<String> {
        let fetched = self.fetch(if with_history { "--update-shallow" } else { "--depth=1" }, &[name]);
        let Err(error) = fetched else { return self.id_of("FETCH_HEAD") };
        if name.len() < 4 || !name.is_hex() {
            let listed = self.git("ls-remote --refs --", &[&self.revision.url]).unwrap_or_default();
            return Err(unknown_name(&self.revision.at(name), &listed).unwrap_or(error));
        }
        // No server takes a shortened commit, and some take none but the tip of a branch.
        self.fetch_all()?;
        let of_requests =
            |_| self.fetch("--update-shallow", &["+refs/pull/*:refs/pull/*"]).and(self.id_of(name));
        self.id_of(name).or_else(of_requests).map_err(|_| error)
    }

    /// A gzipped tar, which names the commit in its header.
    pub fn archive(&self, id: &str) -> Result<Vec<u8>> {
        let tar = self.run(self.command(), "-c tar.umask=022 archive --format=tar --prefix=nccl/", &[id])?;
        archive::gzip(&tar).cannot("pack", &self.folder)
    }
}
