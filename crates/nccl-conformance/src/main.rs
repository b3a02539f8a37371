//! Checks that a libnccl computes the right results, and refuses the calls that it does not hold.

#[cfg(unix)]
mod ordered_recv;

use std::{path::PathBuf, process::ExitCode};

use clap::Parser;
use nccl_build::Kernels;
use nccl_conformance::{Crew, Library, NO_GPU, Options};

/// Check a libnccl against a CPU reference.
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
    /// Run each call in one shape under each setting, and not in all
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
}

/// The library that this program is linked to, or else the one that the loader finds.
fn usual_library() -> Result<PathBuf, String> {
    #[cfg(feature = "nccl-src")]
    return Ok(nccl_sys::loaded_library().path);
    #[cfg(not(feature = "nccl-src"))]
    {
        // SAFETY: the user asks for this library to be run.
        let _loaded =
            unsafe { libloading::Library::new("libnccl.so.2") }.map_err(|error| error.to_string())?;
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
        let path = maps
            .lines()
            .filter(|line| line.contains("/libnccl.so"))
            .find_map(|line| Some(&line[line.find('/')?..]));
        path.map(PathBuf::from).ok_or("the loader's libnccl.so.2 has another name; give --library".into())
    }
}

/// What to print, and the exit status.
fn run(args: Args) -> Result<(String, u8), String> {
    let mut library = Library::at(&args.library.map_or_else(usual_library, Ok)?)?;
    library.kernels = args.kernels.unwrap_or(library.kernels);
    let options = Options {
        library,
        against: None,
        is_thorough: !args.quick,
        only: args.only.unwrap_or_default(),
        seed: args.seed,
        timeout: args.timeout,
        tolerance: 0.0,
        orders_sockets: cfg!(unix),
        program_links_nccl: cfg!(feature = "nccl-src"),
    };
    let mut crew = match Crew::on_this_machine(&options, Some(args.ranks.into())) {
        Ok(crew) => crew,
        Err(why) => return Ok((format!("skipped: no GPU ({why})"), NO_GPU)),
    };
    let report = nccl_conformance::verify(&options, &mut crew, &|run| println!("{run}"))
        .map_err(|error| error.to_string())?;
    Ok((report.to_string(), report.exit_status()))
}

fn main() -> ExitCode {
    let order_sockets = || {
        #[cfg(unix)]
        ordered_recv::enable();
    };
    if let Some(status) = nccl_conformance::work_if_asked(order_sockets) {
        return status;
    }
    let (printed, status) = run(Args::parse()).unwrap_or_else(|why| (format!("FAILED: {why}"), 1));
    println!("{printed}");
    ExitCode::from(status)
}
