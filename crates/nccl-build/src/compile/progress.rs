//! The share of the work that is done, from the launcher's lines.

use std::collections::BTreeSet;

pub(super) enum Progress {
    /// build.py knows the cost of each step, and prints the share.
    Reported,
    /// Each source counts the same, and one whose object is reused not at all.
    Counted { left: BTreeSet<String>, done: usize },
}

impl Progress {
    pub fn evenly(sources: impl IntoIterator<Item = String>) -> Self {
        Self::Counted { left: sources.into_iter().collect(), done: 0 }
    }

    /// The share that is done, if this line changes it.
    pub fn after(&mut self, line: &str) -> Option<f64> {
        let (verb, rest) = line.split_once("[nccl-src] ")?.1.split_once(' ')?;
        match self {
            Self::Reported => rest.parse().ok().filter(|_| verb == "done"),
            Self::Counted { left, done } => (left.remove(rest) && verb == "compiled").then(|| {
                *done += 1;
                *done as f64 / (*done + left.len()) as f64
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Progress;

    #[test]
    fn reused_objects_do_not_count() {
        let mut progress = Progress::evenly(["a.cu", "b.cc", "old.cu"].map(String::from));
        assert_eq!(progress.after("Compiling a.cu"), None);
        assert_eq!(progress.after("[nccl-src] reused old.cu"), None);
        assert_eq!(progress.after("[nccl-src] compiled a.cu"), Some(0.5));
        assert_eq!(Progress::Reported.after("[nccl-src] compiled 1"), None);
        assert_eq!(Progress::Reported.after("[nccl-src] done 0.2500"), Some(0.25));
    }
}
