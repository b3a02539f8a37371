//! Runs the compilers for one try, and finds out whose fault it is if one fails.

use std::fs;

use super::attempt::{Attempt, Work};
use super::fallback::{Outcome, Setback};
use super::preflight::{self, Trial};
use super::{bitcode, database, outputs, soundness};
use crate::compile::graph::{Kind, Step, Tool};
use crate::compile::run::{Failure, Runner, schedule};
use crate::compile::{describe::make, diagnose, prepare::label, workspace::Workspace};
use crate::model::{Pass, Recipe, Report};
use crate::store::{Built, Contents, Hashed, Inputs, UNKNOWN};
use crate::{error::Result, event::Events, files, source::Tree};

fn announce(Workspace { context, jobs, .. }: &Workspace<'_>, Report { passes, modules, .. }: &Report) {
    let (events, taken) = (&context.events, modules.iter().filter(|module| module.taken).count());
    if taken > 0 {
        events.phase("Taking", format!("{taken} of {} modules of device code from the donor", modules.len()));
    }
    if passes.iter().any(|pass| pass.applied) {
        let declined = passes.iter().filter(|pass| !pass.applied);
        declined
            .for_each(|pass| events.phase("Skipping", format!("the pass {}: {}", pass.name, pass.reason)));
    }
    events.phase("Compiling", format!("NCCL with {jobs} job{}", if *jobs == 1 { "" } else { "s" }));
}

/// Returns the steps as the build files gave them, and the files outside the source that the build rests on.
fn run(workspace: &Workspace<'_>, attempt: &Attempt) -> Result<(Vec<Step>, Hashed), Failure> {
    let by_make = |runner: &Runner<'_>, make, adjusted: &(dyn Fn(Step) -> Option<Step> + Sync)| {
        workspace.tree.start_over(&attempt.tree)?;
        preflight::once(workspace, Trial::Kernel)?;
        announce(workspace, &attempt.report);
        let (steps, build_files) = make::run_plainly(workspace, runner, make, adjusted)?;
        bitcode::start(workspace, runner).map(|_| (steps, workspace.tree.outside_only(build_files)))
    };
    let (runner, (steps, mut read)) = match &attempt.work {
        Work::Steps(steps) => {
            let runner = workspace.runner(&steps.described.files)?;
            steps.description.lay_out(&workspace.tree.root, &steps.lowered)?;
            // First, since clang is the tool most likely to be at odds with the toolkit.
            let all = [bitcode::start(workspace, &runner)?, steps.lowered.steps.clone()].concat();
            (!steps.lowered.steps.is_empty()).then(|| announce(workspace, &attempt.report));
            schedule::run(&runner, &all, workspace.jobs, &workspace.context.events)?;
            (runner, (steps.described.steps.clone(), steps.description.outside.clone()))
        }
        Work::PlainMake(kernels) => {
            let runner = workspace.runner(&Tree::default())?;
            let Workspace { commands, recipe, .. } = workspace;
            let adjusted = |step| make::adjusted(commands, recipe, step);
            let (steps, mut read) = by_make(&runner, make::filtered(workspace, kernels)?, &adjusted)?;
            // The next build may be able to record the Makefile, and then gives another library.
            read.push((UNKNOWN.into(), "what plain make does".into()));
            (runner, (steps, read))
        }
        Work::Stock => {
            let runner = Runner { keeps_objects: false, ..workspace.runner(&Tree::default())? };
            let done = by_make(&runner, make::stock(workspace)?, &Some)?;
            (runner, done)
        }
    };
    if attempt.mends_bitcode {
        bitcode::finish(workspace, &runner)?;
    }
    read.extend(runner.objects.outside_inputs());
    Ok((steps, read))
}

/// Whether a step that failed compiles once our fixes and hooks are out of the source.
fn compiles_without_ours(workspace: &Workspace<'_>, attempt: &Attempt, failed: &Step) -> Result<bool> {
    let mut changed = workspace.source.clone();
    changed.0.retain(|name, bytes| attempt.tree.0.get(name) != Some(bytes));
    if changed.0.is_empty() || failed.kind != Kind::Compile {
        return Ok(false);
    }
    changed.write_into(&workspace.tree.source_dir())?;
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
        let (mut originals, runner) =
            (steps.described.steps.clone(), workspace.runner(&steps.described.files)?);
        originals.retain(|step| failed.stands_for.contains(&step.output));
        let Err(failure) = schedule::run(&runner, &originals, workspace.jobs, &Events::silent()) else {
            return Ok(Setback::PassFailed(
                pass,
                "a step that it made has failed; see the build's log".into(),
            ));
        };
        (failed, printed) = failure.of_step()?;
    }
    if failed.tool == Tool::Nvcc {
        // A broken nvcc fails here as soon as it would in a trial, which says more about why.
        preflight::once(workspace, Trial::Kernel)?;
    }
    if !is_the_machines(&printed) && compiles_without_ours(workspace, attempt, &failed)? {
        let name = failed.source().unwrap_or_default().trim_start_matches("source/");
        return Ok(Setback::OursDoNotCompile(name.into(), diagnose::first_complaint(&printed).into()));
    }
    let (folder, copy) = (tree.root.join(&failed.folder), tree.root.join(&failed.top).join("source"));
    let fork = workspace.request.source.folder.clone().unwrap_or_default();
    let printed = diagnose::with_users_paths(&printed, &folder, &copy, &fork);
    Err(diagnose::of_compiler("compiling NCCL", &printed, &workspace.processes.log.path))
}

pub(super) fn execute(workspace: &Workspace<'_>, attempt: Attempt) -> Outcome<Built> {
    let (Workspace { request, tree, .. }, build_dir) = (workspace, workspace.tree.build_dir());
    let note = label::note(workspace.source, &attempt.recipe, &attempt.report);
    files::write_atomically(&tree.root.join(label::NOTE_SOURCE), note.as_bytes(), false)?;
    let (steps, read) = run(workspace, &attempt)
        .map_err(|failure| blame(workspace, &attempt, failure).unwrap_or_else(Setback::Final))?;
    let Attempt { tree: source, work, package, recipe, report, .. } = attempt;
    if let Work::PlainMake(kernels) = &work
        && !kernels.has_every_call()
    {
        soundness::check_function_table(&build_dir, &source, kernels).map_err(Setback::GuardUnfit)?;
    }
    let library = fs::read(build_dir.join(recipe.library())).unwrap_or_default();
    soundness::is_sound(&library, report.has(Pass::Select), !recipe.unguarded)?;
    workspace.processes.log.finish()?;

    // Under plain make, nothing has said before what the suffix is.
    let header = fs::read_to_string(build_dir.join("include/nccl.h")).unwrap_or_default();
    let label = if matches!(work, Work::Stock) { String::new() } else { recipe.label_suffix() };
    let recipe = Recipe {
        version_suffix: label::version_suffix(&header, &label).unwrap_or(recipe.version_suffix),
        ..recipe
    };
    let outputs = outputs::gather(workspace, &recipe, &source, &steps, package)?;
    let commands = database::with_placeholders(&steps, &workspace.commands);
    let inputs = Inputs::new(read, &tree.root, &request.tools.toolkit.places());
    files::remove(&build_dir)?;
    Ok(Built {
        contents: Contents::assemble(&request.key_after(0), &recipe, report, outputs),
        inputs,
        commands,
    })
}
