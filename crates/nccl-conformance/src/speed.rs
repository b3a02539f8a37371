//! What the rounds of timing say about two libraries.

use std::fmt;

use serde::Serialize;

use crate::task::{Round, Timed};

/// The numbers of rounds after which there is a finding. They are even, so that each library is loaded first as often.
pub const LOOKS: [usize; 4] = [6, 10, 14, 18];
/// The chance that any interval of a run, at any look, misses its true ratio.
const RISK_OF_A_RUN: f64 = 0.001;

/// Student's t that is exceeded, in either direction, with this chance. `freedom` is even.
fn students_t(freedom: usize, chance: f64) -> f64 {
    // The chance of a smaller one, by x = t / sqrt(freedom + t^2).
    let within = |x: f64| {
        let next =
            |term: f64, place: usize| term * (1.0 - x * x) * (2 * place - 1) as f64 / (2 * place) as f64;
        (1..freedom / 2).fold((x, x), |(sum, term), place| (sum + next(term, place), next(term, place))).0
    };
    let halves = (1..52).map(|place| 0.5f64.powi(place));
    let x = halves.fold(0.0, |x, step| if within(x + step) < 1.0 - chance { x + step } else { x });
    x * (freedom as f64 / (1.0 - x * x)).sqrt()
}

pub fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}

/// Where the interval lies.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Finding {
    /// Wholly above the tolerance.
    Slower,
    /// Wholly within it, or below.
    NoSlower,
    /// On both sides of it.
    CannotTell,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["slower", "no slower", "cannot tell"][*self as usize])
    }
}

/// One call at one size. Each pair has the library's figure, and then that of the one it is compared with.
#[derive(Clone, Debug, Serialize)]
pub struct Point {
    /// Of f32, and a sum where it reduces.
    pub call: String,
    /// Whether its buffers are in a registered window.
    pub windows: bool,
    /// Of the larger buffer.
    pub bytes: usize,
    /// The median over the rounds.
    pub microseconds: [f64; 2],
    /// In GB/s, as nccl-tests defines it.
    pub bus_bandwidth: [f64; 2],
    /// Each round's ratio of times. Above 1, the library is slower.
    pub ratios: Vec<f64>,
    /// Their geometric mean.
    pub ratio: f64,
    /// Half their range.
    pub spread: f64,
    /// With 99.9% confidence, all intervals of a run hold their true ratios.
    pub interval: [f64; 2],
    /// What the interval says.
    pub verdict: Finding,
    /// Whether that fails the run.
    pub slower: bool,
}

impl Point {
    /// Nothing unless there are as many rounds as one of [`LOOKS`] has. The run judges `calls` in all.
    pub(crate) fn new(
        timed: &Timed,
        rounds: &[Round],
        [ranks, calls]: [usize; 2],
        tolerance: f64,
    ) -> Option<Self> {
        let count = LOOKS.into_iter().find(|count| *count == rounds.len())?;
        let t = students_t(count - 2, RISK_OF_A_RUN / (calls * LOOKS.len()) as f64);
        let Timed { call, windows, bytes } = timed.clone();
        let microseconds = [0, 1].map(|side| median(rounds.iter().map(|round| round.microseconds[side])));
        let passes = if call == "all_reduce" { 2.0 } else { 1.0 };
        let on_the_bus = bytes as f64 * passes * (ranks - 1) as f64 / ranks as f64;

        let ratios: Vec<_> = rounds.iter().map(|round| round.ratio).collect();
        let (each, count) = (|| ratios.iter().copied(), count as f64);
        // The library that is loaded first can be the faster for that alone. The mean cancels this, so it is no noise.
        let by_order =
            [0, 1].map(|first| each().skip(first).step_by(2).map(f64::ln).sum::<f64>() / (count / 2.0));
        let mean = (by_order[0] + by_order[1]) / 2.0;
        let squares = each().enumerate().map(|(round, ratio)| (ratio.ln() - by_order[round % 2]).powi(2));
        let variance = squares.sum::<f64>() / (count - 2.0);
        let interval = [-t, t].map(|t| (mean + t * (variance / count).sqrt()).exp());
        let verdict = match interval.map(|end| end > 1.0 + tolerance) {
            [true, _] => Finding::Slower,
            [_, false] => Finding::NoSlower,
            _ => Finding::CannotTell,
        };
        Some(Self {
            call,
            windows,
            bytes,
            microseconds,
            bus_bandwidth: microseconds.map(|time| on_the_bus / time / 1e3),
            ratio: mean.exp(),
            spread: (each().fold(f64::MIN, f64::max) - each().fold(f64::MAX, f64::min)) / 2.0,
            ratios,
            interval,
            verdict,
            slower: verdict == Finding::Slower,
        })
    }

    /// The call, and its kind of memory.
    pub fn series(&self) -> String {
        format!("{}{}", self.call, if self.windows { " on windows" } else { "" })
    }

    /// Such as `4 KiB`.
    pub fn size(&self) -> String {
        let power = (self.bytes.ilog2() / 10).min(2);
        format!("{} {}", self.bytes >> (10 * power), ["B", "KiB", "MiB"][power as usize])
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    const CALLS: usize = 36;

    pub fn point(bytes: usize, ratios: &[f64]) -> Point {
        let rounds: Vec<_> =
            ratios.iter().map(|&ratio| Round { microseconds: [100.0 * ratio, 100.0], ratio }).collect();
        Point::new(&Timed { call: "all_reduce".into(), windows: false, bytes }, &rounds, [4, CALLS], 0.01)
            .unwrap()
    }

    #[test]
    fn a_finding_needs_the_whole_interval_on_one_side() {
        let cases = [
            [1.029, 1.03, 1.031],
            [0.9995, 1.0, 1.0005],
            [0.59, 0.6, 0.61],
            [0.95, 1.05, 1.1],
            [0.97, 1.0, 1.03],
        ];
        let findings = cases.map(|ratios| point(1 << 20, &ratios.repeat(2)).verdict.to_string());
        assert_eq!(findings, ["slower", "no slower", "no slower", "cannot tell", "cannot tell"]);
        let point = point(1 << 20, &[1.04, 1.05, 1.06].repeat(2));
        assert_eq!((point.microseconds, &*point.size()), ([105.0, 100.0], "1 MiB"));
        assert!((point.bus_bandwidth[1] - 15.72864).abs() < 1e-9 && (point.spread - 0.01).abs() < 1e-9);
    }

    #[test]
    fn the_order_of_loading_hides_no_slowdown() {
        assert_eq!(point(256, &[1.015, 1.045, 1.016, 1.044, 1.014, 1.046]).verdict, Finding::Slower);
    }

    #[test]
    fn students_t_is_that_of_the_tables() {
        assert_eq!(
            [4, 6, 10].map(|freedom| format!("{:.3}", students_t(freedom, 0.001))),
            ["8.610", "5.959", "4.587"]
        );
    }

    #[test]
    fn at_most_one_run_in_a_thousand_has_an_interval_that_misses() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut noisy = || (0.05 * ((0..12).map(|_| rng.f64()).sum::<f64>() - 6.0)).exp();
        let mut call_misses = || {
            let ratios: Vec<_> = (0..LOOKS[3]).map(|_| noisy()).collect();
            LOOKS
                .iter()
                .map(|&rounds| point(256, &ratios[..rounds]).interval)
                .any(|[low, high]| low > 1.0 || high < 1.0)
        };
        // At the stated risk 4 are expected, and at that risk for each look over 400.
        let misses = (0..4000).filter(|_| (0..CALLS).any(|_| call_misses())).count();
        assert!(misses <= 8, "{misses}");
    }
}
