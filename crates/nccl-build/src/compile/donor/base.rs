//! Finds the source that the donor was built from.

use super::library::{Donor, unfit};
use crate::error::{Error, Result};
use crate::model::{Location, Pick, Recipe, Release, Revision, TestedRelease};
use crate::settings::{Context, Origin};
use crate::source::{self, Source, Tree, fetch, filter, git, kept};
use crate::{hash, store::SOURCE_LIMITS};

/// As that of a folder that holds it.
pub(super) fn sha256_as_folder(tree: &Tree) -> String {
    let mut tree = tree.clone();
    tree.0.retain(|name, _| !filter::is_left_out(name));
    tree.sha256()
}

/// This build's source before the patches, and then before the picks, each with its checksum.
fn earlier_forms(context: &Context, source: &Source) -> Result<Vec<(String, Tree)>> {
    let unpatched = source.unpatched.as_ref().map_or_else(|| source.tree(context), Ok)?;
    let mut forms = vec![(source.sha256.clone(), unpatched.clone())];
    if let [named, _] = source.commits() {
        forms.push((hash::sha256(&named.archive), Tree::from_archive(&named.archive)?));
    }
    Ok(forms)
}

/// A tree with a release's number or tag need not be that release. Only a checksum counts, or upstream's own word.
fn release(context: &Context, source: &Source, forms: Vec<(String, Tree)>) -> Result<(String, Tree)> {
    let (settings, version) = (&context.settings.source, &source.version);
    // With an archive or a repository, the user's checksum is that of their own source.
    let downloaded = settings.release.clone().filter(|_| matches!(settings.origin, Origin::Release));
    let pinned = Release::named(version, None).into_iter().chain(downloaded).find(Release::is_pinned);
    let is_release = |(sha256, tree): &(String, Tree)| {
        pinned.as_ref().is_some_and(|release| release.sha256 == *sha256)
            || TestedRelease::of(version).is_some_and(|tested| tested.tree_sha256 == sha256_as_folder(tree))
    };
    if let Some(form) = forms.into_iter().find(is_release) {
        return Ok(form);
    }
    let upstream = pinned.clone().map_or_else(|| Release::named(version, None), Ok)?.tag(Vec::new())?;
    let archive = pinned.map(|Release { url, sha256, .. }| {
        fetch::fetch(context, &Location::Url(url), &sha256, SOURCE_LIMITS.bytes)
    });

    let lacking = |error: Error| {
        let why = format!(
            "to tell what has changed needs the source of NCCL {version} as released, and {}",
            error.problem()
        );
        unfit(
            why,
            format!(
                "run `cargo nccl vendor --git {} --rev {}` where there is a network",
                upstream.url, upstream.name
            ),
        )
    };
    let archive = match archive {
        Some(Ok(archive)) => archive,
        _ => git::resolve(context, &upstream).map_err(lacking)?.remove(0).archive,
    };
    Ok((hash::sha256(&archive), Tree::from_archive(&archive)?))
}

/// The commit of a donor of ours, with its picks, from this build's repository or else from its own.
pub(crate) fn earlier_revision(context: &Context, its: &Recipe) -> Option<Revision> {
    let commit = its.commit.clone()?;
    let url = match &context.settings.source.origin {
        Origin::Git(revision) => revision.url.clone(),
        _ => git::repository_of(&context.settings, &commit),
    };
    Revision::new(url, commit, Pick::as_names(&its.picks)).ok()
}

fn earlier_commit(context: &Context, its: &Recipe) -> Option<(String, Tree)> {
    let archive = git::resolve(context, &earlier_revision(context, its)?).ok()?.pop()?.archive;
    Some((hash::sha256(&archive), Tree::from_archive(&archive).ok()?))
}

/// With none of our fixes.
pub(super) fn source_of(context: &Context, donor: &Donor, source: &Source) -> Result<Tree> {
    let forms = earlier_forms(context, source)?;
    let its = donor.recipe();
    let is_of_release = donor.manifest.is_none() || Release::with_sha256(&its.source_sha256).is_some();
    let is_its =
        |(sha256, tree): &(String, Tree)| [sha256, &sha256_as_folder(tree)].contains(&&its.source_sha256);
    let found = match forms.iter().find(|form| is_its(form)) {
        Some(form) => Some(form.clone()),
        None if is_of_release => Some(release(context, source, forms)?),
        None => earlier_commit(context, &its)
            .filter(is_its)
            .or_else(|| release(context, source, forms).ok().filter(is_its)),
    };
    let Some((_, tree)) = found else {
        let why = format!(
            "it was built from the source {:.12}, which is not at hand to compare with",
            its.source_sha256
        );
        return Err(unfit(why, "build from that source, with your changes as patches or picks"));
    };
    let records = its.patches.iter().filter(|record| record.name == "user");
    let patches = records.map(|record| {
        let patch = source.user_patches.iter().find(|patch| patch.record().sha256 == record.sha256);
        let why = || format!("it has the patch {}, which is not at hand to compare with", record.file_name());
        patch
            .cloned()
            .or_else(|| kept::find(&context.settings, record))
            .ok_or_else(|| unfit(why(), "give that patch to this build too"))
    });
    Ok(source::with_users_patches(context, &tree, patches.collect::<Result<_>>()?)?.0)
}
