//! The order of a build: resolve, look in the cache, compile, install.

mod headers_only;
pub(crate) mod prebuilt;
pub(crate) mod source;
mod stages;

use stages::{Made, cached_or_compiled};

use crate::model::{FAULTS, Manifest, Recipe, Report};
use crate::source::{kept, makefiles};
use crate::store::{Built, Cache, Prefix, install, private_temporary_dir};
use crate::{artifacts::Artifacts, compile::driver, compile::driver::database, compile::request::Request};
use crate::{compile::workspace::BuildContext, context::Context, files, plan::Plan, prelude::*};
use crate::{settings::Origin, tools::Toolkit};

/// Runs `work` with a cache that can be written to: the user's, or else one that goes away.
pub(crate) fn with_writable_cache<T>(context: &Context, work: impl FnOnce(&Cache) -> Result<T>) -> Result<T> {
    if let Some(cache) = Cache::of(&context.settings).filter(|cache| cache.prepare().is_ok()) {
        return work(&cache);
    }
    let cache = Cache::at(&private_temporary_dir(context)?.join(format!("plan-{}", std::process::id())));
    let done = cache.prepare().and_then(|()| work(&cache));
    files::remove(cache.root()).and(done)
}

/// The manifest that a build would write, less its files.
fn foreseen(build: &BuildContext<'_>) -> Result<Manifest> {
    let (request, is_at_hand) = (&build.request, build.request.source.tree_at_hand(build.context).is_some());
    let no_passes = |why| Report::without_passes(&format!("not checked, since {why}"));
    let unchecked = |why| (request.recipe.clone(), no_passes(why));
    let (recipe, report) = match is_at_hand.then(|| driver::foresee(build)) {
        None => unchecked("the source has not been downloaded".to_owned()),
        // A plan is of use on a machine that lacks the build tools too.
        Some(Err(error)) if ![ErrorKind::Source, ErrorKind::Damaged].contains(&error.kind()) => {
            unchecked(error.problem().up_to('\n').to_owned())
        }
        Some(foreseen) => foreseen?,
    };
    Ok(Manifest::new(request.key(), request.additions.iter().fold(recipe, Recipe::with), report))
}

pub(crate) fn plan(context: &Context) -> Result<Plan> {
    if let Some(prebuilt) = prebuilt::requested(context)? {
        return Ok(Plan::new(prebuilt.manifest, None));
    }
    let request = Request::new(context)?;
    with_writable_cache(context, |cache| {
        let build = driver::start(context, cache, request);
        let cached = Cache::of(&context.settings).and_then(|cache| stages::cached(&build, &cache));
        let is_cached = cached.is_some();
        let manifest = cached.map_or_else(|| foreseen(&build), |made| Ok(made.built.contents.manifest))?;
        let mut plan = Plan::new(manifest, Some(&build.request));
        plan.cached = is_cached;
        plan.available_extras = build.request.source.tree_at_hand(context).map(makefiles::extras);
        Ok(plan)
    })
}

/// Without a cache that can be written to, it builds under OUT_DIR, where the objects serve the next run, or
/// else in the prefix.
fn made(context: &Context, prefix: &Path, request: Request) -> Result<Made> {
    let (shared, out_dir) = (Cache::of(&context.settings), context.settings.out_dir.as_deref());
    let why_not = match shared.as_ref().map(|cache| (cache, cache.prepare())) {
        Some((cache, Ok(()))) => return cached_or_compiled(&driver::start(context, cache, request)),
        other => other.and_then(|(_, prepared)| prepared.err()),
    };
    let own = Cache::at(&out_dir.unwrap_or(prefix).join(".nccl-src-work"));
    own.prepare()?;
    let build = driver::start(context, &own, request);
    let cached = shared.and_then(|cache| stages::cached(&build, &cache));
    if let (None, Some(why)) = (&cached, why_not) {
        context.warn(format!("building without the cache: {}", why.problem()));
    }
    let made = cached.map_or_else(|| cached_or_compiled(&build), Ok)?;
    if out_dir.is_none() {
        own.prune(0, false).and_then(|_| files::remove(own.root()))?;
    }
    Ok(made)
}

/// Says what the new library has that the release lacks, and what it asks of those who get it.
fn announce_replacement(context: &Context, Manifest { plan, report, requires, .. }: &Manifest) {
    let faults = FAULTS.iter().filter(|fault| fault.is_in(&plan.version) != Some(false));
    let mended = faults.filter(|fault| plan.patches.iter().any(|fix| fault.is_mended_by(&fix.name)));
    mended.for_each(|fault| context.phase("Mended", fault.effect));
    if let Some(donor) = plan.donor.as_ref().filter(|_| !report.taken_modules().is_empty()) {
        let version = &donor.first.as_deref().unwrap_or(donor).version;
        let library = format!("the library {version}, whose device code was taken");
        context.phase("Licence", format!("that of {library}, covers the result"));
    }
    let needs = requires.get(&plan.library()).filter(|_| !plan.portable);
    if let Some(glibc) = needs.and_then(|needs| needs.get("GLIBC")) {
        let cure = "after `cargo nccl toolchain install portable`, a native build needs 2.28";
        context.phase("Needs", format!("glibc {glibc} or later; {cure}"));
    }
}

pub(crate) fn build(context: &Context, prefix: &Path) -> Result<Artifacts> {
    let settings = &context.settings;
    if settings.headers_only {
        return headers_only::install(context, prefix);
    }
    let database = match (&settings.compile_commands, &settings.source.origin, &settings.prebuilt) {
        (Some(path), Origin::Folder(source), None) => Some((path, source)),
        (None, ..) => None,
        _ => bail!("a compilation database names the files of a source folder that is compiled here";
            fix: "set NCCL_SRC_DIR, and unset NCCL_SRC_PREBUILT"),
    };
    if let Some(contents) = prebuilt::requested(context)? {
        Prefix::lock(prefix, context)?.install(&contents)?;
        // Only dependents that compile C or CUDA need a toolkit.
        return Ok(Artifacts::new(settings, prefix, contents.manifest, Toolkit::find(context).ok()));
    }

    let request = Request::new(context)?;
    let (toolkit, patches) = (request.tools.toolkit.clone(), request.source.user_patches.clone());
    let locked = Prefix::lock(prefix, context)?;
    install::check_before_building(prefix)?;
    let Made { built, was_compiled, failure } = made(context, prefix, request)?;
    let Built { contents, inputs, commands } = built;
    let summary = contents.manifest.plan.summary();
    (!was_compiled).then(|| context.phase("Cached", &summary));
    inputs.of_the_user().for_each(|path| context.watch(path));
    locked.install(&contents)?;
    if let Some(Err(error)) = Cache::of(settings).map(|cache| kept::keep(&patches, &cache.patches())) {
        context.note(format!("no copy of your patches, since {}", error.problem()));
    }
    settings.replaces.iter().for_each(|_| announce_replacement(context, &contents.manifest));
    if let Some(error) = failure {
        context.warn(format!("{} holds {summary}, which is all that was built", prefix.display()));
        return Err(error);
    }
    database.map_or(Ok(()), |(path, source)| database::write(&commands, source, prefix, path))?;
    Ok(Artifacts::new(settings, prefix, contents.manifest, Some(toolkit)).compiled(was_compiled))
}
