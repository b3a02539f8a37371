//! An ordinary checkout of the source with its picks, in which a person can resolve a conflict.

use super::work_tree::{PICK, WorkTree};
use super::{picks, repository::Repository};
use crate::model::{Revision, revision};
use crate::{context::Context, files, prelude::*};

/// Returns the error for the first conflict, at which the checkout has stopped as git does.
pub(crate) fn checkout(context: &Context, revision: &Revision, folder: &Path) -> Result<Option<Error>> {
    let is_empty = folder.read_dir().is_ok_and(|mut inside| inside.next().is_none());
    bail_if!(folder.symlink_metadata().is_ok() && !is_empty,
        Setting: "{} holds something already", folder.display(); fix: "name a new or empty folder");
    bail_if!(context.settings.source.offline && !revision.is_on_disk(),
        Setting: "a checkout needs the history of {revision}, but the build is offline";
        fix: "name a clone in NCCL_SRC_GIT");
    let fetched = Repository::new(context, revision)?;
    let picks::Applied { id, left, conflict, .. } = picks::apply(&fetched)?;
    let left = Vec::from_iter(left.iter().map(String::as_str));

    files::create_dir(folder)?;
    let repository = &fetched.at(&folder.join(".git"), &revision.url);
    let work = WorkTree { repository, folder: folder.into() };
    let refs = ["+refs/all/heads/*:refs/remotes/origin/*", "+refs/all/tags/*:refs/tags/*", &id];
    work.git("init --quiet --template=", &[])?;
    work.git("fetch --quiet --update-shallow", &[&[&*fetched.folder.to_text()], &refs[..], &left].concat())?;
    work.git("remote add origin", &[&revision::public(&revision.url)])?;
    work.git("checkout --quiet -B picks", &[&id])?;
    // The mark that -x adds tells a later build that this pick is there, however it was resolved.
    if !left.is_empty() && work.git(PICK, &[&["-x"], &left[..]].concat()).is_err() {
        work.settle_all(left[0])?;
    }
    Ok(conflict)
}
