//! Checks that a libnccl computes the right results, refuses the calls that it does not hold, and is as fast
//! as another. It is the engine of `cargo nccl verify`, and may change in any release.
//!
//! The calls are made in worker processes, which are the calling program started again. So that program
//! must call [`work_if_asked`] before all else.

mod crew;
mod evidence;
mod plot;
mod report;
mod settings;
mod speed;
mod task;
mod verdict;
mod verification;
mod worker;

use std::{
    fs,
    path::{Path, PathBuf},
};

use nccl_build::{Error, Kernels, internal::Manifest};
pub use {
    crew::{Crew, Job, Member, Role},
    evidence::Parts,
    plot::svg,
    report::{Report, Run, Speed, Status},
    speed::{Finding, Point},
    worker::work_if_asked,
};

type Result<T, E = String> = std::result::Result<T, E>;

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
    /// `path` is a shared library, an environment, or a folder with one in it or in its `lib`. The manifest next to it
    /// says what it holds. Any other library must hold everything.
    pub fn at(path: &Path) -> Result<Self> {
        let (folder, name) = if cfg!(windows) { ("bin", "nccl.dll") } else { ("lib", "libnccl.so.2") };
        let places =
            [folder, "", &format!("nvidia/nccl/{folder}")].map(|folder| path.join(folder).join(name));
        let installed = nccl_build::internal::library_in(path);
        let file =
            places.iter().chain(&installed).map(PathBuf::as_path).chain([path]).find(|place| place.is_file());
        let path = file
            .and_then(|file| file.canonicalize().ok())
            .ok_or(format!("there is no {name} at {}", path.display()))?;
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
    /// Each call in every shape, and not in one for each run.
    pub is_thorough: bool,
    /// Only the runs whose names contain this.
    pub only: String,
    /// Of the random data.
    pub seed: u64,
    /// Seconds without progress that count as a hang.
    pub timeout: u64,
    /// The slowdown that passes, as a share.
    pub tolerance: f64,
    /// This program has a `recv` with which LL128 is safe over sockets.
    pub orders_sockets: bool,
    /// This program is linked to a libnccl of its own.
    pub program_links_nccl: bool,
}

/// Calls `on_run` as each run ends. An error means that the options cannot be followed.
pub fn verify(options: &Options, crew: &mut Crew, on_run: &dyn Fn(&Run)) -> Result<Report, Error> {
    // Now, since a launcher leaves no time once a rank is lost.
    let symmetric_kernels =
        evidence::symmetric_kernels_in(&fs::read(&options.library.path).unwrap_or_default());
    let mut verification = verification::Verification::new(options, crew, on_run);
    verification.check_all();
    let so_far = &verification.report;
    // The time of a wrong result says nothing.
    let is_right = so_far.strays().is_empty() && so_far.runs.iter().all(|run| run.status != Status::Failed);
    if let Some(other) = options.against.as_ref().filter(|_| is_right) {
        verification.compare(other)?;
    }
    let mut report = verification.report;
    if report.runs.is_empty() && report.speed.is_none() && report.strays().is_empty() {
        let cause = format!("no run here has `{}` in its name", options.only);
        return Err(Error::new(cause, "leave --only out, and see the names; `timing` needs --against"));
    }
    if report.has_result() || !report.strays().is_empty() {
        report.skipped = None;
    }
    report.passed = report.failures().is_empty() && report.skipped.is_none();
    report.not_run = report.ran.others(&symmetric_kernels);
    Ok(report)
}
