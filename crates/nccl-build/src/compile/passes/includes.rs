//! Follows `#include` lines through the work tree, as if every `#if` were true.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    compile::step::{Step, from_root},
    source::{outline::Outline, tree::Tree},
};

pub(super) struct Known<'a> {
    pub path: &'a str,
    pub outline: Outline<'a>,
}

/// The files that have been reached so far. A file goes by its place in `files`.
pub(super) struct Includes<'a> {
    tree: &'a Tree,
    pub files: Vec<Known<'a>>,
    /// By contents: a build copies headers, and a compiler reads only the first copy that it finds.
    places: BTreeMap<&'a [u8], usize>,
    /// For a list of folders to search and a file, what each of its `#include` lines finds.
    found: BTreeMap<Vec<String>, BTreeMap<usize, Vec<Option<usize>>>>,
    /// The names that no file of the tree answers to.
    pub outside: BTreeSet<&'a str>,
}

impl<'a> Includes<'a> {
    pub fn new(tree: &'a Tree) -> Self {
        Self {
            tree,
            files: Vec::new(),
            places: BTreeMap::new(),
            found: BTreeMap::new(),
            outside: BTreeSet::new(),
        }
    }

    pub fn file(&mut self, path: &str) -> Option<usize> {
        let (path, bytes) = self.tree.0.get_key_value(path)?;
        Some(*self.places.entry(bytes).or_insert_with(|| {
            self.files.push(Known { path, outline: Outline::of(bytes) });
            self.files.len() - 1
        }))
    }

    pub fn search_path(step: &Step) -> Vec<String> {
        step.include_folders().iter().filter_map(|folder| from_root(folder, &step.folder)).collect()
    }

    pub fn find<'f>(&mut self, name: &str, folders: impl IntoIterator<Item = &'f str>) -> Option<usize> {
        folders.into_iter().find_map(|folder| self.file(&from_root(name, folder)?))
    }

    /// What each `#include` line of a file finds.
    pub fn included_by(&mut self, file: usize, search_path: &[String]) -> Vec<Option<usize>> {
        if let Some(found) = self.found.get(search_path).and_then(|found| found.get(&file)) {
            return found.clone();
        }
        let beside = self.files[file].path.rsplit_once('/').unwrap_or_default().0;
        let names: Vec<_> = self.files[file].outline.includes.iter().map(|include| include.name).collect();
        let folders = || [beside].into_iter().chain(search_path.iter().map(String::as_str));
        let found: Vec<_> = names.iter().map(|name| self.find(name, folders())).collect();
        self.outside
            .extend(names.iter().zip(&found).filter(|(_, file)| file.is_none()).map(|(name, _)| *name));
        self.found.entry(search_path.to_vec()).or_default().insert(file, found.clone());
        found
    }

    /// These files and all that they include, in the order in which a compiler first opens them.
    pub fn reached_from(&mut self, first: &[usize], search_path: &[String]) -> Vec<usize> {
        let (mut reached, mut is_seen, mut next) =
            (Vec::new(), Vec::new(), first.iter().rev().copied().collect::<Vec<_>>());
        while let Some(file) = next.pop() {
            is_seen.resize(self.files.len(), false);
            if !std::mem::replace(&mut is_seen[file], true) {
                reached.push(file);
                next.extend(self.included_by(file, search_path).into_iter().rev().flatten());
            }
        }
        reached
    }
}
