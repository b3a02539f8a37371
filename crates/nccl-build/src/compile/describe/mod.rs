//! Asks the tree's build files what there is to do, and runs their generators. No compiler runs.
//!
//! The answer is kept with the hashes of the files that were opened to give it, so an edit to any other
//! file needs no new one. Build files that we do not know are asked each time, for `sha256`.

mod cmake;
mod make;

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde::{Deserialize, Serialize};

use super::{
    makefile,
    setup::Setup,
    step::{Graph, Step},
};
use crate::{
    error::{Error, Result},
    files,
    model::recipe::BuildSystem,
    source::tree::Tree,
    store::inputs,
    tools::linux::Watcher,
};

const DESCRIPTIONS_KEPT: usize = 8;

pub(super) enum Undescribed {
    /// The build files do what no list of steps can say. It says what.
    Unfit(String),
    /// They fail.
    Broken(Error),
    Other(Error),
}

impl From<Error> for Undescribed {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

#[derive(Serialize, Deserialize)]
enum Made {
    Text(String),
    Data(Vec<u8>),
    Link(PathBuf),
    Folder,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Description {
    steps: Vec<Step>,
    /// What the build files wrote, by its path from the work tree's root.
    made: BTreeMap<String, Made>,
    /// The hash of each source file that was opened.
    opened: BTreeMap<String, String>,
    /// The hash and path of each build file outside the source.
    pub outside: Vec<(String, PathBuf)>,
}

impl Description {
    fn is_current(&self, source: &Tree) -> bool {
        self.opened
            .iter()
            .all(|(name, digest)| source.0.get(name).is_some_and(|bytes| files::sha256(bytes) == *digest))
            && self.outside.iter().all(|(digest, path)| inputs::digest(path) == *digest)
    }

    /// Takes in all below `folder` that `source` does not hold.
    fn read_made(&mut self, root: &Path, folder: &str, source: &Tree) -> Result<()> {
        for path in files::children(&root.join(folder)) {
            let name = format!("{folder}/{}", files::name_of(&path));
            let made = match fs::read_link(&path) {
                Ok(target) => Made::Link(target),
                Err(_) if path.is_dir() => self.read_made(root, &name, source).map(|()| Made::Folder)?,
                Err(_) => match (
                    files::read(&path)?,
                    name.strip_prefix("source/").and_then(|name| source.0.get(name)),
                ) {
                    (bytes, Some(given)) if *bytes == **given => continue,
                    (bytes, _) => {
                        String::from_utf8(bytes).map_or_else(|data| Made::Data(data.into_bytes()), Made::Text)
                    }
                },
            };
            self.made.insert(name, made);
        }
        Ok(())
    }

    pub fn graph(&self, source: &Tree) -> Graph {
        let made = self.made.iter().filter_map(|(name, made)| match made {
            Made::Text(text) => Some((name.clone(), text.as_bytes().into())),
            Made::Data(bytes) => Some((name.clone(), bytes[..].into())),
            Made::Link(_) | Made::Folder => None,
        });
        Graph {
            steps: self.steps.clone(),
            files: Tree(source.below("source").0.into_iter().chain(made).collect()),
        }
    }

