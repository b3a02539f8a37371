//! Finds the source that the donor was built from.

use super::library::{Donor, unfit};
use crate::{
    error::Result,
    hash,
    model::{location::Location, release::Release, tested::TestedRelease},
    settings::{Context, Origin},
    source::{self, Source, fetch, filter, git, tree::Tree},
    store::archive::SOURCE_LIMITS,
};

/// As that of a folder that holds it.
fn sha256_as_folder(tree: &Tree) -> String {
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

/// A tree with a release's number need not be that release, so only a checksum or its tag counts.
fn release(context: &Context, source: &Source, mut forms: Vec<(String, Tree)>) -> Result<(String, Tree)> {
    let (settings, version) = (&context.settings.source, &source.version);
    // Beside an archive or a repository, the user's checksum is that of their own source.
    let downloaded = settings.release.clone().filter(|_| matches!(settings.origin, Origin::Release));
    let pinned = Release::named(version, None).ok().or(downloaded);
    let tag =
        format!("v{}", pinned.as_ref().map_or(format!("{version}-1"), |release| release.version.clone()));
    let revision = if let Origin::Git(revision) = &settings.origin { Some(revision) } else { None };
    let is_release = |(sha256, tree): &(String, Tree)| {
        pinned.as_ref().is_some_and(|release| release.sha256 == *sha256)
            || TestedRelease::of(version).is_some_and(|tested| tested.tree_sha256 == sha256_as_folder(tree))
    };
    let is_at_tag = revision.is_some_and(|revision| revision.name.trim_start_matches("refs/tags/") == tag);
    if let Some(place) = forms.iter().position(is_release).or(is_at_tag.then(|| forms.len() - 1)) {
        return Ok(forms.swap_remove(place));
    }

    let is_at_hand =
        pinned.as_ref().is_some_and(|release| fetch::is_at_hand(&context.settings, &release.sha256));
    let tagged =
        revision.filter(|_| !is_at_hand).and_then(|revision| git::resolve(context, &revision.at(&tag)).ok());
    let archive = match (tagged, pinned) {
        (Some(mut commits), _) => Ok(commits.remove(0).archive),
        (None, Some(Release { url, sha256, .. })) => {
            fetch::fetch(context, &Location::Url(url), &sha256, SOURCE_LIMITS.bytes)
                .map_err(|error| error.problem().to_owned())
        }
        (None, None) => Err("it is not a known release".into()),
    };
    let lacking = |why| {
        let fix = format!(
            "run `cargo nccl vendor --release {version}` where there is a network, or use --git with a repository that has the tag {tag}"
        );
        unfit(
            format!("to tell what has changed needs the source of NCCL {version} as released, and {why}"),
            fix,
        )
    };
    let archive = archive.map_err(lacking)?;
    Ok((hash::sha256(&archive), Tree::from_archive(&archive)?))
}

/// With none of our fixes.
pub(crate) fn source_of(context: &Context, donor: &Donor, source: &Source) -> Result<Tree> {
    let forms = earlier_forms(context, source)?;
    let its = donor.recipe();
    let is_of_release = donor.manifest.is_none() || Release::with_sha256(&its.source_sha256).is_some();
    let is_its =
        |(sha256, tree): &(String, Tree)| [sha256, &sha256_as_folder(tree)].contains(&&its.source_sha256);
    let found = match forms.iter().find(|form| is_its(form)) {
        Some(form) => Some(form.clone()),
        None if is_of_release => Some(release(context, source, forms)?),
        None => release(context, source, forms).ok().filter(is_its),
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
        patch.cloned().ok_or_else(|| unfit(why(), "give that patch to this build too"))
    });
    source::with_users_patches(context, &tree, &patches.collect::<Result<Vec<_>>>()?)
}
