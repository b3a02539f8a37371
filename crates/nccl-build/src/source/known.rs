//! What a tree has in common with the release of its number.

use super::tree::{Tree, VERSION_FILE};
use super::{filter, makefiles::is_makefile};
use crate::model::endings::{is_build_file, is_code, is_source};
use crate::{model::TestedRelease, model::tested::Units, prelude::*};

fn only_names_a_version(text: &str) -> bool {
    let is_plain = |line: &str| !line.contains('$') && line.starts_with_any(&["NCCL_", "PKG_"]);
    text.lines().map(str::trim).all(|line| line.is_empty() || line.starts_with('#') || is_plain(line))
}

/// Whether each file that was changed, added or removed is a source or a header.
pub(super) fn differ_only_in_code(release: &Tree, patched: &Tree) -> bool {
    let mut names = release.0.keys().chain(patched.0.keys());
    names.all(|name| is_code(name) || release.0.get(name) == patched.0.get(name))
}

impl TestedRelease {
    /// The first missing file, change to a build file or generator that `counts`, or new Makefile.
    pub fn first_difference(&self, tree: &Tree, counts: impl Fn(&str) -> bool) -> Option<String> {
        let known = self.known_files();
        let is_changed = |(name, digest): &(&&str, &&str)| {
            let is_only_a_version = **name == VERSION_FILE && only_names_a_version(&tree.text(name));
            let is_build_file = !is_source(name) && counts(name) && !is_only_a_version;
            is_build_file && tree.0.get(**name).is_some_and(|bytes| Self::digest(bytes) != **digest)
        };
        let added = tree.0.keys().find(|name| is_makefile(name) && !known.contains_key(name.as_str()));
        let changed = known.iter().find(is_changed).map(|(name, _)| format!("{name} was changed"));
        let missing = known.keys().find(|name| !tree.0.contains_key(**name));
        let missing = missing.map(|name| format!("{name} is missing"));
        missing.or(changed).or(added.map(|name| format!("{name} is new")))
    }

    /// The files that its host sources may include.
    pub fn headers(&self, tree: &Tree) -> Tree {
        let Units { unread, read_all_the_same, .. } = self.units();
        let is_read = |name: &str| !name.starts_with(&unread) || name.starts_with(&read_all_the_same);
        let is_other = |name: &str| is_build_file(name) || is_source(name) || filter::is_left_out(name);
        tree.only(|name| name.starts_with("src/") && is_read(name) && !is_other(name))
    }

    /// The sources that are the release's, byte for byte.
    pub fn unchanged_sources(&self, tree: &Tree) -> BTreeSet<&'static str> {
        let is_unchanged = |(name, digest): &(&str, &str)| {
            is_source(name) && tree.0.get(*name).is_some_and(|bytes| Self::digest(bytes) == *digest)
        };
        self.known_files().into_iter().filter(is_unchanged).map(|(name, _)| name).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patch_keeps_the_build_files_only_if_it_touches_nothing_but_code() {
        let mut release = Tree::default();
        ["src/Makefile", "src/init.cc"].iter().for_each(|name| release.set(name, "released"));
        let keeps_them = |name: &str| {
            let mut patched = release.clone();
            patched.set(name, "patched");
            [differ_only_in_code(&release, &patched), differ_only_in_code(&patched, &release)]
        };
        for name in ["src/init.cc", "src/new.cu", "src/include/new.h"] {
            assert_eq!(keeps_them(name), [true; 2], "{name}");
        }
        for name in ["src/Makefile", "GNUmakefile", "src/device/generate.py", "src/nccl.h.in", "site.cmake"] {
            assert_eq!(keeps_them(name), [false; 2], "{name}");
        }
    }
}
