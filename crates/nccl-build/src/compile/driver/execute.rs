//! Runs the compilers for one try, and finds out whose fault it is if one fails.

use std::{fs, path::Path};

use super::{attempt::Attempt, database, fallback::Setback, outputs, soundness};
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
        workspace::Workspace,
    },
    error::Result,
    event::Reporter,
    files,
    model::account::Pass,
    platform::names,
    source::tree::Tree,
    store::{
        cache::Built,
        contents::Contents,
        inputs::{Hashed, Inputs},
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
    let announce = || {
        context
            .report
            .phase("Compiling", format!("NCCL with {jobs} job{}", if *jobs == 1 { "" } else { "s" }))
    };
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
fn compiles_without_ours(
    workspace: &Workspace<'_>,
    users: &Tree,
    amended: &Tree,
    failed: &Step,
) -> Result<bool> {
    let mut changed = users.clone();
    changed.0.retain(|name, bytes| amended.0.get(name) != Some(bytes));
    if changed.0.is_empty() || failed.kind != Kind::Compile {
        return Ok(false);
    }
    changed.write_into(&workspace.tree.source_dir())?;
    // A runner of its own, since it must not go by what the other has seen.
    Ok(workspace.runner(&Tree::default())?.run(failed).is_ok())
}

/// `users` is the source with none of our changes, and `fork` its folder.
fn blame(
    workspace: &Workspace<'_>,
    attempt: &Attempt,
    (users, fork): (&Tree, &Path),
    mut failed: Step,
    mut said: String,
) -> Result<Setback> {
    let (tree, is_the_machines) = (&workspace.tree, |said: &str| diagnose::known_cause(said).is_some());
    if let Some((pass, description)) =
        failed.made_by.zip(attempt.description.as_ref()).filter(|_| !is_the_machines(&said))
    {
        description.lay_out(&tree.root, &attempt.described)?;
        let mut originals = attempt.described.steps.clone();
        originals.retain(|step| failed.stands_for.contains(&step.output));
        match schedule::run(
            &workspace.runner(&attempt.described.files)?,
            &originals,
            workspace.jobs,
            &Reporter::silent(),
        ) {
            Ok(()) => {
                return Ok(Setback::PassFailed(
                    pass,
                    "a step that it made has failed; see the build's log".into(),
                ));
            }
            Err(Failure::Step(step, its_words)) => (failed, said) = (*step, its_words),
            Err(Failure::Other(error)) => return Err(error),
        }
    }
    if failed.tool == Tool::Nvcc {
        // A broken nvcc fails here as soon as it would in a trial, which says more about why.
        workspace.try_nvcc()?;
    }
    if !is_the_machines(&said) && compiles_without_ours(workspace, users, &attempt.amended.tree, &failed)? {
        let name = failed.source().unwrap_or_default().trim_start_matches("source/");
        return Ok(Setback::OursDoNotCompile(name.into(), diagnose::first_complaint(&said).into()));
    }
    let said = diagnose::with_users_paths(&said, &tree.root.join(&failed.folder), &tree.source_dir(), fork);
    Err(diagnose::error("compiling NCCL", &said, diagnose::COMPILER_LINES, &workspace.processes.log.path))
}

/// `key` is that of the plan that the build began with.
pub(crate) fn execute(
    workspace: &Workspace<'_>,
    resolved: &Resolved,
    attempt: Attempt,
    key: &str,
) -> Result<Built, Setback> {
    let (tree, build_dir) = (&workspace.tree, workspace.tree.build_dir());
    let (users, fork) =
        (resolved.source.tree(workspace.context)?, resolved.source.folder.clone().unwrap_or_default());
    let note = label::note(users, &attempt.recipe, &attempt.account);
    files::write_atomically(&tree.root.join(label::NOTE_SOURCE), note.as_bytes(), false)?;
    let runner = workspace.runner(&attempt.described.files)?;
    let (steps, build_files) = match run(workspace, &runner, &attempt, resolved.llvm.as_ref()) {
        Ok(done) => done,
        Err(Failure::Step(step, said)) => {
            return Err(blame(workspace, &attempt, (users, &fork), *step, said)?);
        }
        Err(Failure::Other(error)) => return Err(error.into()),
    };
    let Attempt { amended, mut recipe, account, only_funcs, .. } = attempt;
    if !only_funcs.is_empty() {
        soundness::check_function_table(&build_dir, &amended.tree, &resolved.kernels)
            .map_err(Setback::GuardUnfit)?;
    }
    let library = fs::read(build_dir.join(names::library(&recipe.version))).unwrap_or_default();
    soundness::is_sound(&library, account.has(Pass::Select), amended.hooked.is_ok())?;

    workspace.processes.log.finish()?;
    // Under plain make, nothing has said before what the suffix is.
    let header = fs::read_to_string(build_dir.join("include/nccl.h")).unwrap_or_default();
    recipe.version_suffix = label::version_suffix(&header, &recipe);
    let outputs =
        outputs::gather(&workspace.commands, &recipe, [&amended.tree, users], &resolved.toolkit, &steps)?;
    let commands = database::with_placeholders(&steps, &workspace.commands);
    let read = [runner.objects.outside_inputs(), build_files].concat();
    let inputs = Inputs::new(read, &tree.root, &resolved.toolkit.places());
    files::remove(&build_dir)?;
    Ok(Built { contents: Contents::assemble(key, &recipe, account, outputs), inputs, commands })
}
