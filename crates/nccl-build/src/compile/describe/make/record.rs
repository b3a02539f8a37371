//! Records the Makefile's commands. In place of each output, make gets a link to an empty file.

use std::{collections::BTreeSet, fs, path::PathBuf, process::Command, sync::Mutex};

use super::stand_ins::{self, Answer};
use crate::compile::describe::description::Undescribed::{self, Unfit};
use crate::compile::graph::{Kind, Step};
use crate::compile::{describe::description::Listed, diagnose, workspace::Workspace};
use crate::platform::{Watcher, names};
use crate::{files, hash};

pub(crate) fn record(workspace: &Workspace<'_>, mut make: Command) -> Result<Listed, Undescribed> {
    let Workspace { tree, processes, commands, .. } = workspace;
    let (root, blanks) = (&tree.root, tree.run_dir.join("blanks"));
    files::remove(&blanks).and_then(|()| files::create_dir(&blanks))?;
    let placeholder = |output: &str| blanks.join(hash::sha256(output.as_bytes()));
    let watcher = Watcher::new([blanks.clone()].into());
    let watcher =
        watcher.map_err(|error| Unfit(format!("the Makefile's use of files cannot be watched: {error}")))?;

    let recorded = Mutex::new(Vec::new());
    make.arg(format!("-j{}", processes.jobs));
    let (ended, build_files) = stand_ins::run(processes, commands, make, "recording make", |call, step| {
        if step.kind == Kind::Scan {
            return Ok(Answer::NoHeaders);
        } else if step.kind == Kind::Link && call.sources().next().is_some() {
            // A program that is made straight from its sources may be a generator.
            return Ok(Answer::RunAsItIs);
        }
        let generated = step.source().filter(|name| name.starts_with("build/"));
        let source = generated.map(|name| fs::read(root.join(name)).ok());
        // Made elsewhere, so that the watcher sees no opening of ours.
        let blank = blanks.with_file_name(files::name_of(&placeholder(&step.output)));
        files::write_atomically(&blank, b"", false)?;
        _ = fs::rename(&blank, placeholder(&step.output));
        files::link(&root.join(&step.output), &placeholder(&step.output))?;
        recorded.lock().expect("no step panics").push((step, source.flatten()));
        Ok(Answer::Done)
    })?;

    let opened = watcher.opened().ok_or(Unfit("the Makefile reads what it has compiled".into()))?;
    let (mut steps, mut outputs) = (Vec::<Step>::new(), BTreeSet::new());
    for (mut step, source) in recorded.into_inner().expect("no step panics") {
        let (path, name) = (root.join(&step.output), step.output.trim_start_matches("build/"));
        if opened.contains(&placeholder(&step.output)) {
            return Err(Unfit(format!("the Makefile reads {name} with a command that cannot be recorded")));
        } else if fs::read_link(&path).ok() != Some(placeholder(&step.output))
            || !outputs.insert(step.output.clone())
        {
            return Err(Unfit(format!("the Makefile moves {name}, or makes it twice")));
        }
        files::remove(&path)?;
        if let Some((name, bytes)) = step.source().zip(source) {
            match fs::read(root.join(name)) {
                Ok(later) if later != bytes => {
                    return Err(Unfit(format!("the Makefile writes {name} twice")));
                }
                Ok(_) => {}
                Err(_) => files::write_atomically(&root.join(name), &bytes, false)?,
            }
        }
        // It may find an earlier library through -l.
        if step.kind == Kind::Link {
            let libraries = steps
                .iter()
                .filter(|other| names::is_shared_library(&other.output) || other.kind == Kind::Archive);
            let is_named = |other: &&Step| {
                step.flags().any(|flag| {
                    flag.strip_prefix("-l").is_some_and(|name| other.output.contains(&format!("/lib{name}.")))
                        || flag.contains(".so") && !flag.contains("-soname")
                })
            };
            step.after = libraries.filter(is_named).map(|other| other.output.clone()).collect();
        }
        steps.push(step);
    }
    let is_stray = |name: &PathBuf| {
        fs::read_link(root.join("build").join(name)).is_ok_and(|target| target.starts_with(&blanks))
    };
    if let Some(name) = files::list(&root.join("build"))?.iter().find(|name| is_stray(name)) {
        let name = name.display();
        return Err(Unfit(format!("the Makefile makes {name} as a copy of what it has compiled")));
    } else if !ended.succeeded {
        let printed = ended.printed.replace(&format!("{}/", root.display()), "");
        return Err(Undescribed::Failed(diagnose::of_build_tool(
            "recording the Makefile",
            &printed,
            &processes.log.path,
        )));
    }
    // Make's order depends on the number of jobs.
    steps.sort_by(|one, other| (one.kind, &one.output).cmp(&(other.kind, &other.output)));
    Ok((steps, build_files))
}
