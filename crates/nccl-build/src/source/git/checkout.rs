//! An ordinary checkout of the source with its picks, in which a person can resolve a conflict.

use std::path::Path;

use super::work_tree::{PICK, WorkTree};
use super::{picks, repository::Repository};
use crate::error::{Error, ErrorKind, Result};
use crate::{files, model::Revision, settings::Context};

const BRANCH: &str = "picks";

/// Returns the error for the first conflict, at which the checkout has stopped as git does.
pub(crate) fn checkout(context: &Context, revision: &Revision, folder: &Path) -> Result<Option<Error>> {
    if folder.symlink_metadata().is_ok() && !folder.read_dir().is_ok_and(|mut inside| inside.next().is_none())
    {
        let cause = format!("{} holds something already", folder.display());
        return Err(Error::new(cause, "name a new or empty folder").of_kind(ErrorKind::Setting));
    } else if context.settings.source.offline && !revision.is_on_disk() {
        let cause = format!("a checkout needs the history of {revision}, but the build is offline");
        return Err(Error::new(cause, "name a clone in NCCL_SRC_GIT").of_kind(ErrorKind::Setting));
    }
    context.events.phase("Fetching", revision.to_string());
    let fetched = Repository::new(context, revision)?;
    let picks::Applied { id, left, conflict, .. } = picks::apply(&fetched)?;
    let left = Vec::from_iter(left.iter().map(String::as_str));

    files::create_dir(folder)?;
    let clone = fetched.at(folder.join(".git"), revision.url.clone());
    let work = WorkTree { repository: &clone, folder: folder.into() };
    let from = fetched.folder.to_string_lossy();
    let refs = ["+refs/all/heads/*:refs/remotes/origin/*", "+refs/all/tags/*:refs/tags/*", &id];
    work.git(&["init", "--quiet", "--template="])?;
    work.git(&[&["fetch", "--quiet", "--update-shallow", &from], &refs[..], &left].concat())?;
    work.git(&["remote", "add", "origin", &revision.public_url()])?;
    work.git(&["checkout", "--quiet", "-B", BRANCH, &id])?;
    // The mark that -x adds tells a later build that this pick is there, however it was resolved.
    if !left.is_empty() && work.git(&[&PICK[..], &["-x"], &left].concat()).is_err() {
        work.settle_all(left[0])?;
    }
    Ok(conflict)
}
