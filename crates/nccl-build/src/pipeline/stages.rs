//! Takes the library, and each thing that is built beside it, from the cache or else from the compilers.

use super::by_any_route;
use crate::{
    artifacts::Provenance,
    beside,
    compile::{self, resolved::Resolved},
    error::{Error, Result},
    settings::Context,
    store::cache::{Built, Cache},
};

pub(super) struct Made {
    pub built: Built,
    pub provenance: Provenance,
    /// Why something beside the library is not in it.
    pub failure: Option<Error>,
}

/// The cached build, unless it is damaged or a file that it read has changed.
fn still_valid(context: &Context, cache: &Cache, resolved: &Resolved, key: &str) -> Option<Built> {
    let damaged = |error: Error| {
        context.report.warn(format!("the cached build is damaged and is made again: {}", error.problem()))
    };
    let built = cache.read_build(key).map_err(damaged).ok()??;
    let Some(changed) = built.inputs.first_change(&resolved.toolkit.places()) else { return Some(built) };
    context.report.note(format!("no cached build, since {} has changed", changed.display()));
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

fn keep(context: &Context, cache: &Cache, built: &Built) {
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
            let built;
            (built, resolved) = by_any_route(context, resolved, |resolved| {
                compile::compile(context, cache, resolved, &keys[0])
            });
            (0, built.inspect(|built| keep(context, cache, built))?, Provenance::Compiled)
        }
    };
    let mut made = Made { built, provenance, failure: None };
    for (addition, key) in resolved.additions.iter().zip(&keys[1..]).skip(done) {
        match beside::add(context, cache, &resolved, (&made.built, addition, key)) {
            Ok(built) => (made.built, made.provenance) = (built, Provenance::Compiled),
            Err(error) => return Ok(Made { failure: Some(error), ..made }),
        }
        keep(context, cache, &made.built);
    }
    Ok(made)
}
