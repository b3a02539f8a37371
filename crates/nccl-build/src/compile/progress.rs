//! Estimates the share of the work that is done, from the launcher's lines.
//!
//! Counting objects would mislead: the few long ones come first, and a reused one takes no time.

use std::collections::BTreeMap;

pub(super) struct Progress {
    seconds: BTreeMap<String, f64>,
    total: f64,
    done: f64,
}

impl Progress {
    fn of(costs: Vec<(String, f64)>) -> Self {
        Self {
            total: costs.iter().map(|(_, seconds)| seconds).sum(),
            seconds: costs.into_iter().collect(),
            done: 0.0,
        }
    }

    pub fn evenly(sources: impl IntoIterator<Item = String>) -> Self {
        Self::of(sources.into_iter().map(|name| (name, 1.0)).collect())
    }

    /// `table` has a source's name, a tab, and its rough CPU seconds for one image on each line.
    pub fn by_cost(table: &str, images: usize) -> Self {
        let cost = |(name, seconds): (&str, &str)| {
            let times = if name.ends_with(".cu") { images as f64 } else { 1.0 };
            Some((name.to_owned(), seconds.parse::<f64>().ok()? * times))
        };
        Self::of(table.lines().filter_map(|row| cost(row.split_once('\t')?)).collect())
    }

    /// The share that is done, if this line reports a compiled object.
    pub fn after(&mut self, line: &str) -> Option<f64> {
        let (verb, name) = line.split_once("[nccl-src] ")?.1.split_once(' ')?;
        let seconds = *self.seconds.get(name)?;
        if verb == "reused" {
            self.total -= seconds;
            return None;
        }
        self.done += seconds;
        Some(self.done / self.total.max(self.done))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn objects_count_by_their_cost_and_reused_ones_not_at_all() {
        let mut progress = super::Progress::by_cost("big.cu\t4.5\ninit.cc\t1\nold.cu\t50\n", 2);
        assert_eq!(progress.after("[1/2] Building big.cu.o"), None);
        assert_eq!(progress.after("[nccl-src] reused old.cu"), None);
        assert_eq!(progress.after("[nccl-src] compiled big.cu"), Some(0.9));
    }
}
