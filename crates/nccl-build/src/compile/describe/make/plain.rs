//! Lets make decide the order, and runs each step as make comes to it.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::{process::Command, sync::Mutex};

use super::{stand_ins, stand_ins::Answer};
use crate::compile::graph::{Kind, Step};
use crate::compile::run::{Failure, Runner};
use crate::compile::workspace::{Commands, Workspace};
use crate::{compile::describe::call::with_fp8_multimem_bodies, compile::describe::description::Listed};
use crate::{compile::diagnose, event::Event, files, model::endings::is_source, prelude::*};

/// A kernel's source takes about as long as this many of the host's.
const KERNEL_WEIGHT: usize = 20;

fn weight(name: &str) -> usize {
    if name.ends_with(".cu") { KERNEL_WEIGHT } else { usize::from(is_source(name)) }
}

fn weigh(folder: &Path) -> usize {
    files::list(folder).unwrap_or_default().iter().map(|name| weight(&name.to_string_lossy())).sum()
}

/// A step as we run it. Nothing for a scan, which make can do without.
pub(crate) fn adjusted(commands: &Commands<'_>, step: Step) -> Option<Step> {
    let mut step = with_fp8_multimem_bodies(step, &commands.recipe.fp8_multimem_gencode);
    commands.adjust(&mut step);
    (step.kind != Kind::Scan).then_some(step)
}

pub(crate) fn run_plainly(
    workspace: &Workspace<'_>,
    runner: &Runner<'_>,
    mut make: Command,
    adjusted: impl Fn(Step) -> Option<Step> + Sync,
) -> Result<Listed, Failure> {
    let Workspace { context, tree, processes, jobs, .. } = workspace;
    let host_work = weigh(&tree.source_dir.join("src"));
    let (steps, failure, done) = (Mutex::new(Vec::new()), Mutex::new(None), AtomicUsize::new(0));
    make.arg(format!("-j{jobs}"));
    let (ended, build_files) = stand_ins::run(workspace, make, "make", |_, step| {
        let Some(step) = adjusted(step) else { return Ok(Answer::NoHeaders) };
        if step.kind == Kind::Scan {
            return Ok(Answer::RunAsItIs);
        }
        // A Makefile may try a command to see whether it works, so only make's own end counts.
        if let Err(failed) = runner.reuse_or_run(&step) {
            *failure.lock().expect("no step panics") = Some(failed);
            return Ok(Answer::Failed);
        }
        let (work, generated) = (weight(step.source_path()), weigh(&tree.build_dir));
        let done = done.fetch_add(work, Ordering::Relaxed) + work;
        if work > 0 && generated > 0 {
            context.emit(Event::Progress((done as f64 / (host_work + generated) as f64).min(1.0)));
        }
        steps.lock().expect("no step panics").push(step);
        Ok(Answer::Done)
    })?;
    if ended.succeeded {
        return Ok((steps.into_inner().expect("no step panics"), build_files));
    }
    let own = diagnose::of_build_tool("running NCCL's Makefile", &ended.printed, &processes.log.path);
    Err(failure.into_inner().expect("no step panics").unwrap_or(own.into()))
}
