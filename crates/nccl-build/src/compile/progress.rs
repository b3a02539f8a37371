//! Estimates the share of the work that is done, from the build tool's output.
//!
//! Counting steps would mislead: the few long ones come first.

/// Rough CPU seconds of a host file, on the scale of device_units.py.
const OTHER_STEP_SECONDS: f64 = 1.5;

pub(super) struct Progress {
    unit_seconds: Vec<(String, f64)>,
    total: f64,
    done: f64,
}

impl Progress {
    /// `pending` is the output of `ninja -n`, and `costs` the table that device_units.py writes.
    pub fn new(pending: &str, costs: &str, images: usize) -> Self {
        let rows = costs.lines().filter_map(|row| row.split_once('\t'));
        let unit_seconds = rows.filter_map(|(name, seconds)| {
            Some((
                name.to_owned(),
                seconds.parse::<f64>().ok()? * if name.ends_with(".cu") { images as f64 } else { 1.0 },
            ))
        });
        let mut progress = Self { unit_seconds: unit_seconds.collect(), total: 0.0, done: 0.0 };
        progress.total =
            pending.lines().filter(|line| line.starts_with('[')).map(|line| progress.seconds(line)).sum();
        progress
    }

    fn seconds(&self, step: &str) -> f64 {
        let unit = self.unit_seconds.iter().find(|(name, _)| step.contains(name));
        unit.map_or(OTHER_STEP_SECONDS, |(_, seconds)| *seconds)
    }

    /// The share that is done, if this line reports a step.
    pub fn after(&mut self, line: &str) -> Option<f64> {
        let status = line.strip_prefix('[')?.split_once(']')?.0;
        if let Some(percent) = status.strip_suffix('%') {
            return percent.trim().parse::<f64>().ok().map(|percent| percent / 100.0);
        }
        status.split_once('/')?;
        self.done += self.seconds(line);
        Some((self.done / self.total).min(1.0))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn steps_count_by_their_cost() {
        let mut progress =
            super::Progress::new("[] Building big.cu.o\n[] Building init.cc.o\n", "big.cu\t6.75\n", 2);
        assert_eq!(progress.after("warning: [x]"), None);
        assert!((progress.after("[1/2] Building big.cu.o").unwrap() - 0.9).abs() < 1e-9);
        assert_eq!(progress.after("[ 42%] Building"), Some(0.42));
    }
}
