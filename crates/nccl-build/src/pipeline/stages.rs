//! Takes the library, and each thing that is built next to it, from the cache or else from the compilers.

use crate::error::{Error, Result};
use crate::store::{Built, Cache, UNKNOWN};
use crate::{additions, artifacts::Provenance, compile::driver, compile::workspace::BuildContext};

pub(super) struct Made {
    pub built: Built,
    pub provenance: Provenance,
    /// Why something next to the library is not in it.
    pub failure: Option<Error>,
}

/// Whether the build files still give the commands that made `built`.
fn has_same_commands(build: &BuildContext<'_>, built: &Built) -> bool {
    let mut recorded = built.inputs.commands();
    let is_same = |(recorded, addition)| {
        additions::commands_sha256(build, built, addition).is_ok_and(|now| now == recorded)
    };
    build.commands_sha256.as_deref().is_some_and(|now| recorded.next() == Some(now))
        && recorded.zip(&build.request.additions).all(is_same)
}

/// The cached build, unless it is damaged, or a file that it read or a command has changed.
fn still_valid(build: &BuildContext<'_>, cache: &Cache, key: &str) -> Option<Built> {
    let context = build.context;
    let damaged = |error: Error| {
        context.events.warn(format!("the cached build is damaged and is made again: {}", error.problem()))
    };
    let built = cache.read_build(key).map_err(damaged).ok()??;
    let why = match built.inputs.first_change(&build.request.tools.toolkit.places()) {
        Some(changed) => format!("{} has changed", changed.display()),
        None if has_same_commands(build, &built) => {
            built.contents.manifest.report.warnings.iter().for_each(|line| context.events.warn(line));
            return Some(built);
        }
        None => "the build files may give other commands now".into(),
    };
    context.events.note(format!("no cached build, since {why}"));
    None
}

/// All that was asked for, if `cache` has it.
pub(super) fn cached(build: &BuildContext<'_>, cache: &Cache) -> Option<Made> {
    let built = still_valid(build, cache, &build.request.key_after(build.request.additions.len()))?;
    Some(Made { built, provenance: Provenance::CachedOrPrebuilt, failure: None })
}

fn keep(BuildContext { context, cache, .. }: &BuildContext<'_>, built: &mut Built, commands_sha256: &str) {
    built.inputs.add_commands(commands_sha256);
    if let Err(error) = cache.write_build(built).and_then(|()| cache.prune(context.settings.cache_size, true))
    {
        context.events.warn(format!("the cache could not be updated: {}", error.problem()));
    }
}

pub(super) fn cached_or_compiled(build: &BuildContext<'_>) -> Result<Made> {
    let BuildContext { context, cache, request, commands_sha256 } = build;
    let keys: Vec<_> = (0..=request.additions.len()).map(|count| request.key_after(count)).collect();
    let _locks = keys.iter().map(|key| cache.lock(key, &context.events)).collect::<Result<Vec<_>>>()?;
    let found = |(count, key): (usize, &String)| Some((count, still_valid(build, cache, key)?));
    let (done, built, provenance) = match keys.iter().enumerate().rev().find_map(found) {
        Some((done, built)) => (done, built, Provenance::CachedOrPrebuilt),
        None => {
            let mut built = driver::compile(build)?;
            keep(build, &mut built, commands_sha256.as_deref().unwrap_or(UNKNOWN));
            (0, built, Provenance::Compiled)
        }
    };
    let mut made = Made { built, provenance, failure: None };
    for (addition, key) in request.additions.iter().zip(&keys[1..]).skip(done) {
        let commands = additions::commands_sha256(build, &made.built, addition);
        match additions::add(build, &made.built, addition, key) {
            Ok(built) => (made.built, made.provenance) = (built, Provenance::Compiled),
            Err(error) => return Ok(Made { failure: Some(error), ..made }),
        }
        keep(build, &mut made.built, commands.as_deref().unwrap_or(UNKNOWN));
    }
    Ok(made)
}
