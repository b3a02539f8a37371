//! What the rounds of timing say about two libraries.

use std::fmt;

use serde::Serialize;

use crate::task::{Round, Timed};

/// The numbers of rounds after which there is a finding, each with Student's t for 99.9% confidence and two degrees
/// of freedom fewer. Dozens of calls are judged, and one false alarm fails the run. The numbers are even, so that each
/// library is loaded first as often.
pub const LOOKS: [(usize, f64); 4] = [(6, 8.610), (8, 5.959), (10, 5.041), (12, 4.587)];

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
    /// The true ratio is in it, with 99.9% confidence.
    pub interval: [f64; 2],
    /// What the interval says.
    pub verdict: Finding,
    /// Whether that fails the run.
    pub slower: bool,
}

impl Point {
    /// Nothing unless there are as many rounds as one of [`LOOKS`] has.
    pub(crate) fn new(timed: &Timed, rounds: &[Round], ranks: usize, tolerance: f64) -> Option<Self> {
        let (count, t) = LOOKS.into_iter().find(|(count, _)| *count == rounds.len())?;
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

    pub fn point(bytes: usize, ratios: &[f64]) -> Point {
        let rounds: Vec<_> =
            ratios.iter().map(|&ratio| Round { microseconds: [100.0 * ratio, 100.0], ratio }).collect();
        Point::new(&Timed { call: "all_reduce".into(), windows: false, bytes }, &rounds, 4, 0.01).unwrap()
    }

    #[test]
    fn a_finding_needs_the_whole_interval_on_one_side() {
        let cases = [
            [1.028, 1.03, 1.032],
            [0.999, 1.0, 1.001],
            [0.55, 0.6, 0.65],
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
    fn the_interval_misses_the_true_ratio_once_in_a_thousand() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut noisy = || (0.05 * ((0..12).map(|_| rng.f64()).sum::<f64>() - 6.0)).exp();
        for (rounds, _) in LOOKS {
            let intervals =
                (0..50_000).map(|_| point(256, &(0..rounds).map(|_| noisy()).collect::<Vec<_>>()).interval);
            let misses = intervals.filter(|[low, high]| *low > 1.0 || *high < 1.0).count();
            assert!((25..80).contains(&misses), "{misses} with {rounds} rounds");
        }
    }
}
