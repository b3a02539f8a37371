//! Hands the source to the user, for an offline build or for work by hand.

use crate::settings::{Origin, Settings};
use crate::source::{Source, fetch, git, kept};
use crate::{compile::donor, compile::donor::Donor, context::Context, files, model::Release, prelude::*};

pub(crate) fn vendor(context: &Context, folders: &[&Path]) -> Result<(PathBuf, String)> {
    context.check(|subject| subject == "source")?;
    let source = Source::identify(context)?;
    let no_archive = || error!("a source folder (NCCL_SRC_DIR) has no archive to vendor"; fix: "unset it");
    let bytes = source.archive.as_ref().ok_or_else(no_archive)?.bytes(context)?;
    // The build compares its source with the donor's.
    let earlier = Donor::requested(context)?.and_then(|its| donor::earlier_commits(context, &its.recipe()));
    let named = context.settings.source.release.as_ref().filter(|release| release.sha256 == source.sha256);
    let own_name = format!("nccl-{}-{:.12}.tar.gz", source.version, source.sha256);
    let name = Release::with_sha256(&source.sha256).or(named).map_or(own_name, Release::file_name);
    let mut path = PathBuf::new();
    for folder in folders {
        for commit in earlier.iter().flatten().chain(source.commits()) {
            path = commit.vendor(folder)?;
        }
        if source.commits().is_empty() {
            path = folder.join(&name);
            files::write_if_changed(&path, &bytes)?;
            fetch::keep_in_cache(context, &bytes, &source.sha256);
        }
        kept::keep(source.user_patches.iter().filter(|patch| patch.is_carried), folder)?;
    }
    Ok((path, source.sha256))
}

pub(crate) fn checkout(context: &Context, folder: &Path) -> Result<Option<Error>> {
    context.check(|subject| subject == "source")?;
    let Settings { source, carried, .. } = &context.settings;
    let revision = match &source.origin {
        Origin::Git(revision) => revision.clone(),
        Origin::Release => source.release.clone().unwrap_or_default().tag(Vec::new())?,
        _ => {
            bail!("a folder or an archive has no history to check out";
                fix: "name the source with NCCL_SRC_GIT or NCCL_SRC_VERSION")
        }
    };
    if !source.patches.is_empty() || !carried.patches.is_empty() {
        context
            .warn("the patches are not in the checkout; a build of it with the same settings applies them");
    }
    git::checkout(context, &revision, &std::path::absolute(folder).cannot("resolve", folder)?)
}
