//! What came of a verification.

use std::{collections::BTreeSet, fmt, path::PathBuf};

use serde::Serialize;

use crate::{
    crew::{Member, name_ranks},
    evidence::Parts,
    speed::{Finding, Point},
};

/// How a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs)]
pub enum Status {
    Passed,
    Skipped,
    Failed,
}

/// One communicator's calls.
#[derive(Clone, Debug, Serialize)]
pub struct Run {
    /// What the ranks were to talk through, and the settings.
    pub name: String,
    /// It has passed only if the log shows that what it is named for ran.
    pub status: Status,
    /// Why it was skipped or failed.
    pub reason: Option<String>,
    /// How many calls or groups gave the right result.
    pub right: usize,
    /// How many were refused, as they must be.
    pub refused: usize,
    /// For how many NCCL had no such algorithm.
    pub unavailable: usize,
    /// From NCCL's log.
    pub ran: Parts,
    /// Its wall time.
    pub seconds: f64,
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, right, refused, unavailable, seconds, .. } = self;
        if let Some(reason) = &self.reason {
            return write!(f, "{name}: {reason}");
        }
        let proof = self
            .ran
            .transports
            .iter()
            .chain(&self.ran.symmetric_kernels)
            .cloned()
            .collect::<Vec<_>>()
            .join(" ");
        let via = if proof.is_empty() { String::new() } else { format!(", via {proof}") };
        write!(
            f,
            "{name}: {right} right, {refused} refused, {unavailable} with no such algorithm{via} ({seconds:.0} s)"
        )
    }
}

/// Two libraries, timed in turn.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Speed {
    /// The other library.
    pub against: PathBuf,
    /// What both talked through, from their logs.
    pub transports: BTreeSet<String>,
    /// How many processes timed them. Calls that were soon decided had fewer.
    pub rounds: usize,
    /// As a share, such as 0.01.
    pub tolerance: f64,
    /// By call, kind of memory and size.
    pub points: Vec<Point>,
}

/// It serialises as `cargo nccl verify --json` prints it.
#[derive(Clone, Debug, Default, Serialize)]
#[allow(missing_docs)]
pub struct Report {
    pub format: u32,
    pub library: PathBuf,
    pub version: Option<i32>,
    pub kernels: String,
    pub gpus: usize,
    pub ranks: usize,
    /// The ranks of a launcher's job.
    pub members: Vec<Member>,
    /// The user's variables that were not followed, since the runs choose those things.
    pub set_aside: BTreeSet<String>,
    pub runs: Vec<Run>,
    /// Calls that the release or the GPU does not have.
    pub lacks: BTreeSet<String>,
    pub ran: Parts,
    pub not_run: Parts,
    pub speed: Option<Speed>,
    /// Why no run could be made, where that is no fault of the library.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skipped: Option<String>,
    pub passed: bool,
}

impl Report {
    /// A line for each library that is not the one that most ranks have.
    pub fn strays(&self) -> Vec<String> {
        let strays = |what: &str, hash: fn(&Member) -> &str| {
            let holders = |wanted: &str| {
                self.members
                    .iter()
                    .filter(|member| hash(member) == wanted)
                    .map(|member| member.rank)
                    .collect::<Vec<_>>()
            };
            let usual =
                self.members.iter().rev().map(hash).max_by_key(|own| holders(own).len()).unwrap_or_default();
            let others: BTreeSet<_> = self.members.iter().map(hash).filter(|own| *own != usual).collect();
            let line = |own| {
                format!(
                    "the {what} of {} differs: its SHA-256 starts with {own:.12}, not {usual:.12}",
                    name_ranks(holders(own), &self.members)
                )
            };
            others.into_iter().map(line).collect::<Vec<_>>()
        };
        let of_against =
            strays("--against library", |member| member.against_sha256.as_deref().unwrap_or("none"));
        [strays("library", |member| &member.sha256), of_against].concat()
    }

    pub(crate) fn has_result(&self) -> bool {
        self.speed.is_some() || self.runs.iter().any(|run| run.status != Status::Skipped)
    }

