//! The source of one commit, fetched by the user's own git and kept as an archive.

mod cause;
mod checkout;
mod picks;
mod pull_request;
mod records;
mod repository;
mod work_tree;

use std::fs;
use std::path::{Path, PathBuf};

pub(crate) use checkout::checkout;
pub(crate) use records::repository_of;
use repository::Repository;

use super::fetch;
use crate::error::{Error, ErrorKind, Result};
use crate::model::{Pick, Revision};
use crate::store::{Cache, archive};
use crate::{files, hash, model::revision::is_commit, settings::Context};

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
    fn write_record(&self, folder: &Path) -> Result<()> {
        records::write(folder, &self.revision, &self.id, &self.picks)
    }

    /// Returns the path of its archive.
    pub fn vendor(&self, folder: &Path) -> Result<PathBuf> {
        let path = folder.join(archive_name(&self.id));
        files::write_if_changed(&path, &self.archive).and_then(|()| self.write_record(folder)).map(|()| path)
    }
}

fn archive_name(commit: &str) -> String {
    format!("nccl-git-{commit}.tar.gz")
}

/// The cache names an archive by a checksum, and that of a commit's is not known beforehand.
fn name_in_cache(commit: &str) -> String {
    hash::sha256(format!("git {commit}").as_bytes())
}

fn kept(context: &Context, revision: &Revision, id: &str) -> Option<Commit> {
    let settings = &context.settings;
    let vendored = settings.source.vendor_dirs.iter().map(|folder| folder.join(archive_name(id)));
    let cached = settings.cache_dir.iter().map(|folder| Cache::at(folder).archive(&name_in_cache(id)));
    let is_whole = |bytes: &Vec<u8>| {
        archive::commit(bytes).as_deref() == Some(id)
            && archive::unpack(bytes, "", archive::SOURCE_LIMITS).is_ok()
    };
    let archive = vendored.chain(cached).filter_map(|path| fs::read(path).ok()).find(is_whole)?;
    Some(Commit { id: id.to_owned(), archive, picks: Vec::new(), revision: revision.clone() })
}

fn recorded_in(context: &Context, folder: Option<PathBuf>, revision: &Revision) -> Option<Commit> {
    let (id, picks) = records::read(&folder?, revision)?;
    Some(Commit { picks, ..kept(context, revision, &id)? })
}

fn fetched(context: &Context, revision: &Revision) -> Result<Commit> {
    context.events.phase("Fetching", revision.to_string());
    let repository = Repository::new(context, revision)?;
    let (id, picks) = match revision.picks.is_empty() {
        true => (repository.fetch_one(&revision.name, false)?, Vec::new()),
        false => {
            let applied = picks::apply(&repository)?;
            applied.conflict.map_or(Ok((applied.id, applied.picks)), Err)?
        }
    };
    Ok(Commit { archive: repository.archive(&id)?, id, picks, revision: revision.clone() })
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
    let (settings, events, name) = (&context.settings, &context.events, revision.name.to_lowercase());
    let records = records::in_cache(settings);
    let earlier = || {
        settings
            .source
            .vendor_dirs
            .iter()
            .find_map(|folder| recorded_in(context, Some(folder.clone()), revision))
    };
    let is_fixed = is_commit(&name) && revision.picks.iter().all(|pick| pick.split("..").all(is_commit));
    let known = || match revision.picks.is_empty() {
        true => kept(context, revision, &name),
        false => earlier().or_else(|| recorded_in(context, records.clone(), revision)),
    };
    if let Some(commit) = is_fixed.then(known).flatten() {
        return Ok(commit);
    }
    let vendored = earlier();
    let (commit, origin) = match (settings.source.offline, vendored) {
        (true, Some(commit)) => (commit, ", as the vendor folder has it"),
        (true, None) if !revision.is_on_disk() => {
            let unavailable = || {
                Error::new(
                    format!("{revision} is needed, but the build is offline and has no copy"),
                    "run `cargo nccl vendor` with the same source where there is a network",
                )
            };
            (recorded_in(context, records, revision).ok_or_else(unavailable)?, ", as it was last fetched")
        }
        (offline, vendored) => match fetched(context, revision) {
            Ok(commit) => {
                fetch::keep_in_cache(context, &commit.archive, &name_in_cache(&commit.id));
                _ = records.map(|folder| commit.write_record(&folder));
                (commit, "")
            }
            // The repository has answered, and the picks do not fit.
            Err(error) if error.kind() == ErrorKind::Source => return Err(error),
            Err(error) => {
                let earlier =
                    vendored.or_else(|| recorded_in(context, records.filter(|_| offline), revision));
                let commit = earlier.ok_or(error.clone())?;
                events.warn(format!("using the copy of commit {}, since {}", commit.id, error.problem()));
                (commit, ", as it was last fetched")
            }
        },
    };
    match &commit.picks[..] {
        [] if !revision.picks.is_empty() => {}
        [] => events.phase("Resolved", format!("{} to commit {}{origin}", revision.name, commit.id)),
        picks => picks
            .iter()
            .for_each(|pick| events.phase("Picked", format!("{} {}{origin}", pick.id, pick.subject))),
    }
    Ok(commit)
}
