//! Takes the library, and each thing that is built next to it, from the cache or else from the compilers.

use crate::store::{Built, Cache, UNKNOWN};
use crate::{additions, compile::driver, compile::workspace::BuildContext, prelude::*};

pub(super) struct Made {
    pub built: Built,
    pub was_compiled: bool,
    /// Why something next to the library is not in it.
    pub failure: Option<Error>,
}

/// Whether the build files still give the commands that made `built`.
fn has_same_commands(build: &BuildContext<'_>, built: &Built) -> bool {
    let mut recorded = built.inputs.commands();
    let commands_of = |addition| additions::commands_sha256(build, built, addition);
    let is_same = |(then, addition)| commands_of(addition).is_ok_and(|now| now == then);
    build.commands_sha256.as_deref().is_some_and(|now| recorded.next() == Some(now))
        && recorded.zip(&build.request.additions).all(is_same)
}

/// The cached build, unless it is damaged, or a file that it read or a command has changed.
fn still_valid(build: &BuildContext<'_>, cache: &Cache, key: &str) -> Option<Made> {
    let damaged = "the cached build is damaged and is made again";
    let warn = |error: Error| build.context.warn(format!("{damaged}: {}", error.problem()));
    let built = cache.read_build(key).map_err(warn).ok()??;
    let why = match built.inputs.first_change(&build.request.tools.toolkit.places()) {
        Some(changed) => format!("{} has changed", changed.display()),
        None if has_same_commands(build, &built) => {
            built.contents.manifest.report.warnings.iter().for_each(|line| build.context.warn(line));
            return Some(Made { built, was_compiled: false, failure: None });
        }
        None => "the build files may give other commands now".into(),
    };
    build.context.note(format!("no cached build, since {why}"));
    None
}

/// All that was asked for, if `cache` has it.
pub(super) fn cached(build: &BuildContext<'_>, cache: &Cache) -> Option<Made> {
    still_valid(build, cache, &build.request.key())
}

fn keep(build: &BuildContext<'_>, mut built: Built, commands: Option<String>) -> Made {
    let BuildContext { context, cache, .. } = build;
    built.inputs.add_commands(commands.as_deref().unwrap_or(UNKNOWN));
    let kept = cache.write_build(&built).and_then(|()| cache.prune(context.settings.cache_size, true));
    if let Err(error) = kept {
        context.warn(format!("the cache could not be updated: {}", error.problem()));
    }
    Made { built, was_compiled: true, failure: None }
}

pub(super) fn cached_or_compiled(build: &BuildContext<'_>) -> Result<Made> {
    let BuildContext { context, cache, request, commands_sha256 } = build;
    let keys: Vec<_> = (0..=request.additions.len()).map(|count| request.key_after(count)).collect();
    let _locks = keys.iter().map(|key| cache.lock(key, context)).collect::<Result<Vec<_>>>()?;
    let found = |(count, key): (usize, &String)| Some((count, still_valid(build, cache, key)?));
    let (done, mut made) = match keys.iter().enumerate().rev().find_map(found) {
        Some(found) => found,
        None => (0, keep(build, driver::compile(build)?, commands_sha256.clone())),
    };
    for (addition, key) in request.additions.iter().zip(&keys[1..]).skip(done) {
        let commands = additions::commands_sha256(build, &made.built, addition).ok();
        match additions::add(build, &made.built, addition, key) {
            Ok(built) => made = keep(build, built, commands),
            Err(error) => return Ok(Made { failure: Some(error), ..made }),
        }
    }
    Ok(made)
}
