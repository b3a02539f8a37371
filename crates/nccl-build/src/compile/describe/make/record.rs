//! Records the Makefile's commands. In place of each output, make gets a link to an empty file.

use std::{fs, process::Command, sync::Mutex};

use super::{stand_ins, stand_ins::Answer};
use crate::compile::graph::{Kind, Step};
use crate::compile::setback::{Outcome, Setback};
use crate::platform::{Watcher, names};
use crate::{compile::describe::description::Listed, compile::diagnose, compile::workspace::Workspace};
use crate::{files, hash, prelude::*};

/// A link may find an earlier library through -l.
fn libraries_for(link: &Step, earlier: &[Step]) -> Vec<String> {
    let is_library = |step: &&Step| names::is_shared_library(&step.output) || step.kind == Kind::Archive;
    let libraries = earlier.iter().filter(is_library).map(|step| step.output.clone());
    let names = |flag: &str, library: &str| {
        flag.strip_prefix("-l").is_some_and(|name| library.contains(&format!("/lib{name}.")))
            || flag.contains(".so") && !flag.contains("-soname")
    };
    libraries.filter(|library| link.flags().any(|flag| names(flag, library))).collect()
}

pub(crate) fn record(workspace: &Workspace<'_>, mut make: Command) -> Outcome<Listed> {
    let Workspace { tree, processes, .. } = workspace;
    let (root, blanks) = (&tree.root, tree.run_dir.join("blanks"));
    let unfit = |what: &str| Setback::NeedsPlainMake(format!("the Makefile {what}"));
    files::empty_dir(&blanks)?;
    let placeholder = |output: &str| blanks.join(hash::sha256(output));
    let watcher =
        Watcher::new([blanks.clone()].into()).map_err(|why| unfit(&format!("cannot be watched: {why}")))?;

    let recorded = Mutex::new(Vec::new());
    make.arg(format!("-j{}", processes.jobs));
    let (ended, build_files) = stand_ins::run(workspace, make, "recording make", |call, step| {
        if step.kind == Kind::Scan {
            return Ok(Answer::NoHeaders);
        } else if step.kind == Kind::Link && call.sources().next().is_some() {
            // A program that is made straight from its sources may be a generator.
            return Ok(Answer::RunAsItIs);
        }
        let generated = step.source().filter(|name| name.starts_with("build/"));
        let source = generated.and_then(|name| fs::read(root.join(name)).ok());
        // Made elsewhere, so that the watcher sees no opening of ours.
        let blank = blanks.with_file_name(hash::sha256(&step.output));
        files::write(&blank, "")?;
        _ = fs::rename(&blank, placeholder(&step.output));
        files::link(&root.join(&step.output), &placeholder(&step.output))?;
        recorded.lock().expect("no step panics").push((step, source));
        Ok(Answer::Done)
    })?;

    let (opened, mut steps) = (watcher.opened().ok_or(unfit("reads what it has compiled"))?, Vec::new());
    for (step, source) in recorded.into_inner().expect("no step panics") {
        let (path, name) = (root.join(&step.output), step.output.trim_start_matches("build/"));
        if opened.contains(&placeholder(&step.output)) {
            return Err(unfit(&format!("reads {name} with a command that cannot be recorded")));
        } else if fs::read_link(&path).ok() != Some(placeholder(&step.output)) {
            return Err(unfit(&format!("moves {name}, or makes it twice")));
        }
        files::remove(&path)?;
        // Only a generated source is opened, since an edit to any opened file has the Makefile recorded again.
        let (name, path) = (step.source_path(), root.join(step.source_path()));
        match source.map(|then| (then, fs::read(&path))) {
            Some((then, Ok(now))) if then != now => return Err(unfit(&format!("writes {name} twice"))),
            Some((then, Err(_))) => files::write(&path, then)?,
            _ => {}
        }
        let after = if step.kind == Kind::Link { libraries_for(&step, &steps) } else { Vec::new() };
        steps.push(Step { after, ..step });
    }
    let is_stray =
        |name: &PathBuf| tree.build_dir.join(name).read_link().is_ok_and(|to| to.starts_with(&blanks));
    if let Some(name) = files::list(&tree.build_dir)?.into_iter().find(is_stray) {
        return Err(unfit(&format!("makes {} as a copy of what it has compiled", name.display())));
    } else if !ended.succeeded {
        let printed = ended.printed.replace(&format!("{}/", root.display()), "");
        let error = diagnose::of_build_tool("recording the Makefile", &printed, &processes.log.path);
        // Only a Makefile that could not be recorded before either may need real outputs.
        let failed = unfit(&format!("failed while it was recorded: {}", error.first_detail()));
        return Err(if workspace.commands_sha256.is_none() { failed } else { error.into() });
    }
    // Make's order depends on the number of jobs.
    steps.sort_by(|one, other| (one.kind, &one.output).cmp(&(other.kind, &other.output)));
    Ok((steps, build_files))
}
