//! The source of one commit, fetched by the user's own git and kept as an archive.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use super::fetch;
use crate::{
    error::{Error, ErrorKind, IoResultExt, Result},
    files, hash,
    model::{
        kernels::nearest,
        revision::{Revision, is_commit},
    },
    settings::Context,
    store::{
        archive,
        cache::{Cache, private_temporary_dir},
    },
};

/// A repository's own attributes could leave files out of the archive, or rewrite them.
const AS_COMMITTED: &str = "* -export-ignore -export-subst -filter -ident -text -working-tree-encoding\n";

pub(crate) struct Commit {
    pub id: String,
    /// A gzipped tar, which names the commit in its header.
    pub archive: Vec<u8>,
}

pub(crate) fn archive_name(commit: &str) -> String {
    format!("nccl-git-{commit}.tar.gz")
}

/// The file that says which commit a name stood for.
pub(crate) fn record_name(revision: &Revision) -> String {
    format!("nccl-git-{:.12}.commit", hash::sha256(revision.to_string().as_bytes()))
}

/// The cache names an archive by a checksum, and that of a commit's is not known beforehand.
fn name_in_cache(commit: &str) -> String {
    hash::sha256(format!("git {commit}").as_bytes())
}

fn kept(context: &Context, id: &str) -> Option<Commit> {
    let settings = &context.settings;
    let vendored = settings.source.vendor_dir.iter().map(|folder| folder.join(archive_name(id)));
    let cached = settings.cache_dir.iter().map(|folder| Cache::at(folder).archive(&name_in_cache(id)));
    let is_whole = |bytes: &Vec<u8>| {
        archive::commit(bytes).as_deref() == Some(id)
            && archive::unpack(bytes, "", archive::SOURCE_LIMITS).is_ok()
    };
    let archive = vendored.chain(cached).filter_map(|path| fs::read(path).ok()).find(is_whole)?;
    Some(Commit { id: id.to_owned(), archive })
}

fn recorded_in(context: &Context, folder: Option<PathBuf>, revision: &Revision) -> Option<Commit> {
    let text = fs::read_to_string(folder?.join(record_name(revision))).ok()?;
    kept(context, Some(text.trim()).filter(|id| is_commit(id))?)
}

fn git(context: &Context, repository: &Path, revision: &Revision, arguments: &[&str]) -> Result<Vec<u8>> {
    let mut git = Command::new("git");
    git.env_clear().envs(&context.settings.source.network_environment).stdin(Stdio::null());
    let output = git.arg("--git-dir").arg(repository).args(arguments).output().map_err(|error| {
        Error::new(format!("NCCL_SRC_GIT needs git, which cannot be run: {error}"), "install git")
            .of_kind(ErrorKind::Tool)
    })?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    let said = revision.without_secrets(&String::from_utf8_lossy(&output.stderr));
    let cause = format!("git cannot get {revision}: {}", said.trim().replace('\n', "\n  "));
    Err(Error::new(cause, "check the URL, the name and your credentials with `git ls-remote URL`"))
}

/// The error for a repository that answers, and lists no such name.
fn unknown_name(revision: &Revision, listed: &[u8]) -> Option<Error> {
    let (listed, wanted) = (String::from_utf8_lossy(listed), revision.name.as_str());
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
    Some(Error::new(cause, "correct NCCL_SRC_REV (or --rev); `git ls-remote URL` lists the names"))
}

fn fetch_into(context: &Context, repository: &Path, revision: &Revision) -> Result<Commit> {
    let git = |arguments: &[&str]| git(context, repository, revision, arguments);
    let Revision { url, name } = revision;
    git(&["init", "--quiet", "--bare", "--template="])?;
    files::write_atomically(&repository.join("info/attributes"), AS_COMMITTED.as_bytes(), false)?;
    let fetch = ["fetch", "--quiet", "--no-tags", "--no-recurse-submodules"];
    let commit_of = |name: &str| git(&["rev-parse", "--verify", "--quiet", &format!("{name}^{{commit}}")]);
    let id = match git(&[&fetch[..], &["--depth=1", "--", url, name]].concat()) {
        Ok(_) => commit_of("FETCH_HEAD")?,
        // No server takes a shortened commit, and some take none but the tip of a branch.
        Err(error) if name.len() >= 4 && name.bytes().all(|byte| byte.is_ascii_hexdigit()) => {
            git(&[
                &fetch[..],
                &["--", url, "+refs/heads/*:refs/all/heads/*", "+refs/tags/*:refs/all/tags/*"],
            ]
            .concat())?;
            commit_of(name).map_err(|_| error)?
        }
        Err(error) => {
            let listed = git(&["ls-remote", "--refs", "--", url]).ok();
            return Err(listed.and_then(|listed| unknown_name(revision, &listed)).unwrap_or(error));
        }
    };
    let id = String::from_utf8_lossy(&id).trim().to_owned();
    let tar = git(&["-c", "tar.umask=022", "archive", "--format=tar", "--prefix=nccl/", &id])?;
    Ok(Commit { archive: archive::gzip(&tar).cannot("pack", repository)?, id })
}

fn fetched(context: &Context, revision: &Revision) -> Result<Commit> {
    context.report.phase("Fetching", revision.to_string());
    let name = format!("git-{}-{:?}", std::process::id(), std::thread::current().id());
    let repository = private_temporary_dir(context)?.join(name);
    files::remove(&repository)?;
    let commit = fetch_into(context, &repository, revision);
    files::remove(&repository).and(commit)
}

/// A name is asked for anew each time. Only where that cannot be done does an earlier answer count.
pub(crate) fn resolve(context: &Context, revision: &Revision) -> Result<Commit> {
    let (settings, report, name) = (&context.settings, &context.report, revision.name.to_lowercase());
    if let Some(commit) = is_commit(&name).then(|| kept(context, &name)).flatten() {
        return Ok(commit);
    }
    let records = settings.cache_dir.as_deref().map(|folder| Cache::at(folder).revisions());
    let vendored = recorded_in(context, settings.source.vendor_dir.clone(), revision);
    let (commit, origin) = match (settings.source.offline, vendored) {
        (true, Some(commit)) => (commit, ", as the vendor folder has it"),
        (true, None) if !revision.is_on_disk() => {
            let unavailable = || {
                Error::new(
                    format!("{revision} is needed, but the build is offline and has no copy"),
                    "run `cargo nccl vendor` with the same --git and --rev where there is a network",
                )
            };
            (recorded_in(context, records, revision).ok_or_else(unavailable)?, ", as it was last fetched")
        }
        (offline, vendored) => match fetched(context, revision) {
            Ok(commit) => {
                fetch::keep_in_cache(context, &commit.archive, &name_in_cache(&commit.id));
                _ = records.map(|folder| {
                    files::write_if_changed(&folder.join(record_name(revision)), commit.id.as_bytes())
                });
                (commit, "")
            }
            Err(error) => {
                let earlier =
                    vendored.or_else(|| recorded_in(context, records.filter(|_| offline), revision));
                let commit = earlier.ok_or(error.clone())?;
                report.warn(format!("using the copy of commit {}, since {}", commit.id, error.problem()));
                (commit, ", as it was last fetched")
            }
        },
    };
    report.phase("Resolved", format!("{} to commit {}{origin}", revision.name, commit.id));
    Ok(commit)
}
