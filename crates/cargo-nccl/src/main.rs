//! `cargo nccl`: builds, inspects and packs NCCL. Results go to stdout and the rest to stderr.

mod args;
mod build;
mod bundle;
mod cache;
mod debug_files;
mod doctor;
mod elf;
mod env;
mod faults;
mod identity;
mod inspect;
mod names;
mod output;
mod pack;
mod project;
mod toolchain;
mod trace;
mod verify;
mod wheel;

use std::process::ExitCode;

use args::{Cli, Command};
use clap::{CommandFactory, FromArgMatches};
use names::Names;
use nccl_build::internal::Result;
use output::Output;

fn run(command: Command, output: &Output) -> Result<ExitCode> {
    let finished = match command {
        Command::Trace(args) => return trace::run(&args, output),
        Command::Verify(args) => return verify::run(&args, output),
        Command::Build(args) => build::build(&args, output),
        Command::Plan(args) => build::plan(&args, output),
        Command::Checkout(args) => build::checkout(&args, output),
        Command::Vendor(args) => build::vendor(&args, output),
        Command::Doctor(args) => doctor::run(args, output),
        Command::Toolchain(action) => toolchain::run(&action, output),
        Command::Env(args) => env::run(args.path(), output),
        Command::Inspect(args) => inspect::run(args.path(), output),
        Command::Pack(args) => pack::run(&args, output),
        Command::Cache(args) => cache::run(&args, output),
    };
    finished.map(|()| ExitCode::SUCCESS)
}

fn main() -> ExitCode {
    if let Some(status) = nccl_conformance::work_if_asked(|| {}) {
        return status;
    }
    let mut arguments: Vec<_> = std::env::args_os().collect();
    // Cargo passes the subcommand's name on.
    if arguments.get(1).is_some_and(|first| first == "nccl") {
        arguments.remove(1);
    }
    let matches = Cli::command().get_matches_from(arguments);
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let output = Output::new(cli.json, cli.quiet, Names::of(&Cli::command(), &matches));
    match run(cli.command, &output) {
        Ok(status) => status,
        Err(error) => {
            output.error(&error);
            ExitCode::FAILURE
        }
    }
}
