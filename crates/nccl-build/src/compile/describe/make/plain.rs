//! Lets make decide the order, and runs each step as make comes to it.

use std::{
    path::Path,
    process::Command,
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering},
    },
};

use super::stand_ins::{self, Answer};
use crate::{
    compile::{
        describe::{call::with_fp8_multimem_bodies, description::Listed},
        graph::is_source,
        run::{
            diagnose,
            runner::{Failure, Runner},
        },
        workspace::Workspace,
    },
    event::Event,
    files,
};

/// A kernel's source takes about as long as this many of the host's.
const KERNEL_WEIGHT: usize = 20;

fn weight(name: &str) -> usize {
    if name.ends_with(".cu") { KERNEL_WEIGHT } else { usize::from(is_source(name)) }
}

fn weigh(folder: &Path) -> usize {
    files::list(folder).unwrap_or_default().iter().map(|name| weight(&name.to_string_lossy())).sum()
}

pub(crate) fn run_plainly(
    workspace: &Workspace<'_>,
    runner: &Runner<'_>,
    mut make: Command,
) -> Result<Listed, Failure> {
    let Workspace { context, recipe, tree, processes, commands, jobs, .. } = workspace;
    let host_work = weigh(&tree.source_dir().join("src"));
    let (steps, failure, done) = (Mutex::new(Vec::new()), Mutex::new(None), AtomicUsize::new(0));
    make.arg(format!("-j{jobs}"));
    let (ended, build_files) = stand_ins::run(processes, commands, make, "make", |_, step| {
        let step = with_fp8_multimem_bodies(step, &recipe.fp8_multimem_gencode);
        // A Makefile may try a command to see whether it works, so only make's own end counts.
        if let Err(failed) = runner.reuse_or_run(&step) {
            *failure.lock().expect("no step panics") = Some(failed);
            return Ok(Answer::Failed);
        }
        let (work, generated) = (weight(step.source().unwrap_or_default()), weigh(&tree.build_dir()));
        let done = done.fetch_add(work, Ordering::Relaxed) + work;
        if work > 0 && generated > 0 {
            context.report.emit(Event::Progress((done as f64 / (host_work + generated) as f64).min(1.0)));
        }
        steps.lock().expect("no step panics").push(step);
        Ok(Answer::Done)
    })?;
    if ended.succeeded {
        return Ok((steps.into_inner().expect("no step panics"), build_files));
    }
    let own = diagnose::of_build_tool("running NCCL's Makefile", &ended.said, &processes.log.path);
    Err(failure.into_inner().expect("no step panics").unwrap_or(own.into()))
}
