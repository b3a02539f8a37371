//! The order of a build: plan, look in the cache, compile, install.

mod headers_only;
pub(crate) mod prebuilt;
mod stages;

use std::path::{Path, PathBuf};

use prebuilt::Prebuilt;
use stages::{Made, cached_or_compiled};

use crate::{
    artifacts::{Artifacts, Provenance},
    compile::{self, driver::database, plan::Resolved},
    error::{Error, ErrorKind, Result},
    event::Event,
    files,
    model::{account::Account, recipe::Recipe},
    plan::Plan,
    settings::{Context, Origin},
    source::{Source, fetch, makefiles},
    store::{
        cache::Cache,
        contents::Contents,
        install::{self, Prefix},
    },
};

pub(crate) fn vendor(context: &Context, folders: &[&Path]) -> Result<(PathBuf, String)> {
    context.check(|subject| subject == "source")?;
    let source = Source::identify(context)?;
    let no_archive = || Error::new("a source folder (NCCL_SRC_DIR) has no archive to vendor", "unset it");
    let bytes = source.archive.as_ref().ok_or_else(no_archive)?.bytes(context)?;
    let mut path = PathBuf::new();
    for folder in folders {
        for commit in source.commits() {
            path = commit.vendor(folder)?;
        }
        if source.commits().is_empty() {
            path = folder.join(source.archive_name(context));
            files::write_if_changed(&path, &bytes)?;
            fetch::keep_in_cache(context, &bytes, &source.sha256);
        }
    }
    Ok((path, source.sha256))
}

pub(crate) fn plan(context: &Context) -> Result<Plan> {
    if let Some(Prebuilt { contents: Contents { manifest, .. }, .. }) = Prebuilt::requested(context)? {
        return Ok(Plan::new(manifest.key, manifest.plan, manifest.account, None, true));
    }
    context.check(|_| true)?;
    let mut resolved = Resolved::new(context)?;
    let (key, cache) =
        (resolved.key_after(resolved.additions.len()), context.settings.cache_dir.as_deref().map(Cache::at));
    let tree = resolved.source.is_at_hand(context).then(|| resolved.source.tree(context).ok()).flatten();
    let extras = tree.map(makefiles::extras);
    if let Some(made) = cache.as_ref().and_then(|cache| stages::cached(context, cache, &resolved)) {
        let manifest = made.built.contents.manifest;
        return Ok(Plan::new(key, manifest.plan, manifest.account, Some(&resolved), true).offering(extras));
    }
    let foreseen = match resolved.source.is_at_hand(context) {
        true => stages::with_writable(context, cache.as_ref(), |cache| {
            compile::foresee(context, cache, &mut resolved)
        })
        .flatten(),
        false => Err(Error::new("the source has not been downloaded", "")),
    };
    // A plan is of use on a machine that lacks the build tools too.
    let (recipe, account) = foreseen.or_else(|error| {
        let why = format!("not checked, since {}", error.problem().lines().next().unwrap_or_default());
        let is_refused = [ErrorKind::Source, ErrorKind::Damaged].contains(&error.kind());
        if is_refused { Err(error) } else { Ok((resolved.recipe.clone(), Account::without_passes(&why))) }
    })?;
    let recipe = resolved.additions.iter().fold(recipe, Recipe::with);
    Ok(Plan::new(key, recipe, account, Some(&resolved), false).offering(extras))
}

/// Builds with no shared cache: under OUT_DIR, where the objects serve the next run, or else in the prefix.
fn compiled_privately(context: &Context, prefix: &Path, resolved: Resolved) -> Result<Made> {
    let out_dir = context.settings.out_dir.as_deref();
    let cache = Cache::at(&out_dir.unwrap_or(prefix).join(".nccl-src-work"));
    cache.prepare()?;
    let built = cached_or_compiled(context, &cache, resolved)?;
    if out_dir.is_none() {
        cache.prune(0, false)?;
        files::remove(cache.root())?;
    }
    Ok(built)
}

pub(crate) fn build(context: &Context, prefix: &Path) -> Result<Artifacts> {
    let (settings, report) = (&context.settings, &context.report);
    if settings.headers_only {
        return headers_only::install(context, prefix);
    }
    let database = match (&settings.compile_commands, &settings.source.origin, &settings.prebuilt) {
        (Some(path), Origin::Folder(source), None) => Some((path, source)),
        (None, ..) => None,
        _ => {
            let cause = "a compilation database names the files of a source folder that is compiled here";
            return Err(Error::new(cause, "add --source-dir, and unset NCCL_SRC_PREBUILT"));
        }
    };
    if let Some(Prebuilt { contents, toolkit }) = Prebuilt::requested(context)? {
        Prefix::lock(prefix, report)?.install(&contents)?;
        let provenance = Provenance::CachedOrPrebuilt;
        return Ok(Artifacts::new(settings, prefix, contents.manifest, toolkit, provenance));
    }

    context.check(|_| true)?;
    let resolved = Resolved::new(context)?;
    let toolkit = resolved.toolkit.clone();
    let locked = Prefix::lock(prefix, report)?;
    install::check_before_building(prefix)?;
    let cache = settings.cache_dir.as_deref().map(Cache::at);
    let Made { built, provenance, failure } = match cache.as_ref().map(|cache| (cache, cache.prepare())) {
        None => compiled_privately(context, prefix, resolved)?,
        Some((cache, Ok(()))) => cached_or_compiled(context, cache, resolved)?,
        Some((cache, Err(read_only))) => match stages::cached(context, cache, &resolved) {
            Some(made) => made,
            None => {
                report.warn(format!("building without the cache: {}", read_only.problem()));
                compiled_privately(context, prefix, resolved)?
            }
        },
    };
    if provenance != Provenance::Compiled {
        report.phase("Cached", built.contents.manifest.summary());
    }
    built.inputs.of_the_user().for_each(|path| report.emit(Event::PathRead(path)));
    locked.install(&built.contents)?;
    if let Some(error) = failure {
        let held = built.contents.manifest.summary();
        report.warn(format!("{} holds {held}, which is all that was built", prefix.display()));
        return Err(error);
    }
    database.map_or(Ok(()), |(path, source)| database::write(&built.commands, source, prefix, path))?;
    Ok(Artifacts::new(settings, prefix, built.contents.manifest, Some(toolkit), provenance))
}
