//! The order of a build: resolve, look in the cache, compile, install.

mod headers_only;
pub(crate) mod prebuilt;
pub(crate) mod source;
mod stages;

use std::path::Path;

use prebuilt::Prebuilt;
use stages::{Made, cached_or_compiled};

use crate::artifacts::{Artifacts, Provenance};
use crate::compile::{driver, driver::database, request::Request};
use crate::error::{Error, ErrorKind, Result};
use crate::model::{FAULTS, Fault, Manifest, Recipe, Report};
use crate::settings::{Context, Origin};
use crate::source::{kept, makefiles};
use crate::store::{Cache, Contents, Prefix, install};
use crate::{event::Event, files, plan::Plan, tools::paths};

/// Runs `work` with a cache that can be written to: the user's, or else one that goes away.
pub(crate) fn with_writable_cache<T>(context: &Context, work: impl FnOnce(&Cache) -> Result<T>) -> Result<T> {
    if let Some(cache) =
        context.settings.cache_dir.as_deref().map(Cache::at).filter(|cache| cache.prepare().is_ok())
    {
        return work(&cache);
    }
    let cache =
        Cache::at(&paths::private_temporary_dir(context)?.join(format!("plan-{}", std::process::id())));
    let done = cache.prepare().and_then(|()| work(&cache));
    files::remove(cache.root()).and(done)
}

pub(crate) fn plan(context: &Context) -> Result<Plan> {
    if let Some(Prebuilt { contents: Contents { manifest, .. }, .. }) = Prebuilt::requested(context)? {
        return Ok(Plan::new(manifest.key, manifest.plan, manifest.report, true));
    }
    let request = Request::new(context)?;
    with_writable_cache(context, |cache| {
        let build = driver::build_context(context, cache, request);
        let (request, tree) = (&build.request, build.request.source.tree_at_hand(context));
        let unchecked = |why: &str| {
            (request.recipe.clone(), Report::without_passes(&format!("not checked, since {why}")))
        };
        let cached =
            context.settings.cache_dir.as_deref().and_then(|root| stages::cached(&build, &Cache::at(root)));
        let key = request.key_after(request.additions.len());
        let plan = match cached.map(|made| made.built.contents.manifest) {
            Some(manifest) => Plan::new(key, manifest.plan, manifest.report, true),
            None => {
                let (recipe, report) = match tree.map(|_| driver::foresee(&build)) {
                    None => unchecked("the source has not been downloaded"),
                    // A plan is of use on a machine that lacks the build tools too.
                    Some(Err(error)) if ![ErrorKind::Source, ErrorKind::Damaged].contains(&error.kind()) => {
                        unchecked(error.problem().lines().next().unwrap_or_default())
                    }
                    Some(foreseen) => foreseen?,
                };
                Plan::new(key, request.additions.iter().fold(recipe, Recipe::with), report, false)
            }
        };
        Ok(plan.with_tools(request, tree.map(makefiles::extras)))
    })
}

/// Without a cache that can be written to, it builds under OUT_DIR, where the objects serve the next run, or
/// else in the prefix.
fn made(context: &Context, prefix: &Path, request: Request) -> Result<Made> {
    let (shared, out_dir) =
        (context.settings.cache_dir.as_deref().map(Cache::at), context.settings.out_dir.as_deref());
    let read_only = match shared.as_ref().map(|cache| (cache, cache.prepare())) {
        Some((cache, Ok(()))) => return cached_or_compiled(&driver::build_context(context, cache, request)),
        other => other.and_then(|(cache, prepared)| Some((cache, prepared.err()?))),
    };
    let own = Cache::at(&out_dir.unwrap_or(prefix).join(".nccl-src-work"));
    own.prepare()?;
    let build = driver::build_context(context, &own, request);
    let made = read_only.as_ref().and_then(|(cache, _)| stages::cached(&build, cache)).map_or_else(
        || {
            read_only.iter().for_each(|(_, why)| {
                context.events.warn(format!("building without the cache: {}", why.problem()))
            });
            cached_or_compiled(&build)
        },
        Ok,
    )?;
    if out_dir.is_none() {
        own.prune(0, false).and_then(|_| files::remove(own.root()))?;
    }
    Ok(made)
}

/// Says what the new library has that the release lacks, and what it asks of those who get it.
fn announce_replacement(
    Context { events, .. }: &Context,
    Manifest { plan, report, requires, .. }: &Manifest,
) {
    let is_mended = |fault: &&Fault| {
        fault.is_in(&plan.version) != Some(false)
            && plan.patches.iter().any(|fix| fault.is_mended_by(&fix.name))
    };
    FAULTS.iter().filter(is_mended).for_each(|fault| events.phase("Mended", fault.effect));
    if let Some(donor) = plan.donor.as_ref().filter(|_| report.modules.iter().any(|module| module.taken)) {
        let version = &donor.first.as_deref().unwrap_or(donor).version;
        events.phase(
            "Licence",
            format!("that of the library {version}, whose device code was taken, covers the result"),
        );
    }
    if let Some(glibc) =
        requires.get(&plan.library()).and_then(|versions| versions.get("GLIBC")).filter(|_| !plan.portable)
    {
        events.phase("Needs", format!("glibc {glibc} or later; after `cargo nccl toolchain install portable`, a native build needs 2.28"));
    }
}

pub(crate) fn build(context: &Context, prefix: &Path) -> Result<Artifacts> {
    let (settings, events) = (&context.settings, &context.events);
    if settings.headers_only {
        return headers_only::install(context, prefix);
    }
    let database = match (&settings.compile_commands, &settings.source.origin, &settings.prebuilt) {
        (Some(path), Origin::Folder(source), None) => Some((path, source)),
        (None, ..) => None,
        _ => {
            let cause = "a compilation database names the files of a source folder that is compiled here";
            return Err(Error::new(cause, "set NCCL_SRC_DIR, and unset NCCL_SRC_PREBUILT"));
        }
    };
    if let Some(Prebuilt { contents, toolkit }) = Prebuilt::requested(context)? {
        Prefix::lock(prefix, events)?.install(&contents)?;
        let provenance = Provenance::CachedOrPrebuilt;
        return Ok(Artifacts::new(settings, prefix, contents.manifest, toolkit, provenance));
    }

    let request = Request::new(context)?;
    let toolkit = request.tools.toolkit.clone();
    let patches = request.source.user_patches.clone();
    let locked = Prefix::lock(prefix, events)?;
    install::check_before_building(prefix)?;
    let Made { built, provenance, failure } = made(context, prefix, request)?;
    if provenance != Provenance::Compiled {
        events.phase("Cached", built.contents.manifest.summary());
    }
    built.inputs.of_the_user().for_each(|path| events.emit(Event::PathRead(path)));
    locked.install(&built.contents)?;
    if let Some(Err(error)) =
        settings.cache_dir.as_deref().map(|root| kept::keep(&patches, &Cache::at(root).patches()))
    {
        events.note(format!("no copy of your patches, since {}", error.problem()));
    }
    settings.replaces.iter().for_each(|_| announce_replacement(context, &built.contents.manifest));
    if let Some(error) = failure {
        let summary = built.contents.manifest.summary();
        events.warn(format!("{} holds {summary}, which is all that was built", prefix.display()));
        return Err(error);
    }
    database.map_or(Ok(()), |(path, source)| database::write(&built.commands, source, prefix, path))?;
    Ok(Artifacts::new(settings, prefix, built.contents.manifest, Some(toolkit), provenance))
}
