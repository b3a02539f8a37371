//! Compares two libraries' times.

use serde::Serialize;

use crate::timing::median;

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
    /// The median of each round's ratio of times. Above 1, the library is slower.
    pub ratio: f64,
    /// Half the range of those ratios.
    pub spread: f64,
    /// The ratio is above 1 by more than the spread and the tolerance together.
    pub slower: bool,
}

impl Point {
    /// `rounds` has each round's pair of times.
    pub(crate) fn new(
        (call, windows, bytes): (String, bool, usize),
        rounds: &[[f64; 2]],
        ranks: usize,
        tolerance: f64,
    ) -> Self {
        let microseconds =
            [0, 1].map(|side| median(&mut rounds.iter().map(|pair| pair[side]).collect::<Vec<_>>()));
        let passes = if call == "all_reduce" { 2.0 } else { 1.0 };
        let on_the_bus = bytes as f64 * passes * (ranks - 1) as f64 / ranks as f64;
        let mut ratios: Vec<_> = rounds.iter().map(|[own, other]| own / other).collect();
        let (ratio, spread) = (median(&mut ratios), (ratios[ratios.len() - 1] - ratios[0]) / 2.0);
        let bus_bandwidth = microseconds.map(|time| on_the_bus / time / 1e3);
        Self {
            call,
            windows,
            bytes,
            microseconds,
            bus_bandwidth,
            ratio,
            spread,
            slower: ratio > 1.0 + spread + tolerance,
        }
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
mod tests {
    use super::*;

    #[test]
    fn only_a_slowdown_beyond_the_spread_and_the_tolerance_counts() {
        let point = |times: [f64; 3]| {
            Point::new(("all_reduce".into(), false, 1 << 20), &times.map(|time| [time, 100.0]), 4, 0.01)
        };
        let slower = [[104.0, 105.0, 106.0], [100.5, 100.6, 100.7], [95.0, 105.0, 110.0], [50.0; 3]]
            .map(|times| point(times).slower);
        assert_eq!(slower, [true, false, false, false]);
        let point = point([104.0, 105.0, 106.0]);
        assert_eq!((point.microseconds, point.ratio, &*point.size()), ([105.0, 100.0], 1.05, "1 MiB"));
        assert!((point.bus_bandwidth[1] - 15.72864).abs() < 1e-9 && (point.spread - 0.01).abs() < 1e-9);
    }
}
