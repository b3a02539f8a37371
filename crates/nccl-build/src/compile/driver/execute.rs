//! Runs the compilers for one try, and finds out whose fault it is if one fails.

use std::fs;

use super::attempt::{Attempt, Work};
use super::{bitcode, database, outputs, preflight, preflight::Trial, soundness};
use crate::compile::graph::{Kind, Step, Tool};
use crate::compile::run::{Failure, schedule};
use crate::compile::setback::{Outcome, Setback};
use crate::model::{Manifest, Pass, Report};
use crate::store::{Built, Contents, Hashed, Inputs, UNKNOWN};
use crate::{compile::describe::make, compile::diagnose, compile::prepare::label};
use crate::{compile::workspace::Workspace, files, prelude::*, source::Tree};

fn announce(Workspace { context, jobs, .. }: &Workspace<'_>, report: &Report) {
    let (passes, modules) = (&report.passes, report.modules.len());
    if let taken @ 1.. = report.taken_modules().len() {
        context.phase("Taking", format!("{taken} of {modules} modules of device code from the donor"));
    }
    for pass in passes.iter().filter(|pass| !pass.applied && passes.iter().any(|other| other.applied)) {
        context.phase("Skipping", format!("the pass {}: {}", pass.name, pass.reason));
    }
    context.phase("Compiling", format!("NCCL with {jobs} job{}", if *jobs == 1 { "" } else { "s" }));
}

/// Returns the steps as the build files gave them, and the files outside the source that the build rests on.
fn run(workspace: &Workspace<'_>, attempt: &Attempt) -> Result<(Vec<Step>, Hashed), Failure> {
    let Workspace { tree, commands, .. } = workspace;
    let mut runner = workspace.runner(attempt.work.described().unwrap_or(&Tree::default()))?;
    runner.keeps_objects = !matches!(attempt.work, Work::Stock);
    let by_make = |make, adjusted: &(dyn Fn(Step) -> Option<Step> + Sync)| {
        tree.start_over(&attempt.tree)?;
        preflight::once(workspace, Trial::Kernel)?;
        announce(workspace, &attempt.report);
        let (steps, build_files) = make::run_plainly(workspace, &runner, make, adjusted)?;
        bitcode::start(workspace, &runner).map(|_| (steps, tree.outside_only(build_files)))
    };
    let (steps, read) = match &attempt.work {
        Work::Steps(steps) => {
            steps.description.lay_out(&tree.root, &steps.lowered)?;
            // First, since clang is the tool most likely to be at odds with the toolkit.
            let all = [bitcode::start(workspace, &runner)?, steps.lowered.steps.clone()].concat();
            (!steps.lowered.steps.is_empty()).then(|| announce(workspace, &attempt.report));
            schedule::run(&runner, &all, workspace.jobs, Some(workspace.context))?;
            (steps.described.steps.clone(), steps.description.outside.clone())
        }
        Work::PlainMake(kernels) => {
            let make = make::filtered(workspace, kernels)?;
            let (steps, read) = by_make(make, &|step| make::adjusted(commands, step))?;
            // The next build may be able to record the Makefile, and then gives another library.
            (steps, [read, vec![(UNKNOWN.into(), "what plain make does".into())]].concat())
        }
        Work::Stock => by_make(make::stock(workspace)?, &Some)?,
    };
    attempt.mends_bitcode.then(|| bitcode::finish(workspace, &runner)).transpose()?;
    Ok((steps, [read, runner.objects.outside_inputs()].concat()))
}

/// Whether a step that failed compiles once our fixes and hooks are out of the source.
fn compiles_without_ours(workspace: &Workspace<'_>, attempt: &Attempt, failed: &Step) -> Result<bool> {
    let changed = workspace.source.only(|name| attempt.tree.0.get(name) != workspace.source.0.get(name));
    if changed.0.is_empty() || failed.kind != Kind::Compile {
        return Ok(false);
    }
    changed.write_into(&workspace.tree.source_dir)?;
    // A runner of its own, since it must not go by what the other has seen.
    Ok(workspace.runner(&Tree::default())?.run(failed).is_ok())
}

fn blame(workspace: &Workspace<'_>, attempt: &Attempt, failure: Failure) -> Result<Setback> {
    let (tree, is_the_machines) = (&workspace.tree, |printed: &str| diagnose::known_cause(printed).is_some());
    let (mut failed, mut printed) = failure.of_step()?;
    if let (Some(pass), Work::Steps(steps)) = (failed.made_by, &attempt.work)
        && !is_the_machines(&printed)
    {
        steps.description.lay_out(&tree.root, &steps.described)?;
        let runner = workspace.runner(&steps.described.files)?;
        let mut originals = steps.described.steps.clone();
        originals.retain(|step| failed.stands_for.contains(&step.output));
        let Err(failure) = schedule::run(&runner, &originals, workspace.jobs, None) else {
            let why = "a step that it made has failed; see the build's log";
            return Ok(Setback::PassFailed(pass, why.into()));
        };
        (failed, printed) = failure.of_step()?;
    }
    if failed.tool == Tool::Nvcc {
        // A broken nvcc fails here as soon as it would in a trial, which says more about why.
        preflight::once(workspace, Trial::Kernel)?;
    }
    if !is_the_machines(&printed) && compiles_without_ours(workspace, attempt, &failed)? {
        let name = failed.source_path().trim_start_matches("source/");
        return Ok(Setback::OursDoNotCompile(name.into(), diagnose::first_complaint(&printed).into()));
    }
    let (folder, copy) = (tree.root.join(&failed.folder), tree.root.join(&failed.top).join("source"));
    let fork = workspace.request.source.folder.clone().unwrap_or_default();
    let printed = diagnose::with_users_paths(&printed, &folder, &copy, &fork);
    Err(diagnose::of_compiler("compiling NCCL", &printed, &workspace.processes.log.path))
}

pub(super) fn execute(workspace: &Workspace<'_>, attempt: Attempt) -> Outcome<Built> {
    let Workspace { request, tree, source: users, .. } = workspace;
    files::write(&tree.root.join(label::NOTE_SOURCE), label::note(users, &attempt.recipe, &attempt.report))?;
    let blamed = |failure| blame(workspace, &attempt, failure).unwrap_or_else(Setback::Final);
    let ((steps, read), build_dir) = (run(workspace, &attempt).map_err(blamed)?, &tree.build_dir);
    let Attempt { tree: source, work, package, mut recipe, report, .. } = attempt;
    if let Work::PlainMake(kernels) = &work {
        soundness::check_function_table(build_dir, &source, kernels).map_err(Setback::GuardUnfit)?;
    }
    let library = fs::read(build_dir.join(recipe.library())).unwrap_or_default();
    soundness::is_sound(&library, report.has(Pass::Select), !recipe.unguarded)?;
    workspace.processes.log.finish()?;

    // Under plain make, nothing has said before what the suffix is.
    let header = fs::read_to_string(build_dir.join("include/nccl.h")).unwrap_or_default();
    let label = if matches!(work, Work::Stock) { String::new() } else { recipe.label_suffix() };
    recipe.version_suffix = label::version_suffix(&header, &label).unwrap_or(recipe.version_suffix);
    let outputs = outputs::gather(workspace, &recipe, &source, &steps, package)?;
    let contents = Contents::assemble(Manifest::new(request.key_after(0), recipe, report), outputs);
    let commands = database::with_placeholders(&steps, &workspace.commands);
    let inputs = Inputs::new(read, &tree.root, &request.tools.toolkit.places());
    Ok(files::remove(build_dir).map(|()| Built { contents, inputs, commands })?)
}
