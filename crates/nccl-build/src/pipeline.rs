//! The order of a build: plan, look in the cache, compile, install.

use std::path::{Path, PathBuf};

use crate::{
    Artifacts, Build, Event, Plan,
    cache::Cache,
    compile,
    config::Config,
    error::Result,
    files,
    plan::Resolved,
    prefix::{Contents, install, manifest::Manifest, prebuilt::Prebuilt},
    source::{self, Source, archive::SOURCE_LIMITS, fetch},
    tools::managed,
};

/// The cache that a build would use, or `None` if it is off.
pub fn open_cache(build: &Build) -> Result<Option<Cache>> {
    Ok(Config::of(build).cache_dir()?.map(|root| Cache::at(&root)))
}

/// Where managed toolchains are, unless there is no home folder.
pub fn toolchains_dir(build: &Build) -> Option<PathBuf> {
    managed::root(&build.context)
}

/// Puts the checked source archive in `folder` and in the cache. Returns its path and checksum.
pub fn vendor(build: &Build, folder: &Path) -> Result<(PathBuf, String)> {
    let config = Config::of(build);
    let source = Source::identify(config)?;
    let (location, sha256) = source::archive_to_use(config)?;
    if sha256 != source.sha256 {
        return Err(crate::Error::new("a source folder (NCCL_SRC_DIR) has no archive to vendor", "unset it"));
    }
    let bytes = fetch::fetch(config, &location, &sha256, SOURCE_LIMITS.bytes)?;
    let path = folder.join(source.archive_name());
    files::write_if_changed(&path, &bytes)?;
    fetch::keep_in_cache(config, &bytes, &sha256)?;
    Ok((path, sha256))
}

pub(crate) fn plan(build: &Build) -> Result<Plan> {
    let config = Config::of(build);
    if let Some(prebuilt) = Prebuilt::requested(config)? {
        let manifest = prebuilt.manifest();
        return Ok(Plan::new(manifest.key.clone(), manifest.plan.clone(), None, true));
    }
    let resolved = Resolved::new(config)?;
    let key = resolved.recipe.key();
    let cached = open_cache(build)?.is_some_and(|cache| read_cached(&cache, &resolved).is_ok());
    Ok(Plan::new(key, resolved.recipe.clone(), Some(&resolved), cached))
}

fn read_cached(cache: &Cache, resolved: &Resolved) -> Result<Contents> {
    let contents = Contents::read(&cache.build(&resolved.recipe.key()))?;
    if contents.manifest.plan != resolved.recipe || contents.manifest.key != resolved.recipe.key() {
        return Err(crate::Error::new("its manifest is that of another plan", "build it again"));
    }
    Ok(contents)
}

/// The files of the plan, and whether they had to be compiled.
fn cached_or_compiled(config: Config<'_>, cache: &Cache, resolved: &Resolved) -> Result<(Contents, bool)> {
    let context = config.context;
    let limit = Cache::limit(context)?;
    let key = resolved.recipe.key();
    let _lock = cache.lock(&key, context)?;
    let entry = cache.build(&key);
    match read_cached(cache, resolved) {
        Ok(contents) => return Ok((contents, false)),
        Err(error) if entry.exists() => {
            context.warn(format!("the cached build is damaged and is made again: {}", error.problem()));
        }
        Err(_) => {}
    }
    let contents = compile::compile(config, cache, resolved)?;
    files::remove(&entry)?;
    contents.write(&entry)?;
    if let Err(error) = cache.prune(limit, true) {
        context.warn(format!("the cache was not pruned: {}", error.problem()));
    }
    Ok((contents, true))
}

/// Where to build when there is no cache to write to: under OUT_DIR, or else in the prefix.
fn private_cache(config: Config<'_>, prefix: &Path) -> Cache {
    let folder = config.context.cargo_variable("OUT_DIR").map_or(prefix, Path::new);
    Cache::at(&folder.join(".nccl-src-work"))
}

pub(crate) fn build(build: &Build, prefix: &Path) -> Result<Artifacts> {
    let config = Config::of(build);
    let context = config.context;
    let finish = |contents: &Contents, cuda_include: Option<PathBuf>, compiled: bool| {
        install::install(contents, prefix)?;
        let manifest: Manifest = contents.manifest.clone();
        Ok(Artifacts::new(prefix, manifest, config.static_library(), cuda_include, compiled))
    };
    if let Some(prebuilt) = Prebuilt::requested(config)? {
        return finish(&prebuilt.contents, prebuilt.cuda_include, false);
    }

    let resolved = Resolved::new(config)?;
    install::check_before_building(prefix)?;
    let cuda_include = Some(resolved.toolkit.include.clone());
    let mut shared = open_cache(build)?;
    if let Some(cache) = &shared
        && let Err(error) = cache.check_writable()
    {
        if let Ok(contents) = read_cached(cache, &resolved) {
            return finish(&contents, cuda_include, false);
        }
        context.warn(format!("building without the cache: {}", error.problem()));
        shared = None;
    }
    let cache = shared.clone().unwrap_or_else(|| private_cache(config, prefix));
    let (contents, compiled) = cached_or_compiled(config, &cache, &resolved)?;
    if !compiled {
        context.emit(Event::Phase("Cached", &contents.manifest.summary()));
    }
    let artifacts = finish(&contents, cuda_include, compiled)?;
    // Under OUT_DIR the objects serve the next run. In a prefix they would be litter.
    if shared.is_none() && !context.in_build_script {
        cache.prune(0, false)?;
        files::remove(cache.root())?;
    }
    Ok(artifacts)
}
