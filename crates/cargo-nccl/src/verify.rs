//! `verify`: whether a library is right on the GPUs of this machine, and as fast as another.

use std::{path::Path, process::ExitCode};

use nccl_build::{
    Error,
    internal::{self, Manifest, Result},
};
use nccl_conformance::{Library, NO_GPU, Options, Status};
use serde_json::json;

use crate::{args::VerifyArgs, output::Output};

fn library_at(path: &Path) -> Result<Library> {
    Library::at(path)
        .map_err(|cause| Error::new(cause, "name a prefix that `cargo nccl build` filled, or a libnccl.so.2"))
}

/// For the plot, which may travel without the paths of this machine.
fn title(library: &Library) -> String {
    let manifest = library.path.ancestors().nth(2).and_then(|prefix| Manifest::read(prefix).ok());
    manifest.map_or_else(|| library.path.display().to_string(), |manifest| manifest.summary())
}

pub fn run(args: &VerifyArgs, output: &Output) -> Result<ExitCode> {
    let (library, against) =
        (library_at(args.prefix.path())?, args.against.as_deref().map(library_at).transpose()?);
    if !(0.0..=1000.0).contains(&args.tolerance) {
        return Err(Error::new(
            format!("--tolerance {} is not a percentage", args.tolerance),
            "give one such as 1 or 2.5",
        ));
    }
    let gpus = match nccl_conformance::gpus() {
        Ok(gpus) => gpus,
        Err(why) => {
            let reason = format!("no GPU ({why})");
            output.result(
                json!({ "format": 1, "passed": false, "skipped": reason }),
                format!("skipped: {reason}"),
            )?;
            return Ok(ExitCode::from(NO_GPU));
        }
    };
    let options = Options {
        library,
        against,
        ranks: args.ranks.map_or(gpus.max(2), usize::from),
        is_thorough: args.thorough,
        only: String::new(),
        seed: 1,
        timeout: args.timeout,
        tolerance: args.tolerance / 100.0,
        orders_sockets: false,
        program_links_nccl: false,
    };
    output.status(
        "Verifying",
        format!("{} with {} ranks on {gpus} GPU(s)", title(&options.library), options.ranks),
    );
    let report = nccl_conformance::verify(&options, gpus, &|run| match run.status {
        Status::Passed => output.status("Passed", run),
        Status::Skipped => output.status("Skipped", run),
        Status::Failed => output.status("Failed", run),
    });
    let report =
        report.map_err(|cause| Error::new(cause, "leave --against out, or build with one of those calls"))?;
    let json = serde_json::to_value(&report)
        .map_err(|error| Error::new(error.to_string(), "use paths that are UTF-8"))?;
    output.result(json, &report)?;
    match (&args.plot, &report.speed, &options.against) {
        (Some(path), Some(speed), Some(other)) => {
            let svg = nccl_conformance::svg(&speed.points, [&title(&options.library), &title(other)]);
            internal::write_atomically(path, svg.as_bytes(), false)?;
        }
        (Some(path), ..) => output.warn(format!("{} was not drawn, since nothing was timed", path.display())),
        _ => {}
    }
    Ok(ExitCode::from(u8::from(!report.passed)))
}
