//! Compiles a plan in a work tree that later plans reuse: `describe` lists the steps, `passes` make the list
//! cheaper, and `run` carries it out.

pub(crate) mod amend;
mod attempt;
mod bitcode;
mod commands;
pub(crate) mod database;
mod describe;
pub(crate) mod flags;
mod guard;
mod makefile;
mod marks;
mod outputs;
mod passes;
pub(crate) mod preflight;
pub(crate) mod resolved;
pub(crate) mod route;
mod run;
mod setup;
mod stand_ins;
mod step;
mod work_tree;

use std::{collections::BTreeSet, fs, path::PathBuf};

use {
    amend::{Amended, Level},
    attempt::{Attempt, Setbacks, Work},
    describe::Undescribed,
    resolved::Resolved,
    run::{Failure, Runner, schedule},
    step::Graph,
};
pub(crate) use {
    attempt::{Stop, unguarded_warning},
    run::{diagnose, listed_in},
    setup::Setup,
    step::{Kind, Step, Tool, Word, texts},
    work_tree::Purpose,
};

use crate::{
    error::{Error, Result},
    event::Event,
    files,
    model::{
        account::{Account, Pass},
        recipe::Recipe,
    },
    settings::Context,
    store::{
        cache::{Built, Cache},
        contents::Contents,
        elf,
        inputs::{self, Inputs},
    },
};

/// Each with its hash.
type OutsideFiles = Vec<(String, PathBuf)>;

const NO_LIBRARY: &str = "no library is built";

/// What a build would hold, and what would become of each pass and fix. It runs the build files' generators.
pub(crate) fn foresee(
    context: &Context,
    cache: &Cache,
    resolved: &Resolved,
) -> Result<(Recipe, Account), Stop> {
    if resolved.recipe.no_library {
        return Ok((resolved.recipe.clone(), Account::without_passes(NO_LIBRARY)));
    }
    let setup = Setup::start(context, cache, resolved, Purpose::Plan)?;
    let attempt = Attempt::new(&setup, &mut Setbacks::default())?;
    attempt.account.warnings.iter().for_each(|line| context.report.warn(line));
    setup.tree.clear()?;
    Ok((attempt.recipe, attempt.account))
}

/// The hash of the commands that the build files give now, and of the files that they write. A build file can
/// read anything, so nothing less shows that an earlier build still holds. `None` if they cannot be listed.
pub(crate) fn commands_sha256<'a>(
    context: &Context,
    cache: &Cache,
    resolved: &'a Resolved,
) -> Option<&'a str> {
    let listed = || {
        let mut setup = Setup::start(context, cache, resolved, Purpose::Plan).ok()?;
        // No compiler need scan for headers here.
        setup.commands.is_stock = false;
        let (amended, _) = attempt::amended_source(&setup, &Level::Everything).ok()?;
        let sha256 = describe::sha256(&setup, &amended.tree);
        setup.tree.clear().ok().and(sha256)
    };
    resolved.commands_sha256.get_or_init(listed).as_deref()
}

/// Returns the steps as the build files gave them, and the build files outside the source.
fn carry_out(
    setup: &Setup<'_>,
    runner: &Runner<'_>,
    attempt: &Attempt,
) -> Result<(Vec<Step>, OutsideFiles), Failure> {
    let announce = || {
        setup.context.report.phase(
            "Compiling",
            format!("NCCL with {} job{}", setup.jobs, if setup.jobs == 1 { "" } else { "s" }),
        )
    };
    marks::write_note(setup, &attempt.recipe, &attempt.account)?;
    match &attempt.work {
        Work::Steps { description, described, improved } => {
            description.lay_out(&setup.tree.root, improved)?;
            // First, since clang is the tool most likely to be at odds with the toolkit.
            let steps = [bitcode::start(setup, runner)?, improved.steps.clone()].concat();
            announce();
            schedule::run(runner, &steps, setup.jobs, &setup.context.report)?;
            bitcode::finish(setup, runner)?;
            Ok((described.steps.clone(), description.outside.clone()))
        }
        Work::PlainMake => {
            setup.tree.start_over(&attempt.amended.tree)?;
            setup.try_once("nvcc", |trial, context, scratch| trial.compile_kernel(context, scratch))?;
            let mut make = makefile::command(setup, &attempt.only_funcs)?;
            make.arg("src.build");
            announce();
            let (steps, build_files) = makefile::run_plainly(setup, runner, make)?;
            bitcode::start(setup, runner).and_then(|_| bitcode::finish(setup, runner))?;
            let outside = setup.tree.outside_only(build_files);
            Ok((steps, outside.map(|file| (inputs::digest(&file), file)).collect()))
        }
    }
}

