//! The files that say which commit a name stood for, and which repositories a commit came from.

use std::fs;

use crate::model::{Pick, Release, Revision, revision};
use crate::{files, hash, prelude::*, settings::Settings, store::Cache};

/// An older reader passes over a line with no space.
const BY_TOKENS: &str = "by-tokens";

fn path(folder: &Path, name: &str) -> PathBuf {
    folder.join(format!("nccl-git-{:.12}.commit", hash::sha256(name)))
}

/// Ids mean the same in any repository, so this name has none.
fn by_ids(base: &str, picks: &[String]) -> String {
    format!("{base} + {}", picks.join(" + "))
}

pub(super) fn in_cache(settings: &Settings) -> Option<PathBuf> {
    Cache::of(settings).map(|cache| cache.revisions())
}

/// Writes the id, and then lines for each pick.
pub(super) fn write(folder: &Path, revision: &Revision, id: &str, picks: &[Pick]) -> Result<()> {
    let lines = |pick: &Pick| {
        [
            Some(format!("{} {}", pick.id, pick.subject)),
            pick.by_tokens.then(|| BY_TOKENS.into()),
            pick.range.clone(),
        ]
    };
    let text = join([id.to_owned()].into_iter().chain(picks.iter().flat_map(lines).flatten()), "\n") + "\n";
    let by_ids = (!picks.is_empty()).then(|| by_ids(&revision.name, &Pick::as_names(picks)));
    let mut names = [revision.to_string()].into_iter().chain(by_ids);
    names.try_for_each(|name| files::write_if_changed(&path(folder, &name), &text))
}

pub(super) fn read(folder: &Path, revision: &Revision) -> Option<(String, Vec<Pick>)> {
    let names = [revision.to_string(), by_ids(&revision.name, &revision.picks)];
    let text = names.iter().find_map(|name| fs::read_to_string(path(folder, name)).ok())?;
    let (mut lines, mut picks) = (text.lines(), Vec::<Pick>::new());
    let id = lines.next().map(str::trim).filter(|id| revision::is_commit(id))?;
    for line in lines {
        match (line.split_once(' ').map(|(id, subject)| (id.into(), subject.into())), picks.last_mut()) {
            (Some((id, subject)), _) => picks.push(Pick { id, subject, ..Pick::default() }),
            (None, Some(pick)) if line == BY_TOKENS => pick.by_tokens = true,
            (None, Some(pick)) if line.contains("..") => pick.range = Some(line.into()),
            (None, _) => {}
        }
    }
    Some((id.into(), picks))
}

/// Where a commit last came from, and then where the picks on it did. Only the cache knows, since the address of
/// a repository may be private, and a manifest is passed on.
fn list_of_repositories(settings: &Settings, commit: &str) -> Option<PathBuf> {
    Some(path(&in_cache(settings)?, &format!("from {commit}")))
}

pub(super) fn repositories_of(settings: &Settings, commit: &str) -> Vec<String> {
    let text = list_of_repositories(settings, commit).and_then(|path| fs::read_to_string(path).ok());
    text.iter().flat_map(|text| text.lines()).map(str::to_owned).collect()
}

/// Upstream's, unless the cache knows better.
pub(crate) fn repository_of(settings: &Settings, commit: &str) -> String {
    repositories_of(settings, commit).into_iter().next().unwrap_or_else(Release::repository)
}

pub(super) fn note_repositories(settings: &Settings, commit: &str, revision: &Revision) {
    let pages = revision.picks.iter().filter_map(|pick| Some(revision::on_a_page(pick)?.0));
    let urls = [&*revision.url].into_iter().chain(pages).map(revision::public);
    let text = unique(urls.chain(repositories_of(settings, commit))).join("\n");
    _ = list_of_repositories(settings, commit).map(|path| files::write_if_changed(&path, text));
}
