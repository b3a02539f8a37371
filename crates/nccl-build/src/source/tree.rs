//! NCCL's source files, held in memory.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use super::{
    archive::{self, Entry, SOURCE_LIMITS},
    fetch::too_large,
};
use crate::{
    Error, Event,
    context::Context,
    error::{IoResultExt, Result},
    files,
};

const VERSION_FILE: &str = "makefiles/version.mk";

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Tree(pub BTreeMap<String, Vec<u8>>);

/// Version control, build output and documentation, none of which reach the library.
fn is_irrelevant(name: &str, at_top: bool) -> bool {
    let output = name.starts_with("build") || name.starts_with("cmake-build") || name == "target";
    name.starts_with('.')
        || name == "__pycache__"
        || name.ends_with(".md")
        || at_top && (output || name == "docs")
}

impl Tree {
    pub fn from_archive(bytes: &[u8]) -> Result<Self> {
        let entries = archive::unpack(bytes, VERSION_FILE, SOURCE_LIMITS)?;
        // A link becomes a copy, so that nothing is ever written through one.
        let contents = |name: &str, entry: &Entry| {
            let entry = match entry {
                Entry::Link(target) => entries.get(&archive::resolve_link(name, target)?)?,
                file => file,
            };
            let Entry::File(bytes) = entry else { return None };
            Some((name.to_owned(), bytes.clone()))
        };
        Self(entries.iter().filter_map(|(name, entry)| contents(name, entry)).collect()).checked()
    }

    pub fn from_folder(root: &Path, context: &Context) -> Result<Self> {
        fs::read_dir(root).cannot("read", root)?;
        if !root.join(VERSION_FILE).is_file() {
            return Self::default().checked().map_err(|error| error.within(root.display()));
        }
        let mut tree = Self::default();
        let (mut size, mut count) = (0, 0);
        let mut folders = vec![(root.to_owned(), String::new())];
        while let Some((folder, prefix)) = folders.pop() {
            for path in files::children(&folder) {
                let name = files::name_of(&path);
                // A dangling link is an editor's lock file or of no use.
                let Ok(metadata) = fs::metadata(&path) else { continue };
                // A project inside the tree would otherwise see its own output as a change.
                if is_irrelevant(&name, prefix.is_empty()) || path.join("CACHEDIR.TAG").exists() {
                    continue;
                }
                if prefix.is_empty() {
                    context.emit(Event::PathRead(&path));
                }
                count += 1;
                size += metadata.len();
                if count > SOURCE_LIMITS.entries {
                    return Err(archive::too_many_files(SOURCE_LIMITS.entries));
                } else if size > SOURCE_LIMITS.bytes {
                    return Err(too_large(root.display(), SOURCE_LIMITS.bytes));
                } else if metadata.is_dir() {
                    folders.push((path, format!("{prefix}{name}/")));
                } else if metadata.is_file() {
                    tree.0.insert(format!("{prefix}{name}"), files::read(&path)?);
                }
            }
        }
        tree.checked()
    }

    fn checked(self) -> Result<Self> {
        let version = self.version()?;
        if !self.0.contains_key("CMakeLists.txt") {
            let cause = format!("NCCL {version} has no CMake port (CMakeLists.txt is missing)");
            return Err(Error::new(cause, "use NCCL 2.28.9 or later"));
        }
        Ok(self)
    }

    pub fn version(&self) -> Result<String> {
        let text = String::from_utf8_lossy(self.0.get(VERSION_FILE).map_or(&[], Vec::as_slice));
        let number = |name: &str| {
            let value = text.lines().find_map(|line| line.trim().strip_prefix(name)?.split_once('='))?.1;
            value.split('#').next()?.trim().parse::<u8>().ok()
        };
        match ["NCCL_MAJOR", "NCCL_MINOR", "NCCL_PATCH"].map(number) {
            [Some(major), Some(minor), Some(patch)] => Ok(format!("{major}.{minor}.{patch}")),
            _ => Err(Error::new(
                format!("this is not NCCL's source: it has no {VERSION_FILE} with a version"),
                "name NCCL's source archive, or the folder that holds its CMakeLists.txt",
            )),
        }
    }

    pub fn sha256(&self) -> String {
        let line = |(name, bytes): (&String, &Vec<u8>)| format!("{}  {name}\n", files::sha256(bytes));
        files::sha256(self.0.iter().map(line).collect::<String>().as_bytes())
    }

    /// The files in `folder` that are not in this tree, and the reverse.
    pub fn names_not_shared_with(&self, folder: &Path) -> Result<Vec<String>> {
        let on_disk: BTreeSet<_> =
            files::list(folder)?.iter().map(|path| path.to_string_lossy().into_owned()).collect();
        let ours: BTreeSet<_> = self.0.keys().cloned().collect();
        Ok(ours.symmetric_difference(&on_disk).cloned().collect())
    }

    /// Makes `folder` equal to this tree, and touches only the files that differ.
    pub fn write_to(&self, folder: &Path) -> Result<()> {
        for name in self.names_not_shared_with(folder)? {
            files::remove(&folder.join(name))?;
        }
        self.0.iter().try_for_each(|(name, bytes)| files::write_if_changed(&folder.join(name), bytes))
    }
}
