//! Decides what to try after a failure. Each try does without more of ours, so there is a last one.

use crate::compile::prepare::{Level, prepared};
use crate::{compile::setback::Setback, model::Pass, prelude::*};

/// How one try goes about the build.
#[derive(Clone, Debug, Default)]
pub(super) struct Approach {
    pub level: Level,
    /// The passes that have failed, and how.
    pub dropped: BTreeMap<Pass, String>,
    /// Why no list of steps will do.
    pub plain_make: Option<String>,
}

pub(super) fn next(mut tried: Approach, setback: Setback) -> Result<Approach> {
    use Setback::*;
    match (setback, &tried.level) {
        (NeedsPlainMake(why), _) if tried.plain_make.is_none() => tried.plain_make = Some(why),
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
            return Err(prepared::refusal(&why, prepared::MEND_BY_HAND));
        }
        (NeedsPlainMake(why) | PassFailed(_, why) | GuardUnfit(why), _) => {
            return Err(prepared::refusal(&why, "select every kernel"));
        }
        (Final(error), _) => return Err(error),
    }
    Ok(tried)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_series_of_setbacks_ends_and_nothing_that_was_given_up_comes_back() {
        let passes = [&Pass::ALL[..], &[Pass::Take]].concat();
        // Each pass, the donor, two levels and plain make.
        let (mut rng, most_retries, mut longest) = (fastrand::Rng::with_seed(31), passes.len() + 3, 0);
        for _ in 0..2000 {
            let (mut approach, mut retries) = (Approach::default(), 0);
            // Of many setbacks, it takes one that keeps the build going, if any does.
            while let Some(next) = (0..60).find_map(|_| {
                let why = rng.u32(..).to_string();
                let setback = match rng.u8(..24) {
                    0..2 => Setback::NeedsPlainMake(why),
                    2 => Setback::GuardUnfit(why),
                    3..8 => Setback::OursDoNotCompile(why, String::new()),
                    _ => Setback::PassFailed(*rng.choice(&passes)?, why),
                };
                next(approach.clone(), setback).ok()
            }) {
                assert!(approach.dropped.iter().all(|(pass, why)| next.dropped.get(pass) == Some(why)));
                assert!(approach.plain_make.is_none() || next.plain_make == approach.plain_make);
                assert!(!matches!(approach.level, Level::Unguarded(_)) || next.level == approach.level);
                (approach, retries) = (next, retries + 1);
                assert!(retries <= most_retries, "{approach:?}");
            }
            longest = longest.max(retries);
        }
        assert_eq!(longest, most_retries);
    }
}
