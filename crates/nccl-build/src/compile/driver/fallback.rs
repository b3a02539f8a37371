//! Decides what to try after a failure. Each try does without more of ours, so there is a last one.

use std::collections::BTreeMap;

use crate::{
    compile::{
        plan::Route,
        prepare::fixes::{self, Level},
    },
    error::{Error, Result},
    model::{account::Pass, recipe::BuildSystem},
};

/// How one try goes about the build.
#[derive(Clone, Debug)]
pub(super) struct Approach {
    pub route: Route,
    pub level: Level,
    /// The passes that have failed, and how.
    pub dropped: BTreeMap<Pass, String>,
    /// The Makefile's own filter takes the place of the pass `select`.
    pub filters: bool,
}

/// Why a try gave no library.
#[derive(Debug)]
pub(crate) enum Setback {
    /// A fork's CMake port cannot be configured.
    PortFailed(Error),
    /// The pass `select` declined, and so calls would be built that were not asked for.
    Unselected(String),
    /// The library would not be what the guard takes it for.
    GuardUnfit(String),
    PassFailed(Pass, String),
    /// This source compiles only without our changes. It has the compiler's complaint.
    OursDoNotCompile(String, String),
    /// Nothing of ours is at fault.
    Final(Error),
}

pub(crate) type Outcome<T> = Result<T, Setback>;

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        Self::Final(error)
    }
}

impl Approach {
    pub fn first(route: Route) -> Self {
        Self { route, level: Level::Everything, dropped: BTreeMap::new(), filters: false }
    }
}

pub(super) fn next(mut tried: Approach, setback: Setback) -> Result<Approach> {
    use Setback::*;
    let by_make =
        |reason| Approach::first(Route { build_system: BuildSystem::Make, reason, may_change: false });
    match (setback, &tried.level) {
        (PortFailed(error), _) if tried.route.may_change => {
            let why = error.problem().lines().nth(1).unwrap_or_default().trim();
            tried = by_make(format!("the CMake port failed: {why}"));
        }
        (Unselected(why), _) if tried.route.may_change => {
            tried = by_make(format!("the pass select declined: {why}"))
        }
        (Unselected(_), _) if !tried.filters => tried.filters = true,
        (PassFailed(pass, why), _) if !tried.dropped.contains_key(&pass) => {
            _ = tried.dropped.insert(pass, why)
        }
        (GuardUnfit(why), Level::Everything | Level::Essentials(_)) => tried.level = Level::Unguarded(why),
        (OursDoNotCompile(name, _), Level::Everything) => {
            tried.level = Level::Essentials(format!("{name} did not compile with all of our fixes"));
        }
        (OursDoNotCompile(name, _), Level::Essentials(_)) => {
            tried.level = Level::Unguarded(format!("{name} did not compile with the guard"));
        }
        (OursDoNotCompile(name, complaint), Level::Unguarded(_)) => {
            let why = format!("{name} does not compile with the fixes that it needs: {complaint}");
            return Err(fixes::refusal(&why, fixes::MEND_BY_HAND));
        }
        (Unselected(why) | PassFailed(_, why) | GuardUnfit(why), _) => {
            return Err(fixes::refusal(&why, "select every kernel"));
        }
        (PortFailed(error) | Final(error), _) => return Err(error),
    }
    Ok(tried)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_series_of_setbacks_ends_and_a_named_build_system_is_never_left() {
        // On either route: each pass, two levels and the filter. Then the change of route.
        const MOST_RETRIES: usize = 2 * (Pass::ALL.len() + 3) + 1;
        let (mut rng, mut longest) = (fastrand::Rng::with_seed(31), 0);
        for _ in 0..2000 {
            let first =
                Route { build_system: BuildSystem::CMake, reason: String::new(), may_change: rng.bool() };
            let (mut approach, mut retries) = (Approach::first(first.clone()), 0);
            // Of many setbacks, it takes one that keeps the build going, if any does.
            while let Some(next) = (0..60).find_map(|_| {
                let why = rng.u32(..).to_string();
                let setback = match rng.u8(..24) {
                    0 => Setback::PortFailed(Error::new(why, "")),
                    1 => Setback::Unselected(why),
                    2 => Setback::GuardUnfit(why),
                    3..8 => Setback::OursDoNotCompile(why, String::new()),
                    _ => Setback::PassFailed(rng.choice(Pass::ALL)?, why),
                };
                next(approach.clone(), setback).ok()
            }) {
                (approach, retries) = (next, retries + 1);
                assert!(retries <= MOST_RETRIES, "{approach:?}");
                assert!(first.may_change || approach.route == first);
            }
            longest = longest.max(retries);
        }
        assert!(longest > MOST_RETRIES - 3, "{longest}");
    }
}
