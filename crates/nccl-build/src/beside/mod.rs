//! What is built beside a finished library: the LTO-IR, and extras. Each gives a new build with a key of its
//! own, so none has the library compiled again, and one that fails loses nothing before it.

mod extra;

use std::{fs, path::PathBuf};

use crate::{
    compile::{
        device::ltoir,
        plan::Resolved,
        run::runner::listed_in,
        workspace::{Purpose, WorkTree, Workspace},
    },
    error::{Error, Result},
    event::Event,
    files, hash,
    model::recipe::Addition,
    settings::Context,
    store::{
        cache::{Built, Cache},
        contents::write_entries,
        inputs::{Hashed, Inputs},
    },
};

/// The files outside the work tree that the compilers listed.
fn outside_inputs(tree: &WorkTree) -> Result<Hashed> {
    let (root, mut read) = (&tree.root, Vec::new());
    for list in files::list(root)?.iter().filter(|name| name.extension().is_some_and(|end| end == "d")) {
        let names = listed_in(&fs::read_to_string(root.join(list)).unwrap_or_default());
        read.extend(names.into_iter().map(PathBuf::from).filter(|path| path.is_absolute() && path.is_file()));
    }
    Ok(tree.outside_only(read))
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
    let workspace = Workspace::open(context, cache, resolved, Purpose::Plan)?;
    workspace.tree.start_over(resolved.source.tree(context)?)?;
    write_entries(&built.contents.entries, &workspace.tree.build_dir())?;
    let commands = extra::commands(&workspace, folder)?;
    workspace.tree.clear()?;
    Ok(hash::sha256(commands.as_bytes()))
}

pub(crate) fn add(
    context: &Context,
    cache: &Cache,
    resolved: &Resolved,
    (before, addition, key): (&Built, &Addition, &str),
) -> Result<Built> {
    let workspace = Workspace::open(context, cache, resolved, Purpose::Addition)?;
    context.report.phase("Compiling", addition.to_string());
    context.report.emit(Event::Log(&workspace.processes.log.path));
    let source = resolved.source.tree(context)?;
    workspace.tree.start_over(source)?;
    write_entries(&before.contents.entries, &workspace.tree.build_dir())?;
    let made = match addition {
        Addition::Ltoir(arch) => ltoir::build(&workspace, source, arch),
        Addition::Extra(folder) => extra::build(&workspace, source, folder, &before.contents.entries),
    };
    let made = made.map_err(|error| match error.problem().contains("transport '") {
        true => Error::new(
            format!("{addition} downloads code with git, which a build never does"),
            "put that code into your source, where its Makefile would, or build it by hand",
        ),
        false => error,
    })?;
    let added =
        Inputs::new(outside_inputs(&workspace.tree)?, &workspace.tree.root, &resolved.toolkit.places());
    let inputs = Inputs(before.inputs.0.clone() + &added.0);
    workspace.tree.clear()?;
    Ok(Built {
        contents: before.contents.with(key, addition, made),
        inputs,
        commands: before.commands.clone(),
    })
}
