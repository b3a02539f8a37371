//! `trace`: the kernel selection that a run needs, from NCCL's own log of its calls.

mod command;
mod log;

use std::{
    env,
    ffi::OsString,
    fs::{self, File},
    io::{self, BufRead, BufReader, Read, Write},
    path::{Path, PathBuf},
    process::{Command, ExitCode, ExitStatus},
};

use log::Calls;
use nccl_build::{
    Error, Kernels,
    internal::{IoResultExt, Result},
};
use serde_json::json;

use crate::{args::TraceArgs, output::Output};

fn read_log(calls: &mut Calls, path: &Path) -> Result<()> {
    const GZIP_MARK: [u8; 2] = [0x1f, 0x8b];
    let mut read = |stream: &mut dyn Read| {
        let mut stream = BufReader::new(stream);
        match stream.fill_buf()?.starts_with(&GZIP_MARK) {
            true => calls.read(flate2::bufread::MultiGzDecoder::new(stream)),
            false => calls.read(stream),
        }
    };
    if path == Path::new("-") {
        read(&mut io::stdin())
    } else {
        File::open(path).and_then(|mut file| read(&mut file))
    }
    .cannot("read", path)
}

/// NCCL writes all to the one file, so what the user would have seen of it is passed on.
/// Returns whether it has a line of the level INFO.
fn pass_on(log: &Path) -> io::Result<bool> {
    const LONGEST_LINE: u64 = 1 << 16;
    let wants_all =
        env::var("NCCL_DEBUG").is_ok_and(|level| ["INFO", "TRACE"].contains(&&*level.to_uppercase()));
    let (mut file, mut line, mut has_info) = (BufReader::new(File::open(log)?), Vec::new(), false);
    while (&mut file).take(LONGEST_LINE).read_until(b'\n', &mut line)? > 0 {
        let has = |text: &str| memchr::memmem::find(&line, text.as_bytes()).is_some();
        if has("NCCL WARN") || wants_all && !has(": opCount ") {
            // Nobody may be listening, and the selection is still wanted.
            _ = io::stderr().write_all(&line);
        }
        has_info |= has("NCCL INFO");
        line.clear();
    }
    Ok(has_info)
}

/// How it ended, and whether NCCL logged at the level that was asked for.
fn run_traced(command: &[OsString], calls: &mut Calls, output: &Output) -> Result<(ExitStatus, bool)> {
    let logs = tempfile::tempdir().cannot("create a folder in", &env::temp_dir())?;
    if env::var_os("NCCL_DEBUG_FILE").is_some() {
        output.warn("NCCL_DEBUG_FILE is not written during a trace; `trace --log` reads such files");
    }
    let subsystems =
        env::var("NCCL_DEBUG_SUBSYS").ok().filter(|list| !list.is_empty() && !list.starts_with('^'));
    let mut child = Command::new(&command[0]);
    child.args(&command[1..]).stdout(io::stderr()).env("NCCL_DEBUG", "INFO");
    child.env("NCCL_DEBUG_SUBSYS", subsystems.map_or("COLL".into(), |list| format!("{list},COLL")));
    child.env("NCCL_DEBUG_FILE", logs.path().join("%h.%p.log"));
    // A signal is how a long run is ended, and the calls so far still count.
    let (status, has_orphans) = command::run(&mut child).cannot("run", Path::new(&command[0]))?;
    if has_orphans {
        output.warn(
            "processes that the command started are still running, and their later calls are not counted",
        );
    }
    let paths: Vec<PathBuf> =
        fs::read_dir(logs.path()).cannot("list", logs.path())?.flatten().map(|entry| entry.path()).collect();
    let mut has_logged = false;
    for path in paths {
        has_logged |= pass_on(&path).cannot("read", &path)?;
        read_log(calls, &path)?;
    }
    Ok((status, has_logged || calls.seen > 0))
}

/// As a shell reports it.
fn exit_code(status: ExitStatus) -> ExitCode {
    #[cfg(unix)]
    if let Some(signal) = std::os::unix::process::ExitStatusExt::signal(&status) {
        return ExitCode::from(128 + signal as u8);
    }
    ExitCode::from(status.code().unwrap_or(1) as u8)
}

fn report(calls: &Calls, output: &Output) -> Result<()> {
    for name in &calls.unknown {
        output.warn(format!(
            "the log has {name}, which is unknown to nccl-src; no term names it, so check that your source has it"
        ));
    }
    if let (count, Some(example)) = &calls.unreadable {
        output.warn(format!("{count} line(s) name a call but cannot be read, such as: {example}"));
    }
    let counts = calls.counts();
    if counts.is_empty() {
        return Err(Error::new(
            "no NCCL call that needs a kernel was found",
            "run the program on two or more ranks with NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=COLL set on every node, \
             and give its output to `cargo nccl trace --log`",
        ));
    }
    let kernels = calls.kernels();
    let (selected, all) = (kernels.function_count(), Kernels::all().function_count());
    let rows: String = counts.iter().map(|(term, count)| format!("{count:>12} {term}\n")).collect();
    output.details(format!(
        "{:>12} call\n{rows}This compiles {selected} of {all} device functions. A trace covers only the paths that ran.",
        "count"
    ));
    let calls: serde_json::Map<_, _> = counts.into_iter().map(|(term, count)| (term, count.into())).collect();
    output.result(
        json!({ "format": 1, "kernels": kernels.to_string(), "calls": calls, "device_functions": selected }),
        kernels,
    )
}

pub fn run(args: &TraceArgs, output: &Output) -> Result<ExitCode> {
    let mut calls = Calls::default();
    for path in &args.log {
        let before = calls.seen;
        read_log(&mut calls, path)?;
        if calls.is_folded {
            return Err(Error::new(
                format!(
                    "Ray has folded calls in {} into `[repeated Nx across cluster]`, so some are missing",
                    path.display()
                ),
                "run the job again with RAY_DEDUP_LOGS=0, or with NCCL_DEBUG_FILE set, and give that file to --log",
            ));
        } else if calls.seen == before {
            output.warn(format!("{} has no NCCL call", path.display()));
        }
    }
    let traced = args.log.is_empty().then(|| run_traced(&args.command, &mut calls, output)).transpose()?;
    let (status, has_logged) = traced.unzip();
    let reported = match has_logged {
        Some(false) => Err(Error::new(
            "no log was written: the command made no NCCL call, or a launcher overrides NCCL_DEBUG or NCCL_DEBUG_FILE",
            "leave those unset in its scripts; or set NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=COLL there, \
             and give the output to `cargo nccl trace --log`",
        )),
        _ => report(&calls, output),
    };
    let Some(failed) = status.filter(|status| !status.success()) else {
        return reported.map(|()| ExitCode::SUCCESS);
    };
    reported.unwrap_or_else(|error| output.error(&error));
    output.warn(format!("the command failed ({failed}), so it may not have made all its calls"));
    Ok(exit_code(failed))
}
