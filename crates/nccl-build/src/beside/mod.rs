//! What is built beside a finished library: the LTO-IR, and extras. Each gives a new build with a key of its
//! own, so none has the library compiled again, and one that fails loses nothing before it.

mod extra;
mod ltoir;

use std::{collections::BTreeSet, fs, path::PathBuf, process::Command};

use crate::{
    compile::{Purpose, Setup, diagnose, listed_in, resolved::Resolved},
    error::{Error, Result},
    event::Event,
    files,
    model::recipe::Addition,
    settings::Context,
    store::{
        cache::{Built, Cache},
        contents::write_entries,
        inputs::{self, Inputs},
    },
};

fn run(setup: &Setup<'_>, mut command: Command, doing: &str) -> Result<()> {
    // With this, g++ lists the headers that it reads, also for nvcc.
    command.env("SUNPRO_DEPENDENCIES", setup.tree.build_dir().join("read.d"));
    let arguments = setup.words_of(&command);
    let ended = setup.processes.run(command)?;
    setup.log.step(&arguments, &ended.said, doing, &ended)?;
    let said = ended.said.replace(&format!("{}/", setup.tree.source_dir().display()), "");
    if ended.succeeded {
        Ok(())
    } else {
        Err(diagnose::error(doing, &said, diagnose::COMPILER_LINES, &setup.log.path))
    }
}

/// The files outside the work tree that the compilers listed.
fn outside_inputs(setup: &Setup<'_>) -> Result<Inputs> {
    let (root, mut read) = (&setup.tree.root, BTreeSet::new());
    for list in files::list(root)?.iter().filter(|name| name.extension().is_some_and(|end| end == "d")) {
        let names = listed_in(&fs::read_to_string(root.join(list)).unwrap_or_default());
        read.extend(names.into_iter().map(PathBuf::from).filter(|path| path.is_absolute() && path.is_file()));
    }
    let outside =
        setup.tree.outside_only(read.into_iter().collect()).map(|path| (inputs::digest(&path), path));
    Ok(Inputs::new(outside.collect(), root, &setup.resolved.toolkit.places()))
}

/// The hash of the commands that build an addition beside `built`.
pub(crate) fn commands_sha256(
    context: &Context,
    cache: &Cache,
    resolved: &Resolved,
    (built, addition): (&Built, &Addition),
) -> Result<String> {
    // Those of the LTO-IR are ours, and a known release's read nothing outside the tree.
    let Addition::Extra(folder) = addition else { return Ok(String::new()) };
    if resolved.source.is_pristine {
        return Ok(String::new());
    }
    let setup = Setup::start(context, cache, resolved, Purpose::Plan)?;
    setup.tree.start_over(resolved.source.tree(context)?)?;
    write_entries(&built.contents.entries, &setup.tree.build_dir())?;
    let commands = extra::commands(&setup, folder)?;
    setup.tree.clear()?;
    Ok(files::sha256(commands.as_bytes()))
}

pub(crate) fn add(
    context: &Context,
    cache: &Cache,
    resolved: &Resolved,
    (before, addition, key): (&Built, &Addition, &str),
) -> Result<Built> {
    let setup = Setup::start(context, cache, resolved, Purpose::Addition)?;
    context.report.phase("Compiling", addition.to_string());
    context.report.emit(Event::Log(&setup.log.path));
    setup.tree.start_over(resolved.source.tree(context)?)?;
    write_entries(&before.contents.entries, &setup.tree.build_dir())?;
    let made = match addition {
        Addition::Ltoir(arch) => ltoir::build(&setup, arch),
        Addition::Extra(folder) => extra::build(&setup, folder, &before.contents.entries),
    };
    let made = made.map_err(|error| match error.problem().contains("transport '") {
        true => Error::new(
            format!("{addition} downloads code with git, which a build never does"),
            "put that code into your source, where its Makefile would, or build it by hand",
        ),
        false => error,
    })?;
    let inputs = Inputs(before.inputs.0.clone() + &outside_inputs(&setup)?.0);
    setup.tree.clear()?;
    Ok(Built {
        contents: before.contents.with(key, addition, made),
        inputs,
        commands: before.commands.clone(),
    })
}
