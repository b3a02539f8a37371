//! Checks that a libnccl computes the right results, refuses the calls that it does not hold, and is as fast
//! as another. It is the engine of `cargo nccl verify`, and may change in any release.
//!
//! The calls are made in worker processes, which are the calling program started again. So that program
//! must call [`work_if_asked`] before all else.

mod cases;
mod check;
mod cuda;
mod data;
mod evidence;
mod hazards;
mod layout;
mod nccl;
mod plot;
mod ranks;
mod report;
mod speed;
mod supervisor;
mod task;
mod timing;
mod verification;

use std::{
    fs,
    path::{Path, PathBuf},
    process::ExitCode,
};

use nccl_build::{Kernels, internal::Manifest};
use task::{Message, Task, Way, Work};
pub use {
    evidence::Parts,
    plot::svg,
    report::{Report, Run, Speed, Status},
    speed::Point,
};

type Result<T> = std::result::Result<T, String>;

/// The exit status that test harnesses read as "skipped".
pub const NO_GPU: u8 = 77;

/// A libnccl, and what it holds.
pub struct Library {
    /// Of the shared library.
    pub path: PathBuf,
    /// It must refuse every other call.
    pub kernels: Kernels,
    is_older_code: bool,
}

impl Library {
    /// `path` is a shared library, or a folder with one in it or in its `lib`. The manifest beside it says
    /// what it holds. Any other library must hold everything.
    pub fn at(path: &Path) -> Result<Self> {
        let places =
            ["lib/libnccl.so.2", "libnccl.so.2", "nvidia/nccl/lib/libnccl.so.2"].map(|name| path.join(name));
        let file = places.iter().map(PathBuf::as_path).chain([path]).find(|place| place.is_file());
        let path = file
            .and_then(|file| file.canonicalize().ok())
            .ok_or(format!("there is no libnccl.so.2 at {}", path.display()))?;
        let plan = path
            .ancestors()
            .nth(2)
            .and_then(|prefix| Manifest::read(prefix).ok())
            .map(|manifest| manifest.plan);
        let is_before_sm_90 = |gencode: &String| {
            let digits =
                gencode.trim_start_matches("arch=compute_").split(|c: char| !c.is_ascii_digit()).next();
            digits.and_then(|digits| digits.parse::<u32>().ok()).is_some_and(|number| number < 90)
        };
        let kernels = plan.as_ref().and_then(|plan| plan.kernels.parse().ok()).unwrap_or_else(Kernels::all);
        Ok(Self {
            path,
            kernels,
            is_older_code: plan.is_some_and(|plan| plan.gencode.iter().all(is_before_sm_90)),
        })
    }
}

/// What to verify, and how.
pub struct Options {
    /// The one to check.
    pub library: Library,
    /// One to time it against.
    pub against: Option<Library>,
    /// With fewer GPUs than this, ranks share them.
    pub ranks: usize,
    /// Each call in every shape, and not in one for each run.
    pub is_thorough: bool,
    /// Only the runs whose names contain this.
    pub only: String,
    /// Of the random data.
    pub seed: u64,
    /// Seconds without progress that count as a hang.
    pub timeout: u64,
    /// The slowdown that passes beyond the spread, as a share.
    pub tolerance: f64,
    /// This program has a `recv` with which LL128 is safe over sockets.
    pub orders_sockets: bool,
    /// This program is linked to a libnccl of its own.
    pub program_links_nccl: bool,
}

/// How many GPUs there are, or why there is none.
pub fn gpus() -> Result<usize> {
    cuda::Cuda::load()?.device_count()
}

/// Calls `on_run` as each run ends. An error means that the options cannot be followed.
pub fn verify(options: &Options, gpus: usize, on_run: &dyn Fn(&Run)) -> Result<Report> {
    let Library { path, kernels, .. } = &options.library;
    let report = Report {
        format: 1,
        library: path.clone(),
        kernels: kernels.to_string(),
        gpus,
        ranks: options.ranks,
        ..Report::default()
    };
    let mut verification = verification::Verification { options, report, on_run };
    let way = verification.check_all();
    // The time of a wrong result says nothing.
    if let Some(other) = options.against.as_ref().filter(|_| verification.report.failures().is_empty()) {
        verification.compare(other, way)?;
    }
    let mut report = verification.report;
    report.not_run = report.ran.others(&fs::read(path).unwrap_or_default());
    report.passed = report.failures().is_empty();
    Ok(report)
}

fn work(task: &Task) -> Result<Result<()>> {
    let ranks = match ranks::Ranks::connect(task)? {
        Ok(ranks) => ranks,
        Err(why) => return Ok(Err(why)),
    };
    let done = match &task.work {
        Work::Timing { calls, with_windows } => Ok(timing::run(&ranks, task, calls, *with_windows)?),
        _ => check::run(&ranks, task)?,
    };
    ranks.destroy().map(|()| done)
}

/// If this process was started as a worker, does its task and returns its exit status.
/// `order_sockets` is called before LL128 is forced over sockets.
pub fn work_if_asked(order_sockets: fn()) -> Option<ExitCode> {
    let task: Task = serde_json::from_str(&std::env::var(task::VARIABLE).ok()?).ok()?;
    if task.work.forces_ll128() && task.way == Way::Sockets {
        order_sockets();
    }
    let last = match work(&task) {
        Ok(Ok(())) => Message::Done,
        Ok(Err(why)) => Message::Skipped(why),
        Err(why) => Message::Failed(why),
    };
    last.send();
    Some(ExitCode::from(u8::from(last != Message::Done)))
}
