//! What the build files have said, and the files that they wrote meanwhile.

use std::fs;

use serde::{Deserialize, Serialize};

use crate::compile::graph::{Graph, Step};
use crate::{files, hash, prelude::*, source::Tree, store::inputs};

/// The steps, and the build files that gave them.
pub(crate) type Listed = (Vec<Step>, Vec<PathBuf>);

#[derive(Serialize, Deserialize)]
pub(super) enum Made {
    Text(String),
    Data(Vec<u8>),
    Link(PathBuf),
    Folder,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Description {
    pub(super) steps: Vec<Step>,
    /// What the build files wrote, by its path from the work tree's root.
    pub(super) made: BTreeMap<String, Made>,
    /// The hash of each source file that was opened.
    pub(super) opened: BTreeMap<String, String>,
    /// The hash and path of each build file outside the source.
    pub outside: inputs::Hashed,
}

impl Description {
    pub(super) fn is_current(&self, source: &Tree) -> bool {
        self.opened.iter().all(|(name, digest)| source.0.get(name).map(hash::sha256).as_ref() == Some(digest))
            && self.outside.iter().all(|(digest, path)| inputs::digest(path) == *digest)
    }

    /// Takes in all below `folder` that `source` does not hold.
    pub(super) fn read_made(&mut self, root: &Path, folder: &str, source: &Tree) -> Result<()> {
        for path in files::children(&root.join(folder)) {
            let name = format!("{folder}/{}", files::name_of(&path));
            let given = name.strip_prefix("source/").and_then(|name| source.0.get(name));
            let made = match fs::read_link(&path) {
                Ok(target) => Made::Link(target),
                Err(_) if path.is_dir() => self.read_made(root, &name, source).map(|()| Made::Folder)?,
                Err(_) => match files::read(&path)? {
                    bytes if given.is_some_and(|given| *bytes == **given) => continue,
                    bytes if str::from_utf8(&bytes).is_ok() => Made::Text(bytes.to_text()),
                    bytes => Made::Data(bytes),
                },
            };
            self.made.insert(name, made);
        }
        Ok(())
    }

    /// Of the steps and of the files that the build files wrote. It is the same in any work tree.
    pub fn sha256(mut self, root: &Path) -> Option<String> {
        // Python's own files hold the times of its sources.
        self.made.retain(|name, _| !name.contains("__pycache__"));
        let text = serde_json::to_string(&(self.steps, self.made)).ok()?;
        Some(hash::sha256(text.replace(root.to_str()?, "")))
    }

    /// The symbolic links that the build files made.
    pub fn links(&self) -> impl Iterator<Item = &String> {
        self.made.iter().filter(|(_, made)| matches!(made, Made::Link(_))).map(|(name, _)| name)
    }

    pub fn graph(&self, source: &Tree) -> Graph {
        let made = self.made.iter().filter_map(|(name, made)| match made {
            Made::Text(text) => Some((name.clone(), text.as_bytes().into())),
            Made::Data(bytes) => Some((name.clone(), bytes[..].into())),
            Made::Link(_) | Made::Folder => None,
        });
        let files = Tree(source.below("source").0.into_iter().chain(made).collect());
        Graph { steps: self.steps.clone(), files }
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
