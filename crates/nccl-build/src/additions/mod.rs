//! What is added to a finished library: the LTO-IR, and extras. Each gives a new build with a key of its
//! own, so none has the library compiled again, and one that fails loses nothing before it.

mod extra;
mod ltoir;

use std::{fs, path::PathBuf};

use crate::compile::workspace::{BuildContext, Purpose, WorkTree, Workspace};
use crate::store::{Built, Hashed, Inputs, contents::write_entries};
use crate::{compile::listed_in, error::Result, event::Event, files, hash, model::Addition};

/// The files outside the work tree that the compilers listed.
fn outside_inputs(tree: &WorkTree) -> Result<Hashed> {
    let (root, mut read) = (&tree.root, Vec::new());
    for list in files::list(root)?.iter().filter(|name| name.extension().is_some_and(|end| end == "d")) {
        let names = listed_in(&fs::read_to_string(root.join(list)).unwrap_or_default());
        read.extend(names.into_iter().map(PathBuf::from).filter(|path| path.is_absolute() && path.is_file()));
    }
    Ok(tree.outside_only(read))
}

/// The hash of the commands that build an addition next to `built`.
pub(crate) fn commands_sha256(
    build: &BuildContext<'_>,
    built: &Built,
    addition: &Addition,
) -> Result<String> {
    // Those of the LTO-IR are ours, and a known release's read nothing outside the tree.
    let Addition::Extra(folder) = addition else { return Ok(String::new()) };
    if build.request.source.is_pristine {
        return Ok(String::new());
    }
    let workspace = Workspace::open(build, Purpose::Plan)?;
    workspace.tree.start_over(workspace.source)?;
    write_entries(&built.contents.entries, &workspace.tree.build_dir())?;
    let commands = extra::commands(&workspace, folder)?;
    workspace.tree.clear()?;
    Ok(hash::sha256(commands.as_bytes()))
}

pub(crate) fn add(build: &BuildContext<'_>, before: &Built, addition: &Addition, key: &str) -> Result<Built> {
    let (workspace, context) = (Workspace::open(build, Purpose::Addition)?, build.context);
    context.events.phase("Compiling", addition.to_string());
    context.events.emit(Event::Log(&workspace.processes.log.path));
    workspace.tree.start_over(workspace.source)?;
    write_entries(&before.contents.entries, &workspace.tree.build_dir())?;
    let made = match addition {
        Addition::Ltoir(arch) => ltoir::build(&workspace, arch),
        Addition::Extra(folder) => extra::build(&workspace, folder, &before.contents.entries),
    }?;

    let added = Inputs::new(
        outside_inputs(&workspace.tree)?,
        &workspace.tree.root,
        &build.request.tools.toolkit.places(),
    );
    let inputs = Inputs(before.inputs.0.clone() + &added.0);
    workspace.tree.clear()?;
    Ok(Built {
        contents: before.contents.with(key, addition, made),
        inputs,
        commands: before.commands.clone(),
    })
}
