//! Asks sccache about its cluster, and about where the compiles ran. By itself it falls back to this machine in silence.

use std::{process::Command, sync::Mutex};

use serde_json::Value;

use super::{log::Ended, processes::Processes};
use crate::{platform, prelude::*};

/// sccache puts this before what a compiler printed in the cluster, if that failed.
const FAILED_ELSEWHERE: &str = "Job failed on server";

#[derive(Clone, Copy)]
pub(crate) struct Cluster {
    pub servers: u64,
    pub cores: u64,
}

/// Each program that nvcc starts counts as one compile.
#[derive(Clone, Copy)]
pub(crate) struct Counts {
    pub elsewhere: u64,
    pub cached: u64,
    pub here: u64,
}

pub(crate) struct Sccache {
    program: PathBuf,
    /// `None` if it is set up for none. One that does not answer has no servers.
    pub cluster: Option<Cluster>,
    /// Its totals when this build started.
    earlier: [u64; 3],
    /// What each compile printed that failed with the cluster.
    failures: Mutex<Vec<String>>,
}

fn ask(processes: &Processes<'_>, program: &Path, question: &[&str]) -> Result<Value> {
    let mut command = processes.command(program);
    command.args(question);
    let Ended { succeeded, printed, .. } = processes.run(command)?;
    let answer = printed.lines().find_map(|line| serde_json::from_str(line).ok()).filter(|_| succeeded);
    let printed = printed.trim().replace('\n', "\n  ");
    let fix = "correct its set-up, or unset NCCL_SRC_LAUNCHER";
    answer.ok_or_else(|| error!(Tool: "sccache does not start: {printed}"; fix: "{fix}"))
}

/// The compiles that it has sent out, found in its cache, and not found there.
fn totals(processes: &Processes<'_>, program: &Path) -> Result<[u64; 3]> {
    let answer = ask(processes, program, &["--show-stats", "--stats-format=json"])?;
    Ok(["dist_compiles", "cache_hits/counts", "cache_misses/counts"].map(|name| {
        let counts = answer.pointer(&format!("/stats/{name}")).and_then(Value::as_object);
        counts.into_iter().flat_map(|counts| counts.values()).filter_map(Value::as_u64).sum()
    }))
}

/// sccache has no switch for this. It cannot send a variable that is not text, and then compiles here.
pub(super) fn keep_here(compile: &mut Command) {
    compile.env("NCCL_SRC_HERE", platform::not_text());
}

impl Sccache {
    /// This starts its daemon, with every variable that the daemon may need.
    pub fn connect(processes: &Processes<'_>, program: &Path) -> Result<Self> {
        let status = ask(processes, program, &["--dist-status"])?;
        let count = |name| status["SchedulerStatus"][1][name].as_u64().unwrap_or(0);
        let [servers, cores] = ["num_servers", "num_cpus"].map(count);
        let earlier = totals(processes, program)?;
        let cluster = status.get("Disabled").is_none().then_some(Cluster { servers, cores });
        Ok(Self { program: program.into(), cluster, earlier, failures: Mutex::default() })
    }

    /// Why no compile can run in the cluster that it is set up for.
    pub fn check_cluster(&self) -> Result<()> {
        bail_if!(self.cluster.is_some_and(|cluster| cluster.servers == 0),
            "sccache's scheduler does not answer, or has no server";
            fix: "start them, or correct `scheduler_url`; `sccache --dist-status` shows what sccache sees");
        Ok(())
    }

    pub(super) fn note_failure(&self, printed: String) {
        self.failures.lock().expect("no step panics").push(printed);
    }

    /// The start of what the first compile printed that failed with the cluster.
    pub fn first_failure(&self) -> Option<String> {
        let failures = self.failures.lock().expect("no step panics");
        let lines = failures.first()?.lines().filter(|line| !line.trim().is_empty());
        Some(format!("{:.300}", Vec::from_iter(lines.take(2)).join(" ")))
    }

    /// Since this build started. They include whatever else the same daemon has compiled meanwhile.
    pub fn counts(&self, processes: &Processes<'_>) -> Result<Counts> {
        let now = totals(processes, &self.program)?;
        let [sent, cached, compiled] = [0, 1, 2].map(|kind| now[kind].saturating_sub(self.earlier[kind]));
        let failures = self.failures.lock().expect("no step panics");
        let failed = failures.iter().filter(|printed| printed.contains(FAILED_ELSEWHERE)).count();
        let elsewhere = sent.saturating_sub(failed as u64);
        Ok(Counts { elsewhere, cached, here: compiled.saturating_sub(elsewhere) })
    }
}

impl fmt::Display for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} server(s) with {} cores", self.servers, self.cores)
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { elsewhere, cached, here } = self;
        write!(f, "{elsewhere} compiles ran elsewhere, {cached} were cached, and {here} ran here")
    }
}
