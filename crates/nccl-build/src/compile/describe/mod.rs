//! Asks the tree's build files what there is to do, and runs their generators. No compiler runs.
//!
//! The answer is kept with the hashes of the files that were opened to give it, so an edit to any other
//! file needs no new one. Build files that we do not know are asked each time.

pub(crate) mod call;
mod cmake;
mod description;
pub(crate) mod make;

use std::fs;

pub(crate) use description::Description;

use super::{run::processes::words_of, setback::Outcome, workspace::Workspace};
use crate::model::{BuildSystem, Kernels};
use crate::{files, hash, platform, platform::Watcher, prelude::*, source::Tree};

const DESCRIPTIONS_KEPT: usize = 8;

/// A file starts with the hash of the rest, so that a damaged one is passed over.
fn read_kept(path: &Path) -> Option<Description> {
    let bytes = fs::read(path).ok()?;
    let (digest, json) = bytes.split_at_checked(64)?;
    (hash::sha256(json).as_bytes() == digest).then(|| serde_json::from_slice(json).ok())?
}

fn keep(path: &Path, description: &Description) -> Result<()> {
    let mut others = files::children(path.parent().unwrap_or(path));
    others.sort_by_key(|other| std::cmp::Reverse(platform::last_change(other)));
    others.iter().skip(DESCRIPTIONS_KEPT - 1).try_for_each(|old| files::remove(old))?;
    let Ok(json) = serde_json::to_string(description) else { return Ok(()) };
    files::write(path, hash::sha256(&json) + &json)
}

/// With no `known` hash of the commands, no kept answer can be trusted.
pub(crate) fn of(workspace: &Workspace<'_>, source: &Tree, known: Option<&str>) -> Outcome<Description> {
    let Workspace { recipe, tree, .. } = workspace;
    let is_make = recipe.build_system == BuildSystem::Make;
    let make = || make::filtered(workspace, &Kernels::all());
    let command = if is_make { make() } else { cmake::command(workspace) }?;
    let flags = (&recipe.gencode, &recipe.fp8_multimem_gencode, &recipe.options);
    let given = (words_of(&command), recipe.tools(), flags, source.0.keys(), known);
    let path = known.map(|_| tree.root.join("described").join(hash::of_debug(given)));
    if let Some(kept) = path.as_deref().and_then(read_kept).filter(|kept| kept.is_current(source)) {
        return Ok(kept);
    }

    tree.start_over(source)?;
    let on_disk = |name: &String| tree.source_dir.join(name);
    let watcher =
        Watcher::new(source.0.keys().filter_map(|name| Some(on_disk(name).parent()?.into())).collect());
    let (steps, build_files) =
        if is_make { make::record(workspace, command)? } else { cmake::steps(workspace, source, command)? };
    let opened = watcher.ok().and_then(Watcher::opened);
    let opened = source.0.iter().filter(|(name, _)| opened.iter().all(|all| all.contains(&on_disk(name))));
    let with_bodies = |step| call::with_fp8_multimem_bodies(step, &recipe.fp8_multimem_gencode);
    let mut description = Description {
        steps: steps.into_iter().map(with_bodies).collect(),
        made: Default::default(),
        opened: opened.map(|(name, bytes)| (name.clone(), hash::sha256(bytes))).collect(),
        outside: tree.outside_only(build_files),
    };
    ["source", "build"].iter().try_for_each(|folder| description.read_made(&tree.root, folder, source))?;
    path.map_or(Ok(()), |path| keep(&path, &description))?;
    Ok(description)
}