/// Whether the library is what the guard takes it for. If not, notes what the next try must do without.
fn is_sound(setup: &Setup<'_>, attempt: &Attempt, setbacks: &mut Setbacks) -> bool {
    let (build_dir, held) = (setup.tree.build_dir(), &setup.resolved.kernels);
    if !attempt.only_funcs.is_empty()
        && let Err(why) = makefile::check_function_table(&build_dir, &attempt.amended.tree, held)
    {
        setbacks.level = Level::Unguarded(why);
        return false;
    }
    // The Makefile's link lets a symbol stay undefined.
    let library =
        fs::read(build_dir.join(format!("lib/libnccl.so.{}", attempt.recipe.version))).unwrap_or_default();
    let is_ours = |symbol: &String| symbol.contains("DevKernel_") || symbol.contains("ncclSrc");
    match elf::undefined_symbols(&library).into_iter().find(is_ours) {
        Some(symbol) if attempt.account.has(Pass::Select) => {
            _ = setbacks.passes.insert(Pass::Select, format!("it left {symbol} undefined"))
        }
        Some(symbol) if attempt.amended.hooked.is_ok() => {
            setbacks.level = Level::Unguarded(format!("it left {symbol} undefined"))
        }
        _ => return true,
    }
    false
}

/// Installs what the build has made. `read` are the outside files that went into it.
fn finish(
    setup: &Setup<'_>,
    key: &str,
    made: (&Amended, Recipe, Account),
    steps: &[Step],
    read: OutsideFiles,
) -> Result<Built> {
    let ((amended, mut recipe, account), build_dir) = (made, setup.tree.build_dir());
    setup.log.finish()?;
    let (outputs, commands) = outputs::gather(setup, &amended.tree, steps)?;
    let header = files::read(&build_dir.join("include/nccl.h")).unwrap_or_default();
    recipe.version_suffix = marks::version_suffix(&String::from_utf8_lossy(&header), &recipe);
    let inputs = Inputs::new(read, &setup.tree.root, &setup.resolved.toolkit.places());
    files::remove(&build_dir)?;
    Ok(Built { contents: Contents::assemble(key, &recipe, account, outputs), inputs, commands })
}

/// The build files write the headers while they are described, so only the bitcode is left to compile.
fn without_library(setup: &Setup<'_>, key: &str) -> Result<Built> {
    let mut recipe = setup.resolved.recipe.clone();
    let amended = Amended::new(setup.resolved.source.tree(setup.context)?, &recipe, &Level::Everything);
    let description =
        describe::describe(setup, &amended.tree, "").map_err(|undescribed| match undescribed {
            Undescribed::Unfit(why) => {
                Error::new(format!("the headers cannot be made alone, since {why}"), "build the library too")
            }
            Undescribed::Broken(error) | Undescribed::Other(error) => error,
        })?;
    let graph = description.graph(&amended.tree);
    description.lay_out(&setup.tree.root, &graph)?;
    let runner = setup.runner(&graph.files)?;
    let compiled = bitcode::start(setup, &runner)
        .and_then(|steps| schedule::run(&runner, &steps, setup.jobs, &setup.context.report))
        .and_then(|()| bitcode::finish(setup, &runner));
    compiled.map_err(|failure| match failure {
        Failure::Step(_, said) => {
            diagnose::error("compiling the bitcode", &said, diagnose::COMPILER_LINES, &setup.log.path)
        }
        Failure::Other(error) => error,
    })?;
    recipe.patches.splice(..0, amended.applied.clone());
    finish(setup, key, (&amended, recipe, Account::without_passes(NO_LIBRARY)), &[], description.outside)
}

/// `key` is that of the plan that the build began with.
pub(crate) fn compile(
    context: &Context,
    cache: &Cache,
    resolved: &Resolved,
    key: &str,
) -> Result<Built, Stop> {
    if resolved.recipe.no_library {
        return Ok(without_library(&Setup::start(context, cache, resolved, Purpose::Build)?, key)?);
    }
    preflight::disk_space(cache.root(), &resolved.kernels, resolved.recipe.gencode.len())?;
    let (setup, report) = (Setup::start(context, cache, resolved, Purpose::Build)?, &context.report);
    setup.try_once("link", |trial, context, scratch| trial.link_host_code(context, scratch))?;
    report.phase("Configuring", resolved.recipe.summary());
    report.emit(Event::Log(&setup.log.path));

    let (mut setbacks, mut said) = (Setbacks::default(), BTreeSet::new());
    loop {
        let attempt = Attempt::new(&setup, &mut setbacks)?;
        attempt
            .account
            .warnings
            .iter()
            .filter(|line| said.insert(line.to_string()))
            .for_each(|line| report.warn(line));
        let described = match &attempt.work {
            Work::Steps { described, .. } => described.clone(),
            Work::PlainMake => Graph { files: attempt.amended.tree.below("source"), steps: Vec::new() },
        };
        let declined =
            attempt.account.passes.iter().filter(|pass| !pass.applied && !described.steps.is_empty());
        let declined = declined.map(|pass| format!("the pass {}: {}", pass.name, pass.reason));
        declined.filter(|line| said.insert(line.clone())).for_each(|line| report.phase("Skipping", line));

        let runner = setup.runner(&described.files)?;
        let (steps, build_files) = match carry_out(&setup, &runner, &attempt) {
            Ok(done) if is_sound(&setup, &attempt, &mut setbacks) => done,
            Ok(_) => continue,
            Err(Failure::Other(error)) => return Err(error.into()),
            Err(Failure::Step(step, said)) => {
                attempt.learn_from(&setup, &runner, *step, said, &mut setbacks)?;
                continue;
            }
        };
        let read = [runner.objects.outside_inputs(), build_files].concat();
        return Ok(finish(&setup, key, (&attempt.amended, attempt.recipe, attempt.account), &steps, read)?);
    }
}
