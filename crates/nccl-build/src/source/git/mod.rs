//! The source of one commit, fetched by the user's own git and kept as an archive.

mod cause;
mod checkout;
mod picks;
mod pull_request;
mod records;
mod repository;
mod work_tree;

use std::fs;

pub(crate) use checkout::checkout;
pub(crate) use records::repository_of;
use repository::Repository;

use super::fetch;
use crate::model::{Pick, Revision};
use crate::store::{Cache, archive};
use crate::{context::Context, files, hash, model::revision::is_commit, prelude::*};

pub(crate) struct Commit {
    pub id: String,
    /// A gzipped tar, which names the commit in its header.
    pub archive: Vec<u8>,
    /// Those that it was made of.
    pub picks: Vec<Pick>,
    /// What it was asked for by.
    revision: Revision,
}

impl Commit {
    /// Returns the path of its archive.
    pub fn vendor(&self, folder: &Path) -> Result<PathBuf> {
        let path = folder.join(archive_name(&self.id));
        files::write_if_changed(&path, &self.archive)?;
        records::write(folder, &self.revision, &self.id, &self.picks).map(|()| path)
    }
}

fn archive_name(commit: &str) -> String {
    format!("nccl-git-{commit}.tar.gz")
}

/// The cache names an archive by a checksum, and that of a commit's is not known beforehand.
fn name_in_cache(commit: &str) -> String {
    hash::sha256(format!("git {commit}"))
}

fn kept(Context { settings, .. }: &Context, revision: &Revision, id: &str) -> Option<Commit> {
    let vendored = settings.source.vendor_dirs.iter().map(|folder| folder.join(archive_name(id)));
    let cached = Cache::of(settings).map(|cache| cache.archive(&name_in_cache(id)));
    let found = vendored.chain(cached).filter_map(|path| fs::read(path).ok());
    let mut named = found.filter(|bytes| archive::commit(bytes).as_deref() == Some(id));
    let archive = named.find(|bytes| archive::unpack(bytes, "", archive::SOURCE_LIMITS).is_ok())?;
    Some(Commit { id: id.to_owned(), archive, picks: Vec::new(), revision: revision.clone() })
}

fn fetched(context: &Context, revision: &Revision) -> Result<Commit> {
    let repository = Repository::new(context, revision)?;
    let (id, picks) = match (!revision.picks.is_empty()).then(|| picks::apply(&repository)).transpose()? {
        Some(applied) => applied.conflict.map_or(Ok((applied.id, applied.picks)), Err)?,
        None => (repository.fetch_one(&revision.name, false)?, Vec::new()),
    };
    let archive = repository.archive(&id)?;
    fetch::keep_in_cache(context, &archive, &name_in_cache(&id));
    _ = records::in_cache(&context.settings).map(|folder| records::write(&folder, revision, &id, &picks));
    Ok(Commit { archive, id, picks, revision: revision.clone() })
}

/// The commit that `revision` names. If it has picks, the commit that they make of it comes second.
pub(crate) fn resolve(context: &Context, revision: &Revision) -> Result<Vec<Commit>> {
    let named = resolve_one(context, &revision.at(&revision.name))?;
    records::note_repositories(&context.settings, &named.id, revision);
    let on_top = Revision { name: named.id.clone(), ..revision.clone() };
    let picked = (!revision.picks.is_empty()).then(|| resolve_one(context, &on_top)).transpose()?;
    Ok([named].into_iter().chain(picked).collect())
}

/// A name is asked for anew each time. Only where that cannot be done does an earlier answer count.
fn resolve_one(context: &Context, revision: &Revision) -> Result<Commit> {
    let (source, name) = (&context.settings.source, revision.name.to_lowercase());
    let recorded_in = |folder: &PathBuf| {
        let (id, picks) = records::read(folder, revision)?;
        Some(Commit { picks, ..kept(context, revision, &id)? })
    };
    let vendored = || source.vendor_dirs.iter().find_map(recorded_in);
    let cached = || records::in_cache(&context.settings).iter().find_map(recorded_in);
    let is_fixed = is_commit(&name) && revision.picks.iter().all(|pick| pick.split("..").all(is_commit));
    let known = || {
        if revision.picks.is_empty() { kept(context, revision, &name) } else { vendored().or_else(cached) }
    };
    if let Some(commit) = is_fixed.then(known).flatten() {
        return Ok(commit);
    }
    let (commit, origin) = match source.offline.then(vendored) {
        Some(Some(commit)) => (commit, ", as the vendor folder has it"),
        Some(None) if !revision.is_on_disk() => match cached() {
            Some(commit) => (commit, ", as it was last fetched"),
            None => {
                bail!("{revision} is needed, but the build is offline and has no copy";
                    fix: "run `cargo nccl vendor` with the same source where there is a network")
            }
        },
        _ => match fetched(context, revision) {
            // With an error of this kind, the repository has answered, and the picks do not fit.
            Err(error) if error.kind() != ErrorKind::Source => {
                let commit = if source.offline { cached() } else { vendored() }.ok_or(error.clone())?;
                context.warn(format!("using the copy of commit {}, since {}", commit.id, error.problem()));
                (commit, ", as it was last fetched")
            }
            commit => (commit?, ""),
        },
    };
    if revision.picks.is_empty() {
        context.phase("Resolved", format!("{} to commit {}{origin}", revision.name, commit.id));
    }
    for Pick { id, subject, .. } in &commit.picks {
        context.phase("Picked", format!("{id} {subject}{origin}"));
    }
    Ok(commit)
}