    /// Makes the work tree hold the files of a graph that was made from this.
    pub fn lay_out(&self, root: &Path, graph: &Graph) -> Result<()> {
        ["source", "build"].iter().try_for_each(|name| files::remove(&root.join(name)))?;
        graph.files.write_into(root)?;
        self.made.iter().try_for_each(|(name, made)| match made {
            Made::Link(target) => files::link(&root.join(name), target),
            Made::Folder => files::create_dir(&root.join(name)),
            Made::Text(_) | Made::Data(_) => Ok(()),
        })
    }
}

fn kept_path(setup: &Setup<'_>, source: &Tree, command: &Command) -> Option<PathBuf> {
    let (recipe, commands) = (&setup.resolved.recipe, setup.resolved.commands_sha256.get()?.as_ref()?);
    let tools = [&recipe.engine, &recipe.host_compiler, &recipe.cuda_components_sha256];
    let (names, flags) = (
        source.0.keys().collect::<Vec<_>>(),
        (&recipe.gencode, &recipe.fp8_multimem_gencode, &recipe.options),
    );
    let given =
        format!("{:?}", (setup.words_of(command), tools, flags, &recipe.environment, names, commands));
    Some(setup.tree.root.join("described").join(files::sha256(given.as_bytes())))
}

/// A file starts with the hash of the rest, so that a damaged one is passed over.
fn read_kept(path: &Path) -> Option<Description> {
    let bytes = fs::read(path).ok()?;
    let (digest, json) = bytes.split_at_checked(64)?;
    (files::sha256(json).as_bytes() == digest).then(|| serde_json::from_slice(json).ok())?
}

fn keep(path: &Path, description: &Description) -> Result<()> {
    let mut others = files::children(path.parent().unwrap_or(path));
    others.sort_by_key(|other| std::cmp::Reverse(files::last_change(other)));
    others.iter().skip(DESCRIPTIONS_KEPT - 1).try_for_each(|old| files::remove(old))?;
    let Ok(json) = serde_json::to_string(description) else { return Ok(()) };
    files::write_atomically(path, (files::sha256(json.as_bytes()) + &json).as_bytes(), false)
}

/// `only_funcs` is the Makefile's own filter.
pub(super) fn describe(
    setup: &Setup<'_>,
    source: &Tree,
    only_funcs: &str,
) -> Result<Description, Undescribed> {
    let is_cmake = setup.resolved.recipe.build_system == BuildSystem::CMake;
    let command = if is_cmake { cmake::command(setup)? } else { makefile::command(setup, only_funcs)? };
    let path = kept_path(setup, source, &command);
    if let Some(kept) = path.as_deref().and_then(read_kept).filter(|kept| kept.is_current(source)) {
        return Ok(kept);
    }

    let source_dir = setup.tree.source_dir();
    setup.tree.start_over(source)?;
    let folders =
        source.0.keys().filter_map(|name| Some(source_dir.join(name).parent()?.to_owned())).collect();
    let watcher = Watcher::new(folders).ok();
    let (steps, build_files) =
        if is_cmake { cmake::steps(setup, source, command)? } else { make::steps(setup, command)? };
    let opened = watcher.and_then(Watcher::opened);
    let was_opened =
        |name: &String| opened.as_ref().is_none_or(|opened| opened.contains(&source_dir.join(name)));
    let outside = setup.tree.outside_only(build_files);

    let fp8_gencode = &setup.resolved.recipe.fp8_multimem_gencode;
    let mut description = Description {
        steps: steps.into_iter().map(|step| makefile::with_fp8_multimem_bodies(step, fp8_gencode)).collect(),
        made: BTreeMap::new(),
        opened: source
            .0
            .iter()
            .filter(|(name, _)| was_opened(name))
            .map(|(name, bytes)| (name.clone(), files::sha256(bytes)))
            .collect(),
        outside: outside.map(|file| (inputs::digest(&file), file)).collect(),
    };
    ["source", "build"]
        .iter()
        .try_for_each(|folder| description.read_made(&setup.tree.root, folder, source))?;
    path.map_or(Ok(()), |path| keep(&path, &description))?;
    Ok(description)
}

/// Of the steps and of the files that the build files write. It is the same in any work tree.
pub(super) fn sha256(setup: &Setup<'_>, source: &Tree) -> Option<String> {
    let Description { steps, mut made, .. } = describe(setup, source, "").ok()?;
    // Python's own files hold the times of its sources, and CMake's those of the run.
    made.retain(|name, _| !name.contains("__pycache__") && !name.starts_with("build/.ninja"));
    let text = serde_json::to_string(&(steps, made)).ok()?;
    Some(files::sha256(text.replace(setup.tree.root.to_str()?, "").as_bytes()))
}
