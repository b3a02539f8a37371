//! Runs the compilers for one try, and finds out whose fault it is if one fails.

use std::{fs, path::Path};

use super::{
    attempt::Attempt,
    database,
    fallback::{Outcome, Setback},
    outputs, soundness,
};
use crate::{
    compile::{
        describe::make,
        device::bitcode,
        graph::{Kind, Step, Tool},
        plan::Resolved,
        prepare::label,
        run::{
            diagnose,
            runner::{Failure, Runner},
            schedule,
        },
        windows,
        workspace::Workspace,
    },
    error::Result,
    event::Reporter,
    files,
    model::account::Pass,
    source::tree::Tree,
    store::{
        cache::Built,
        contents::Contents,
        inputs::{Hashed, Inputs, UNKNOWN},
    },
    tools::llvm::Llvm,
};

/// Returns the steps as the build files gave them, and the build files outside the source.
fn run(
    workspace: &Workspace<'_>,
    runner: &Runner<'_>,
    attempt: &Attempt,
    llvm: Option<&Llvm>,
) -> Result<(Vec<Step>, Hashed), Failure> {
    let Workspace { context, recipe, tree, jobs, .. } = workspace;
    let start_bitcode = || llvm.map_or(Ok(Vec::new()), |llvm| bitcode::start(workspace, runner, llvm));
    let plural = if *jobs == 1 { "" } else { "s" };
    let announce = || context.report.phase("Compiling", format!("NCCL with {jobs} job{plural}"));
    let done = if let Some(description) = &attempt.description {
        description.lay_out(&tree.root, &attempt.improved)?;
        // First, since clang is the tool most likely to be at odds with the toolkit.
        let steps = [start_bitcode()?, attempt.improved.steps.clone()].concat();
        (!recipe.no_library).then(announce);
        schedule::run(runner, &steps, *jobs, &context.report)?;
        (attempt.described.steps.clone(), description.outside.clone())
    } else {
        tree.start_over(&attempt.amended.tree)?;
        workspace.try_nvcc()?;
        let mut make = make::command(workspace, &attempt.only_funcs)?;
        make.arg("src.build");
        announce();
        let (steps, build_files) = make::run_plainly(workspace, runner, make)?;
        start_bitcode().map(|_| (steps, tree.outside_only(build_files)))?
    };
    llvm.filter(|_| !recipe.stock).map_or(Ok(()), |llvm| bitcode::finish(runner, llvm)).map(|()| done)
}

/// Whether a step that failed compiles once our fixes and hooks are out of the source.
fn compiles_without_ours(workspace: &Workspace<'_>, attempt: &Attempt, failed: &Step) -> Result<bool> {
    let mut changed = attempt.users.clone();
    changed.0.retain(|name, bytes| attempt.amended.tree.0.get(name) != Some(bytes));
    if changed.0.is_empty() || failed.kind != Kind::Compile {
        return Ok(false);
    }
    changed.write_into(&workspace.tree.source_dir())?;
    // A runner of its own, since it must not go by what the other has seen.
    Ok(workspace.runner(&Tree::default())?.run(failed).is_ok())
}

/// `fork` is the user's folder, which errors name.
fn blame(workspace: &Workspace<'_>, attempt: &Attempt, fork: &Path, failure: Failure) -> Result<Setback> {
    let (tree, is_the_machines) = (&workspace.tree, |said: &str| diagnose::known_cause(said).is_some());
    let (mut failed, mut said) = failure.of_step()?;
    if let (Some(pass), Some(description)) = (failed.made_by, &attempt.description)
        && !is_the_machines(&said)
    {
        description.lay_out(&tree.root, &attempt.described)?;
        let (mut originals, runner) =
            (attempt.described.steps.clone(), workspace.runner(&attempt.described.files)?);
        originals.retain(|step| failed.stands_for.contains(&step.output));
        let Err(failure) = schedule::run(&runner, &originals, workspace.jobs, &Reporter::silent()) else {
            let why = "a step that it made has failed; see the build's log";
            return Ok(Setback::PassFailed(pass, why.into()));
        };
        (failed, said) = failure.of_step()?;
    }
    if failed.tool == Tool::Nvcc {
        // A broken nvcc fails here as soon as it would in a trial, which says more about why.
        workspace.try_nvcc()?;
    }
    if !is_the_machines(&said) && compiles_without_ours(workspace, attempt, &failed)? {
        let name = failed.source().unwrap_or_default().trim_start_matches("source/");
        return Ok(Setback::OursDoNotCompile(name.into(), diagnose::first_complaint(&said).into()));
    }
    let source_dir = tree.root.join(windows::top_of(&failed)).join("source");
    let said = diagnose::with_users_paths(&said, &tree.root.join(&failed.folder), &source_dir, fork);
    Err(diagnose::of_compiler("compiling NCCL", &said, &workspace.processes.log.path))
}

/// `key` is that of the plan that the build began with.
pub(crate) fn execute(
    workspace: &Workspace<'_>,
    plan: &Resolved,
    attempt: Attempt,
    key: &str,
) -> Outcome<Built> {
    let (Workspace { tree, commands, .. }, build_dir) = (workspace, workspace.tree.build_dir());
    let note = label::note(&attempt.users, &attempt.recipe, &attempt.account);
    files::write_atomically(&tree.root.join(label::NOTE_SOURCE), note.as_bytes(), false)?;
    let runner = workspace.runner(&attempt.described.files)?;
    let fork = plan.source.folder.clone().unwrap_or_default();
    let (steps, build_files) = run(workspace, &runner, &attempt, plan.llvm.as_ref())
        .map_err(|failure| blame(workspace, &attempt, &fork, failure).unwrap_or_else(Setback::Final))?;
    let Attempt { users, amended, mut recipe, account, only_funcs, description, .. } = attempt;
    if !only_funcs.is_empty() {
        soundness::check_function_table(&build_dir, &amended.tree, &plan.kernels)
            .map_err(Setback::GuardUnfit)?;
    }
    let library = fs::read(build_dir.join(recipe.library())).unwrap_or_default();
    soundness::is_sound(&library, account.has(Pass::Select), amended.hooked.is_ok())?;

    workspace.processes.log.finish()?;
    // Under plain make, nothing has said before what the suffix is.
    let header = fs::read_to_string(build_dir.join("include/nccl.h")).unwrap_or_default();
    recipe.version_suffix = label::version_suffix(&header, &recipe);
    let outputs = outputs::gather(commands, &recipe, [&amended.tree, &users], &plan.toolkit, &steps)?;
    let commands = database::with_placeholders(&steps, commands);
    let mut read = [runner.objects.outside_inputs(), build_files].concat();
    // The next build may be able to record the Makefile, and then gives another library.
    read.extend(
        (description.is_none() && !recipe.stock).then(|| (UNKNOWN.into(), "what plain make does".into())),
    );
    let inputs = Inputs::new(read, &tree.root, &plan.toolkit.places());
    files::remove(&build_dir)?;
    Ok(Built { contents: Contents::assemble(key, &recipe, account, outputs), inputs, commands })
}
