//! Hands the source to the user, for an offline build or for work by hand.

use std::path::{Path, PathBuf};

use crate::compile::donor::{self, Donor};
use crate::error::{Error, IoResultExt, Result};
use crate::settings::{Context, Origin};
use crate::source::{Source, fetch, git, kept};
use crate::{files, model::Release};

pub(crate) fn vendor(context: &Context, folders: &[&Path]) -> Result<(PathBuf, String)> {
    context.check(|subject| subject == "source")?;
    let source = Source::identify(context)?;
    let no_archive = || Error::new("a source folder (NCCL_SRC_DIR) has no archive to vendor", "unset it");
    let bytes = source.archive.as_ref().ok_or_else(no_archive)?.bytes(context)?;
    // The build compares its source with the donor's.
    let earlier =
        Donor::requested(context)?.and_then(|donor| donor::earlier_revision(context, &donor.recipe()));
    let earlier = earlier.and_then(|revision| git::resolve(context, &revision).ok()).unwrap_or_default();
    let mut path = PathBuf::new();
    for folder in folders {
        for commit in earlier.iter().chain(source.commits()) {
            path = commit.vendor(folder)?;
        }
        if source.commits().is_empty() {
            path = folder.join(source.archive_name(context));
            files::write_if_changed(&path, &bytes)?;
            fetch::keep_in_cache(context, &bytes, &source.sha256);
        }
        kept::keep(
            &Vec::from_iter(source.user_patches.iter().filter(|patch| patch.is_carried).cloned()),
            folder,
        )?;
    }
    Ok((path, source.sha256))
}

pub(crate) fn checkout(context: &Context, folder: &Path) -> Result<Option<Error>> {
    context.check(|subject| subject == "source")?;
    let (settings, source) = (&context.settings, &context.settings.source);
    let revision = match &source.origin {
        Origin::Git(revision) => revision.clone(),
        Origin::Release => source.release.clone().unwrap_or_else(Release::default).tag(Vec::new())?,
        _ => {
            return Err(Error::new(
                "a folder or an archive has no history to check out",
                "name the source with NCCL_SRC_GIT or NCCL_SRC_VERSION",
            ));
        }
    };
    if !source.patches.is_empty() || !settings.carried.patches.is_empty() {
        context
            .events
            .warn("the patches are not in the checkout; a build of it with the same settings applies them");
    }
    git::checkout(context, &revision, &std::path::absolute(folder).cannot("resolve", folder)?)
}
