//! Takes the library, and each thing that is built beside it, from the cache or else from the compilers.

use crate::{
    artifacts::Provenance,
    beside,
    compile::{self, plan::Resolved},
    error::{Error, Result},
    files,
    settings::Context,
    store::{
        cache::{Built, Cache},
        inputs::UNKNOWN,
    },
    tools::paths,
};

pub(super) struct Made {
    pub built: Built,
    pub provenance: Provenance,
    /// Why something beside the library is not in it.
    pub failure: Option<Error>,
}

/// Runs `work` with a cache that can be written to: this one, or else one that goes away.
pub(super) fn with_writable<T>(
    context: &Context,
    cache: Option<&Cache>,
    work: impl FnOnce(&Cache) -> T,
) -> Result<T> {
    if let Some(cache) = cache.filter(|cache| cache.prepare().is_ok()) {
        return Ok(work(cache));
    }
    let cache =
        Cache::at(&paths::private_temporary_dir(context)?.join(format!("plan-{}", std::process::id())));
    cache.prepare()?;
    let done = work(&cache);
    files::remove(cache.root()).map(|()| done)
}

/// Whether the build files still give the commands that made `built`.
fn has_same_commands(context: &Context, cache: &Cache, resolved: &Resolved, built: &Built) -> bool {
    let compare = |cache: &Cache| {
        let mut recorded = built.inputs.commands();
        let of_addition = |(recorded, addition)| {
            beside::commands_sha256(context, cache, resolved, (built, addition))
                .is_ok_and(|now| now == recorded)
        };
        compile::commands_sha256(context, cache, resolved).is_some_and(|now| recorded.next() == Some(now))
            && recorded.zip(&resolved.additions).all(of_addition)
    };
    resolved.source.is_pristine || with_writable(context, Some(cache), compare).unwrap_or(false)
}

/// The cached build, unless it is damaged, or a file that it read or a command has changed.
fn still_valid(context: &Context, cache: &Cache, resolved: &Resolved, key: &str) -> Option<Built> {
    let damaged = |error: Error| {
        context.report.warn(format!("the cached build is damaged and is made again: {}", error.problem()))
    };
    let built = cache.read_build(key).map_err(damaged).ok()??;
    let why = match built.inputs.first_change(&resolved.toolkit.places()) {
        Some(changed) => format!("{} has changed", changed.display()),
        None if has_same_commands(context, cache, resolved, &built) => return Some(built),
        None => "the build files may give other commands now".into(),
    };
    context.report.note(format!("no cached build, since {why}"));
    None
}

fn repeating_warnings(context: &Context, built: Built) -> Built {
    built.contents.manifest.account.warnings.iter().for_each(|line| context.report.warn(line));
    built
}

/// All that was asked for, if the cache has it.
pub(super) fn cached(context: &Context, cache: &Cache, resolved: &Resolved) -> Option<Made> {
    let built = still_valid(context, cache, resolved, &resolved.key_after(resolved.additions.len()))?;
    Some(Made {
        built: repeating_warnings(context, built),
        provenance: Provenance::CachedOrPrebuilt,
        failure: None,
    })
}

fn keep(context: &Context, cache: &Cache, built: &mut Built, commands_sha256: &str) {
    built.inputs.add_commands(commands_sha256);
    if let Err(error) = cache.write_build(built).and_then(|()| cache.prune(context.settings.cache_size, true))
    {
        context.report.warn(format!("the cache could not be updated: {}", error.problem()));
    }
}

pub(super) fn cached_or_compiled(context: &Context, cache: &Cache, mut resolved: Resolved) -> Result<Made> {
    // They stay those of the plan that the build began with, whichever build files it ends with.
    let keys: Vec<_> = (0..=resolved.additions.len()).map(|count| resolved.key_after(count)).collect();
    let _locks = keys.iter().map(|key| cache.lock(key, &context.report)).collect::<Result<Vec<_>>>()?;
    let found = |(count, key): (usize, &String)| Some((count, still_valid(context, cache, &resolved, key)?));
    let (done, built, provenance) = match keys.iter().enumerate().rev().find_map(found) {
        Some((done, built)) => (done, repeating_warnings(context, built), Provenance::CachedOrPrebuilt),
        None => {
            let commands = compile::commands_sha256(context, cache, &resolved).unwrap_or(UNKNOWN).to_owned();
            let mut built = compile::compile(context, cache, &mut resolved, &keys[0])?;
            keep(context, cache, &mut built, &commands);
            (0, built, Provenance::Compiled)
        }
    };
    let mut made = Made { built, provenance, failure: None };
    for (addition, key) in resolved.additions.iter().zip(&keys[1..]).skip(done) {
        let commands = beside::commands_sha256(context, cache, &resolved, (&made.built, addition));
        match beside::add(context, cache, &resolved, (&made.built, addition, key)) {
            Ok(built) => (made.built, made.provenance) = (built, Provenance::Compiled),
            Err(error) => return Ok(Made { failure: Some(error), ..made }),
        }
        keep(context, cache, &mut made.built, commands.as_deref().unwrap_or(UNKNOWN));
    }
    Ok(made)
}
