//! What is added to a finished library: the LTO-IR, and extras. Each gives a new build with a key of its
//! own, so none has the library compiled again, and one that fails loses nothing before it.

mod extra;
mod ltoir;

use std::fs;

use crate::compile::workspace::{BuildContext, Purpose, WorkTree, Workspace};
use crate::store::contents::write_entries;
use crate::store::{Built, Hashed, Inputs};
use crate::{compile::listed_in, event::Event, files, hash, model::Addition, prelude::*};

/// The files outside the work tree that the compilers listed.
fn outside_inputs(tree: &WorkTree) -> Result<Hashed> {
    let (root, mut read) = (&tree.root, Vec::new());
    for list in files::list(root)?.iter().filter(|name| name.extension().is_some_and(|end| end == "d")) {
        let names = listed_in(&fs::read_to_string(root.join(list)).unwrap_or_default());
        read.extend(names.into_iter().map(PathBuf::from).filter(|path| path.is_absolute() && path.is_file()));
    }
    Ok(tree.outside_only(read))
}

/// It holds the source, and the library where the build files would have put it.
fn open<'a>(build: &'a BuildContext<'_>, purpose: Purpose, before: &Built) -> Result<Workspace<'a>> {
    let workspace = Workspace::open(build, purpose)?;
    workspace.tree.start_over(workspace.source)?;
    write_entries(&before.contents.entries, &workspace.tree.build_dir).map(|()| workspace)
}

/// The hash of the commands that build an addition next to `built`.
pub(crate) fn commands_sha256(build: &BuildContext<'_>, built: &Built, added: &Addition) -> Result<String> {
    // Those of the LTO-IR are ours, and a known release's read nothing outside the tree.
    let (Addition::Extra(folder), false) = (added, build.request.source.is_pristine) else {
        return Ok(String::new());
    };
    let workspace = open(build, Purpose::Plan, built)?;
    let commands = extra::commands(&workspace, folder)?;
    workspace.tree.clear().map(|()| hash::sha256(commands))
}

pub(crate) fn add(build: &BuildContext<'_>, before: &Built, addition: &Addition, key: &str) -> Result<Built> {
    let workspace @ Workspace { context, tree, request, .. } = &open(build, Purpose::Addition, before)?;
    context.phase("Compiling", addition.to_string());
    context.emit(Event::Log(&workspace.processes.log.path));
    let made = match addition {
        Addition::Ltoir(arch) => ltoir::build(workspace, arch),
        Addition::Extra(folder) => extra::build(workspace, folder, &before.contents.entries),
    }?;
    let added = Inputs::new(outside_inputs(tree)?, &tree.root, &request.tools.toolkit.places());
    let (contents, inputs) = (before.contents.with(key, addition, made), before.inputs.0.clone() + &added.0);
    tree.clear().map(|()| Built { contents, inputs: Inputs(inputs), commands: before.commands.clone() })
}
