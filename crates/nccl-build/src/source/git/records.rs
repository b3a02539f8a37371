//! The files that say which commit a name stood for, and which repositories a commit came from.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::model::{Pick, Release, Revision, revision};
use crate::{error::Result, files, hash, settings::Settings, store::Cache};

/// An older reader passes over a line with no space.
const BY_TOKENS: &str = "by-tokens";

fn path(folder: &Path, name: &str) -> PathBuf {
    folder.join(format!("nccl-git-{:.12}.commit", hash::sha256(name.as_bytes())))
}

/// Ids mean the same in any repository, so this name has none.
fn by_ids(base: &str, picks: &[String]) -> String {
    format!("{base} + {}", picks.join(" + "))
}

pub(super) fn in_cache(settings: &Settings) -> Option<PathBuf> {
    settings.cache_dir.as_deref().map(|folder| Cache::at(folder).revisions())
}

/// Writes the id, and then lines for each pick.
pub(super) fn write(folder: &Path, revision: &Revision, id: &str, picks: &[Pick]) -> Result<()> {
    let lines = |pick: &Pick| {
        let more = pick.by_tokens.then_some(BY_TOKENS).into_iter().chain(pick.range.as_deref());
        format!("{} {}\n{}", pick.id, pick.subject, String::from_iter(more.map(|line| format!("{line}\n"))))
    };
    let text = format!("{id}\n{}", String::from_iter(picks.iter().map(lines)));
    let names = [revision.to_string()]
        .into_iter()
        .chain((!picks.is_empty()).then(|| by_ids(&revision.name, &Pick::as_names(picks))));
    names.into_iter().try_for_each(|name| files::write_if_changed(&path(folder, &name), text.as_bytes()))
}

pub(super) fn read(folder: &Path, revision: &Revision) -> Option<(String, Vec<Pick>)> {
    let names = [revision.to_string(), by_ids(&revision.name, &revision.picks)];
    let text = names.iter().find_map(|name| fs::read_to_string(path(folder, name)).ok())?;
    let (mut lines, mut picks) = (text.lines(), Vec::<Pick>::new());
    let id = lines.next().map(str::trim).filter(|id| revision::is_commit(id))?;
    for line in lines {
        match (line.split_once(' '), picks.last_mut()) {
            (Some((id, subject)), _) => {
                picks.push(Pick { id: id.into(), subject: subject.into(), ..Pick::default() })
            }
            (None, Some(pick)) if line == BY_TOKENS => pick.by_tokens = true,
            (None, Some(pick)) if line.contains("..") => pick.range = Some(line.into()),
            (None, _) => {}
        }
    }
    Some((id.into(), picks))
}

/// Where a commit last came from, and then where the picks on it did. Only the cache knows, since the address of
/// a repository may be private, and a manifest is passed on.
pub(super) fn repositories_of(settings: &Settings, commit: &str) -> Vec<String> {
    let text = in_cache(settings)
        .and_then(|folder| fs::read_to_string(path(&folder, &format!("from {commit}"))).ok());
    text.iter().flat_map(|text| text.lines()).map(str::to_owned).collect()
}

/// Upstream's, unless the cache knows better.
pub(crate) fn repository_of(settings: &Settings, commit: &str) -> String {
    repositories_of(settings, commit).into_iter().next().unwrap_or_else(Release::repository)
}

pub(super) fn note_repositories(settings: &Settings, commit: &str, revision: &Revision) {
    let pages = revision.picks.iter().filter_map(|pick| revision::on_a_page(pick));
    let pages = pages.map(|(url, _)| Revision { url: url.into(), ..revision.clone() }.public_url());
    let mut urls = vec![revision.public_url()];
    for url in pages.chain(repositories_of(settings, commit)) {
        urls.extend((!urls.contains(&url)).then_some(url));
    }
    _ = in_cache(settings).map(|folder| {
        files::write_if_changed(&path(&folder, &format!("from {commit}")), urls.join("\n").as_bytes())
    });
}
