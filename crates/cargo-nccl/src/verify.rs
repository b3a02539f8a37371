//! `verify`: whether a library is right on the GPUs of this machine or of a job, and as fast as another.

use std::{path::Path, process::ExitCode};

use nccl_build::{
    Error,
    internal::{self, Manifest, Result},
};
use nccl_conformance::{Crew, Job, Library, NO_GPU, Options, Role, Status};
use serde_json::json;

use crate::{args::VerifyArgs, output::Output};

fn library_at(path: &Path) -> Result<Library> {
    Library::at(path)
        .map_err(|cause| Error::new(cause, "name a prefix that `cargo nccl build` filled, or a libnccl.so.2"))
}

/// For the plot, which may travel without the paths of this machine.
fn title(library: &Library) -> String {
    let manifest = library.path.ancestors().nth(2).and_then(|prefix| Manifest::read(prefix).ok());
    manifest.map_or_else(|| library.path.display().to_string(), |manifest| manifest.plan.summary())
}

fn options(args: &VerifyArgs) -> Result<Options> {
    if !(0.0..=1000.0).contains(&args.tolerance) {
        return Err(Error::new(
            format!("--tolerance {} is not a percentage", args.tolerance),
            "give one such as 1 or 2.5",
        ));
    }
    if let (Some(only), Some(_)) = (&args.only, &args.against)
        && only != "timing"
    {
        return Err(Error::new(
            format!("--only {only} leaves out the timing that --against asks for"),
            "leave one of them out, or give --only timing",
        ));
    }
    Ok(Options {
        library: library_at(args.prefix.path())?,
        against: args.against.as_deref().map(library_at).transpose()?,
        is_thorough: args.thorough,
        only: args.only.clone().unwrap_or_default(),
        seed: 1,
        timeout: args.timeout,
        tolerance: args.tolerance / 100.0,
        orders_sockets: false,
        program_links_nccl: false,
    })
}

fn skip(reason: &str, output: &Output) -> Result<ExitCode> {
    output
        .result(json!({ "format": 1, "passed": false, "skipped": reason }), format!("skipped: {reason}"))?;
    Ok(ExitCode::from(NO_GPU))
}

fn run_in_job(args: &VerifyArgs, output: &Output) -> Result<ExitCode> {
    let job = Job::from_variables(|name| std::env::var(name).ok(), args.meet_at.as_deref()).map_err(|cause| {
        Error::new(cause, "start two ranks or more with srun, mpirun or torchrun, and name the host of rank 0 with --meet-at if that is not known")
    })?;
    let on_this_rank = |cause: &str, fix: &str| Error::new(format!("rank {}: {cause}", job.rank), fix);
    let options = options(args).map_err(|error| on_this_rank(error.problem(), error.fix()))?;
    let fix = "check that every rank starts, has a GPU and can reach rank 0; --meet-at names another address, and --timeout allows more time";
    match Crew::join(&job, &options).map_err(|cause| on_this_rank(&cause, fix))? {
        Role::Leads(mut crew) => {
            let led = lead(args, &options, &mut crew, output);
            crew.dismiss(*led.as_ref().unwrap_or(&1), "");
            led.map(ExitCode::from)
        }
        Role::Served(NO_GPU, why) if job.rank == 0 => skip(&why, output),
        // The launcher may end rank 0 before it has said so.
        Role::Served(1, why) if !why.is_empty() => Err(Error::new(why, fix)),
        Role::Served(status, _) => Ok(ExitCode::from(status)),
    }
}

pub fn run(args: &VerifyArgs, output: &Output) -> Result<ExitCode> {
    if args.ranks_from_env {
        return run_in_job(args, output);
    }
    let options = options(args)?;
    match Crew::on_this_machine(&options, args.ranks.map(usize::from)) {
        Ok(mut crew) => lead(args, &options, &mut crew, output).map(ExitCode::from),
        Err(why) => skip(&format!("no GPU ({why})"), output),
    }
}

/// Runs the checks, reports, and returns the exit status.
fn lead(args: &VerifyArgs, options: &Options, crew: &mut Crew, output: &Output) -> Result<u8> {
    output.status(
        "Verifying",
        format!("{} with {} ranks on {} GPU(s)", title(&options.library), crew.ranks(), crew.gpus),
    );
    let report = nccl_conformance::verify(options, crew, &|run| match run.status {
        Status::Passed => output.status("Passed", run),
        Status::Skipped => output.status("Skipped", run),
        Status::Failed => output.status("Failed", run),
    })?;
    let json = serde_json::to_value(&report)
        .map_err(|error| Error::new(error.to_string(), "use paths that are UTF-8"))?;
    output.result(json, &report)?;
    match (&args.plot, &report.speed, &options.against) {
        (Some(path), Some(speed), Some(other)) => {
            let svg = nccl_conformance::svg(&speed.points, [&title(&options.library), &title(other)]);
            internal::write(path, &svg)?;
        }
        (Some(path), ..) => output.warn(format!("{} was not drawn, since nothing was timed", path.display())),
        _ => {}
    }
    Ok(report.exit_status())
}
