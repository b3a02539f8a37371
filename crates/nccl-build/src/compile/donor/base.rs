//! Finds the source that the donor was built from.

use super::library::{Donor, unfit};
use crate::model::{Location, Pick, Recipe, Release, Revision, TestedRelease};
use crate::source::{Source, Tree, fetch, filter, git, kept};
use crate::{context::Context, hash, prelude::*, settings::Origin, source, store::SOURCE_LIMITS};

/// A source, after its checksum.
type Form = (String, Tree);

fn form_of(archive: &[u8]) -> Result<Form> {
    Ok((hash::sha256(archive), Tree::from_archive(archive)?))
}

/// As that of a folder that holds it.
pub(super) fn sha256_as_folder(tree: &Tree) -> String {
    tree.only(|name| !filter::is_left_out(name)).sha256()
}

/// A tree with a release's number or tag need not be that release. Only a checksum counts, or upstream's own word.
fn release(context: &Context, version: &str, forms: &[Form]) -> Result<Form> {
    let (settings, named) = (&context.settings.source, Release::named(version)?);
    // With an archive or a repository, the user's checksum is that of their own source.
    let downloaded = settings.release.as_ref().filter(|_| matches!(settings.origin, Origin::Release));
    let pinned = [&named].into_iter().chain(downloaded).find(|release| release.is_pinned());
    let is_release = |(sha256, tree): &&Form| {
        pinned.is_some_and(|release| release.sha256 == *sha256)
            || TestedRelease::of(version).is_some_and(|tested| tested.tree_sha256 == sha256_as_folder(tree))
    };
    if let Some(form) = forms.iter().find(is_release) {
        return Ok(form.clone());
    }
    let (url, limit) = (|release: &Release| Location::Url(release.url.clone()), SOURCE_LIMITS.bytes);
    let fetched =
        pinned.and_then(|release| fetch::fetch(context, &url(release), &release.sha256, limit).ok());
    let tag @ Revision { url, name, .. } = &pinned.unwrap_or(&named).tag(Vec::new())?;
    let lacking = |error: Error| {
        error!("to tell what has changed needs the source of NCCL {version} as released, and {}",
            error.problem();
            fix: "run `cargo nccl vendor --git {url} --rev {name}` where there is a network")
    };
    let tagged = || git::resolve(context, tag).map(|mut commits| commits.remove(0).archive);
    form_of(&fetched.map_or_else(tagged, Ok).map_err(lacking).map_err(unfit)?)
}

/// The commit of a donor of ours, and that with its picks, from this build's repository or else from its own.
pub(crate) fn earlier_commits(context: &Context, its: &Recipe) -> Option<Vec<git::Commit>> {
    let url = match &context.settings.source.origin {
        Origin::Git(revision) => revision.url.clone(),
        _ => git::repository_of(&context.settings, its.commit.as_ref()?),
    };
    git::resolve(context, &Revision::new(url, its.commit.clone()?, Pick::as_names(&its.picks)).ok()?).ok()
}

/// With none of our fixes.
pub(super) fn source_of(context: &Context, donor: &Donor, source: &Source) -> Result<Tree> {
    // This build's source before the patches, and then before the picks.
    let unpatched = source.unpatched.as_ref().map_or_else(|| source.tree(context), Ok)?;
    let (mut forms, its) = (vec![(source.sha256.clone(), unpatched.clone())], donor.recipe());
    if let [named, _] = source.commits() {
        forms.push(form_of(&named.archive)?);
    }
    let (wanted, released) = (&its.source_sha256, || release(context, &source.version, &forms));
    let is_its = |(sha256, tree): &Form| sha256 == wanted || sha256_as_folder(tree) == *wanted;
    let earlier = || form_of(&earlier_commits(context, &its)?.pop()?.archive).ok().filter(is_its);
    let found = match forms.iter().find(|form| is_its(form)) {
        Some(form) => Some(form.clone()),
        None if donor.manifest.is_none() || Release::with_sha256(wanted).is_some() => Some(released()?),
        None => earlier().or_else(|| released().ok().filter(is_its)),
    };
    let not_at_hand = |what, fix| unfit(error!("{what}, which is not at hand to compare with"; fix: "{fix}"));
    let what = format!("it was built from the source {wanted:.12}");
    let fix = "build from that source, with your changes as patches or picks";
    let (_, tree) = found.ok_or_else(|| not_at_hand(what, fix))?;
    let patches = its.users_patches().map(|record| {
        let (what, fix) =
            (format!("it has the patch {}", record.file_name()), "give that patch to this build too");
        kept::find(&context.settings, record, &source.user_patches).ok_or_else(|| not_at_hand(what, fix))
    });
    Ok(source::with_patches(context, &tree, &patches.collect::<Result<Vec<_>>>()?)?.0)
}
