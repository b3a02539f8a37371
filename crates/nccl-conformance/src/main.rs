//! Checks that a libnccl computes the right results, and refuses the calls that it does not hold.

mod cases;
mod cuda;
mod data;
mod layout;
mod newer_calls;
mod ordered_recv;
mod rank;
mod supervisor;

use std::{path::PathBuf, process::ExitCode};

use clap::Parser;
use nccl_build::Kernels;

type Result<T> = std::result::Result<T, String>;

/// The exit status that test harnesses read as "skipped".
const NO_GPU: u8 = 77;

/// Check a libnccl against a CPU reference, with one process per rank.
///
/// Ranks share GPUs if there are too few. Exits with 0 if all is right, 1 if not,
/// and 77 if there is no GPU.
#[derive(Parser)]
#[command(version)]
struct Args {
    /// How many ranks to run
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u16).range(2..))]
    ranks: u16,
    /// The libnccl.so to test [default: the one that the loader finds]
    #[arg(long, value_name = "FILE")]
    library: Option<PathBuf>,
    /// What the library holds. It must refuse the rest [default: from its manifest, or `all`]
    #[arg(long, value_name = "TERMS")]
    kernels: Option<Kernels>,
    /// Run each call at one size under each setting, and not at all sizes
    #[arg(long)]
    quick: bool,
    /// Run only under the settings whose names contain this, such as `LL128` or `Tree`
    #[arg(long, value_name = "TEXT")]
    only: Option<String>,
    /// Seed of the random data
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Seconds without progress that count as a hang
    #[arg(long, default_value_t = 60, value_name = "SECONDS")]
    timeout: u64,
    /// The library's code is from before sm_90, and so has no FP8, and no LL128 on a newer GPU
    #[arg(long, hide = true)]
    older_code: bool,
    /// Be this rank
    #[arg(long, hide = true, requires = "setting")]
    rank: Option<usize>,
    /// Index of the setting to run under
    #[arg(long, hide = true)]
    setting: Option<usize>,
}

fn main() -> ExitCode {
    let args = Args::parse();
    if let (Some(rank), Some(setting)) = (args.rank, args.setting) {
        return rank::main(&args, rank, &cases::SETTINGS[setting]);
    }
    let gpus = match cuda::Cuda::load().and_then(|cuda| cuda.device_count()) {
        Ok(gpus) => gpus,
        Err(why) => {
            println!("skipped: no GPU ({why})");
            return ExitCode::from(NO_GPU);
        }
    };
    match supervisor::run(&args, gpus) {
        Ok(()) => ExitCode::SUCCESS,
        Err(why) => {
            println!("FAILED: {why}");
            ExitCode::FAILURE
        }
    }
}
