//! The order of a build: plan, look in the cache, compile, install.

mod headers_only;
pub(crate) mod prebuilt;

use std::path::{Path, PathBuf};

use prebuilt::Prebuilt;

use crate::{
    artifacts::{Artifacts, Provenance},
    compile::{
        self, database,
        resolved::{self, Resolved},
    },
    error::{Error, Result},
    event::Event,
    files,
    plan::Plan,
    settings::{Context, Origin},
    source::{Source, fetch},
    store::{
        cache::{Built, Cache},
        install::{self, Prefix},
    },
};

pub(crate) fn vendor(context: &Context, folder: &Path) -> Result<(PathBuf, String)> {
    context.check(|subject| subject == "source")?;
    let source = Source::identify(context)?;
    let no_archive = || Error::new("a source folder (NCCL_SRC_DIR) has no archive to vendor", "unset it");
    let bytes = source.archive.as_ref().ok_or_else(no_archive)?.bytes(context)?;
    let path = folder.join(source.archive_name(context));
    files::write_if_changed(&path, &bytes)?;
    fetch::keep_in_cache(context, &bytes, &source.sha256);
    Ok((path, source.sha256))
}

pub(crate) fn plan(context: &Context) -> Result<Plan> {
    if let Some(Prebuilt { contents, .. }) = Prebuilt::requested(context)? {
        return Ok(Plan::new(contents.manifest.key, contents.manifest.plan, None, true));
    }
    context.check(|_| true)?;
    let resolved = Resolved::new(context)?;
    let cache = context.settings.cache_dir.as_deref().map(Cache::at);
    let cached = cache.and_then(|cache| still_valid(context, &cache, &resolved));
    // A build that had to take another route is stored under the key of its first plan.
    let recipe = cached.as_ref().map_or(&resolved.recipe, |built| &built.contents.manifest.plan);
    Ok(Plan::new(resolved.recipe.key(), recipe.clone(), Some(&resolved), cached.is_some()))
}

/// The cached build, unless it is damaged or a file that it read has changed.
fn still_valid(context: &Context, cache: &Cache, resolved: &Resolved) -> Option<Built> {
    let damaged = |error: Error| {
        context.report.warn(format!("the cached build is damaged and is made again: {}", error.problem()))
    };
    let built = cache.read_build(&resolved.recipe.key()).map_err(damaged).ok()??;
    let Some(changed) = built.inputs.first_change(&resolved.toolkit.places()) else { return Some(built) };
    context.report.note(format!("no cached build, since {} has changed", changed.display()));
    None
}

/// Where something of ours does not compile in the source, tries again with less of ours.
fn compile_by_any_route(context: &Context, cache: &Cache, mut resolved: Resolved) -> Result<Built> {
    let key = resolved.recipe.key();
    loop {
        let failure = match compile::compile(context, cache, &resolved, &key) {
            Ok(built) => return Ok(built),
            Err(failure) => failure,
        };
        let fallback = failure.ours.map(|why| resolved.route.fallback(context, &resolved.source, &why));
        let route = fallback.transpose()?.flatten().ok_or(failure.error)?;
        context.report.warn(
            route
                .unguarded
                .as_deref()
                .map_or(format!("building with make, since {}", route.reason), resolved::unguarded_warning),
        );
        resolved = resolved.by_route(context, route);
    }
}

fn cached_or_compiled(context: &Context, cache: &Cache, resolved: Resolved) -> Result<(Built, Provenance)> {
    let _lock = cache.lock(&resolved.recipe.key(), &context.report)?;
    if let Some(built) = still_valid(context, cache, &resolved) {
        if built.contents.manifest.plan.unguarded && !resolved.recipe.unguarded {
            context.report.warn(resolved::unguarded_warning("the guard did not compile in it"));
        }
        return Ok((built, Provenance::CachedOrPrebuilt));
    }
    let built = compile_by_any_route(context, cache, resolved)?;
    if let Err(error) =
        cache.write_build(&built).and_then(|()| cache.prune(context.settings.cache_size, true))
    {
        context.report.warn(format!("the cache could not be updated: {}", error.problem()));
    }
    Ok((built, Provenance::Compiled))
}

/// Builds with no shared cache: under OUT_DIR, where the objects serve the next run, or else in the prefix.
fn compiled_privately(context: &Context, prefix: &Path, resolved: Resolved) -> Result<(Built, Provenance)> {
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
        return Ok(Artifacts::new(
            settings,
            prefix,
            contents.manifest,
            toolkit,
            Provenance::CachedOrPrebuilt,
        ));
    }

    context.check(|_| true)?;
    let resolved = Resolved::new(context)?;
    let toolkit = resolved.toolkit.clone();
    let locked = Prefix::lock(prefix, report)?;
    install::check_before_building(prefix)?;
    let cache = settings.cache_dir.as_deref().map(Cache::at);
    let (built, provenance) = match cache.as_ref().map(|cache| (cache, cache.prepare())) {
        None => compiled_privately(context, prefix, resolved)?,
        Some((cache, Ok(()))) => cached_or_compiled(context, cache, resolved)?,
        Some((cache, Err(read_only))) => match still_valid(context, cache, &resolved) {
            Some(built) => (built, Provenance::CachedOrPrebuilt),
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
    database.map_or(Ok(()), |(path, source)| database::write(&built.commands, source, prefix, path))?;
    Ok(Artifacts::new(settings, prefix, built.contents.manifest, Some(toolkit), provenance))
}