    /// A line for each thing that keeps it from passing.
    pub fn failures(&self) -> Vec<String> {
        let runs = self.runs.iter().filter(|run| run.status == Status::Failed).map(Run::to_string);
        let slower = self.speed.iter().flat_map(|speed| &speed.points).filter(|point| point.slower);
        let slower = slower.map(|point| {
            format!("{} of {} takes {:.3} times as long", point.series(), point.size(), point.ratio)
        });
        let is_empty = !self.has_result() && self.skipped.is_none();
        self.strays()
            .into_iter()
            .chain(runs)
            .chain(slower)
            .chain(is_empty.then(|| "no run could be made".into()))
            .collect()
    }

    /// 0 if it passed, 1 if not, and 77 if the GPUs could not be used.
    pub fn exit_status(&self) -> u8 {
        if self.skipped.is_some() { crate::NO_GPU } else { u8::from(!self.passed) }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |names: &BTreeSet<String>| {
            if names.is_empty() {
                "none".into()
            } else {
                names.iter().cloned().collect::<Vec<_>>().join(", ")
            }
        };
        writeln!(
            f,
            "library: {}\nversion: {}\nkernels: {}",
            self.library.display(),
            self.version.unwrap_or(0),
            self.kernels
        )?;
        writeln!(f, "{} ranks on {} GPU(s)", self.ranks, self.gpus)?;
        if !self.set_aside.is_empty() {
            writeln!(f, "settings that were set aside: {}", list(&self.set_aside))?;
        }
        for ((kind, ran), (_, others)) in self.ran.rows().into_iter().zip(self.not_run.rows()) {
            writeln!(f, "{kind} that ran: {}\n  not run: {}", list(ran), list(others))?;
        }
        self.lacks
            .iter()
            .try_for_each(|name| writeln!(f, "skipped: {name}, which this release or GPU lacks"))?;
        self.runs
            .iter()
            .filter(|run| run.status == Status::Skipped)
            .try_for_each(|run| writeln!(f, "skipped: {run}"))?;
        if let Some(Speed { against, transports, rounds, tolerance, points }) = &self.speed {
            writeln!(
                f,
                "against: {}\n{rounds} rounds via {}, with a tolerance of {}%",
                against.display(),
                list(transports),
                tolerance * 100.0
            )?;
            writeln!(
                f,
                "{:<25} {:>8} {:>9} {:>9} {:>8} {:>8} {:>6} {:>14}",
                "call", "size", "us", "against", "bus GB/s", "against", "ratio", "interval"
            )?;
            for point in points {
                let Point {
                    microseconds: [time, other_time],
                    bus_bandwidth: [rate, other_rate],
                    ratio,
                    interval: [low, high],
                    verdict,
                    ..
                } = point;
                write!(
                    f,
                    "{:<25} {:>8} {time:>9.2} {other_time:>9.2} {rate:>8.2} {other_rate:>8.2}",
                    point.series(),
                    point.size()
                )?;
                writeln!(f, " {ratio:>6.3} {low:.3} to {high:.3}  {verdict}")?;
            }
            let in_doubt = points.iter().filter(|point| point.verdict == Finding::CannotTell);
            if let Some(worst) = in_doubt.clone().map(|point| point.interval[1]).reduce(f64::max) {
                let (count, all) = (in_doubt.count(), points.len());
                writeln!(
                    f,
                    "cannot tell for {count} of {all}: they may take up to {worst:.3} times as long"
                )?;
            }
        }
        let [right, refused] = [|run: &Run| run.right, |run: &Run| run.refused]
            .map(|count| self.runs.iter().map(count).sum::<usize>());
        match (&self.failures()[..], &self.skipped) {
            ([], Some(why)) => write!(f, "skipped: {why}"),
            ([], _) if right == 0 => write!(f, "PASSED: no call was found slower; results were not checked"),
            ([], _) => write!(f, "PASSED: {right} right, {refused} refused, no wrong result, no hang"),
            (failures, _) => write!(f, "FAILED: {}", failures.join("\nFAILED: ")),
        }
    }
}
