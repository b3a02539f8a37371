//! Applies patches as git and diff write them.

use std::path::Path;

use diffy::patch_set::{FileOperation, FilePatch, ParseOptions, PatchSet};

use super::Tree;
use crate::{Error, Event, context::Context, error::Result, files};

const REMAKE: &str = "make it again with `git diff` or `diff -u`, against this NCCL version";

pub(crate) struct Patch {
    /// What errors call it: the name of one of ours, or the path of the user's.
    pub name: String,
    pub is_ours: bool,
    /// With Unix line ends.
    pub text: String,
}

/// Editors and shells on Windows add a byte order mark and CRLF, and PowerShell writes UTF-16.
fn decode(bytes: &[u8]) -> Option<String> {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let units: Vec<_> = bytes.chunks_exact(2).map(|pair| unit([pair[0], pair[1]])).collect();
        String::from_utf16(&units).ok()
    };
    let text = match bytes {
        [0xff, 0xfe, ..] => utf16(u16::from_le_bytes)?,
        [0xfe, 0xff, ..] => utf16(u16::from_be_bytes)?,
        _ => String::from_utf8(bytes.to_vec()).ok()?,
    };
    Some(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

impl Patch {
    pub fn ours(&(name, text): &(&str, &str)) -> Self {
        Self { name: name.to_owned(), is_ours: true, text: text.replace("\r\n", "\n") }
    }

    /// One of ours that only saves time, and so must never stop a fork or a user's patch from building.
    pub fn is_optional(&self) -> bool {
        self.is_ours && self.name.contains("-optional-")
    }

    /// One file, or a folder's .patch and .diff files in name order.
    pub fn read_users(path: &Path, context: &Context) -> Result<Vec<Self>> {
        let mut paths = vec![path.to_owned()];
        if path.is_dir() {
            paths = files::children(path);
            paths.retain(|path| path.extension().is_some_and(|end| end == "patch" || end == "diff"));
            if paths.is_empty() {
                let cause = format!("{} holds no .patch or .diff file", path.display());
                return Err(Error::new(cause, "add the patches, or take it out of NCCL_SRC_PATCHES"));
            }
        }
        let read = |path: &Path| {
            let bytes = files::read(path).map_err(|error| error.within("NCCL_SRC_PATCHES"))?;
            Self::users(path.display().to_string(), &bytes)
        };
        let patches = paths.iter().map(|path| read(path)).collect::<Result<_>>()?;
        context.emit(Event::PathRead(path));
        Ok(patches)
    }

    fn users(name: String, bytes: &[u8]) -> Result<Self> {
        let not_text = || Error::new(format!("patch {name} is not UTF-8 text"), "save it as UTF-8");
        let mut text = decode(bytes).ok_or_else(not_text)?;
        if !text.trim_end().contains('\n') {
            text = text.replace('\r', "\n");
        }
        if !text.ends_with('\n') {
            text.push('\n');
        }
        let patch = Self { name, is_ours: false, text };
        patch.parse()?;
        Ok(patch)
    }

    fn parse(&self) -> Result<Vec<FilePatch<'_, str>>> {
        let is_git = self.text.lines().any(|line| line.starts_with("diff --git "));
        let options = if is_git { ParseOptions::gitdiff() } else { ParseOptions::unidiff() };
        let unreadable =
            |why: String| Error::new(format!("patch {} cannot be read: {why}", self.name), REMAKE);
        let parsed = PatchSet::parse(&self.text, options).collect::<Result<Vec<_>, _>>();
        let changes = parsed.map_err(|error| unreadable(error.to_string()))?;
        // The parser skips what it takes for prose. A hunk skipped that way would be lost unseen.
        let hunks =
            |change: &FilePatch<'_, str>| change.patch().as_text().map_or(0, |text| text.hunks().len());
        let written = self.text.lines().filter(|line| line.trim_start().starts_with("@@ -")).count();
        // Only git has changes with no hunk, such as a rename, and it writes no `+++` for those.
        let headers = self.text.lines().filter(|line| line.starts_with("+++ ")).count();
        let with_hunks = changes.iter().filter(|change| hunks(change) > 0).count();
        match changes.iter().map(hunks).sum::<usize>() {
            _ if changes.is_empty() => Err(unreadable("it changes no file".into())),
            read if read < written => {
                Err(unreadable(format!("only {read} of its {written} hunks are whole")))
            }
            _ if with_hunks < changes.len() && (!is_git || with_hunks < headers) => {
                Err(unreadable("it names a file and has no hunk for it".into()))
            }
            _ => Ok(changes),
        }
    }

    pub fn apply(&self, tree: &mut Tree) -> Result<()> {
        let fix = if self.is_ours {
            "keep the lines that this patch changes as they are in NVIDIA's release"
        } else {
            REMAKE
        };
        self.parse()?.iter().try_for_each(|change| {
            apply_change(change, tree)
                .map_err(|why| Error::new(format!("patch {} does not apply: {why}", self.name), fix))
        })
    }
}

/// A path less its first folder, as git writes it; then whole; then less more folders.
fn readings(path: &str) -> Vec<&str> {
    let path = path.trim_end();
    let mut readings: Vec<_> = path.match_indices('/').map(|(slash, _)| &path[slash + 1..]).collect();
    readings.insert(readings.len().min(1), path);
    readings.retain(|reading| files::stays_inside(reading));
    readings
}

fn existing(paths: &[&str], tree: &Tree) -> Result<String, String> {
    // The longest match, or `src/CMakeLists.txt` could be taken for `CMakeLists.txt`.
    let found = paths.iter().flat_map(|path| readings(path)).filter(|name| tree.0.contains_key(*name));
    let is_bare_tail = |name: &&str| {
        !name.contains('/')
            && paths.iter().all(|path| path.matches('/').count() > 1 && !path.starts_with('/'))
    };
    let best = found.filter(|name| !is_bare_tail(name)).max_by_key(|name| name.len());
    best.map(str::to_owned).ok_or_else(|| format!("the source has no file {}", paths[0]))
}

fn fresh(path: &str, tree: &Tree) -> Result<String, String> {
    if path.split('/').any(|part| part == "..") {
        return Err(format!("{path} leaves the source folder"));
    }
    let in_known_folder = |name: &&&str| {
        let top = name.split_inclusive('/').next().unwrap_or_default();
        top.ends_with('/') && tree.0.keys().any(|known| known.starts_with(top))
    };
    let readings = readings(path);
    let known = readings.iter().filter(in_known_folder).max_by_key(|name| name.len());
    match known.or(readings.first()) {
        Some(name) if !tree.0.contains_key(*name) => Ok((*name).to_owned()),
        _ => Err(format!("it creates {path}, which exists")),
    }
}

/// A source folder is read without its documentation, which a patch from git may also change.
fn touches_only_unread_docs(change: &FilePatch<'_, str>, tree: &Tree) -> bool {
    let is_doc = |path: &str| {
        readings(path).iter().take(2).any(|name| name.ends_with(".md") || name.starts_with("docs/"))
    };
    let paths: [&str; 2] = match change.operation() {
        FileOperation::Create(_) => return false,
        FileOperation::Delete(path) => [path, path],
        FileOperation::Modify { original, modified } => [original, modified],
        FileOperation::Rename { from, to } | FileOperation::Copy { from, to } => [from, to],
    };
    paths.iter().all(|path| is_doc(path)) && existing(&paths, tree).is_err()
}

fn apply_change(change: &FilePatch<'_, str>, tree: &mut Tree) -> Result<(), String> {
    if touches_only_unread_docs(change, tree) {
        return Ok(());
    }
    let (from, to) = match change.operation() {
        FileOperation::Create(path) => (None, Some(fresh(path, tree)?)),
        FileOperation::Delete(path) => (Some(existing(&[path], tree)?), None),
        FileOperation::Modify { original, modified } => match existing(&[modified, original], tree) {
            Ok(name) => (Some(name.clone()), Some(name)),
            // `diff -N` writes a new file as a change to an empty one.
            Err(_) if adds_to_nothing(change) => (None, Some(fresh(modified, tree)?)),
            Err(why) => return Err(why),
        },
        FileOperation::Rename { from, to } | FileOperation::Copy { from, to } => {
            (Some(existing(&[&format!("a/{from}")], tree)?), Some(fresh(&format!("b/{to}"), tree)?))
        }
    };
    let name = to.as_ref().or(from.as_ref()).cloned().unwrap_or_default();
    let hunks = change.patch().as_text().ok_or(format!("{name} is changed as a binary file"))?;
    let old = from.as_ref().map_or(Some(String::new()), |from| decode(&tree.0[from]));
    let old = old.ok_or(format!("{name} is not UTF-8 text"))?;
    let new = diffy::apply(&old, hunks).map_err(|error| format!("{name}: {error}"))?;
    if let Some(from) = from.filter(|_| !change.operation().is_copy()) {
        tree.0.remove(&from);
    }
    tree.0.extend(to.map(|to| (to, new.into_bytes())));
    Ok(())
}

fn adds_to_nothing(change: &FilePatch<'_, str>) -> bool {
    let hunks = change.patch().as_text().map_or(&[][..], |text| text.hunks());
    matches!(hunks, [only] if only.old_range().start() == 0 && only.old_range().is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    const HUNK: &str = "@@ -1,3 +1,3 @@\n one\n-two\n+2\n three\n";

    fn tree(files: &[(&str, &str)]) -> Tree {
        Tree(files.iter().map(|(name, text)| ((*name).to_owned(), text.as_bytes().to_vec())).collect())
    }

    fn patched(patch: &[u8], source: &str) -> Result<Tree> {
        let mut tree = tree(&[("src/a.cc", source)]);
        Patch::users("my.patch".into(), patch)?.apply(&mut tree).map(|()| tree)
    }

    #[test]
    fn patches_apply_as_git_and_diff_write_them() {
        let git = format!(
            "diff --git a/src/a.cc b/src/a.cc\nindex 1..2 100644\n--- a/src/a.cc\n+++ b/src/a.cc\n{HUNK}"
        );
        let date = "\t2026-01-01 10:00:00.000000000 +0000";
        let utf16: Vec<u8> = format!("\u{feff}{git}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for patch in [
            git.clone().into_bytes(),
            git.replace('\n', "\r\n").into_bytes(),
            git.replace('\n', "\r").into_bytes(),
            format!("\u{feff}{}", git.trim_end()).into_bytes(),
            format!("From 1 Mon\nSubject: x\n\nWhy.\n---\n src/a.cc | 2 +-\n\n{git}-- \n2.47.3\n\n")
                .into_bytes(),
            format!("--- src/a.cc.orig{date}\n+++ src/a.cc{date}\n{HUNK}").into_bytes(),
            format!("--- src/a.cc{date}\n+++ /tmp/edited.cc{date}\n{HUNK}").into_bytes(),
            format!("diff -ru old/src/a.cc new/src/a.cc\n--- old/src/a.cc\n+++ new/src/a.cc\n{HUNK}")
                .into_bytes(),
            utf16,
        ] {
            for source in ["one\ntwo\nthree\n", "one\r\ntwo\r\nthree\r\n"] {
                let shown = String::from_utf8_lossy(&patch);
                assert_eq!(patched(&patch, source), Ok(tree(&[("src/a.cc", "one\n2\nthree\n")])), "{shown}");
            }
        }
    }

    #[test]
    fn files_are_created_renamed_and_deleted() {
        for old in ["/dev/null", "a/src/b.h"] {
            let create = format!("--- {old}\n+++ b/src/b.h\n@@ -0,0 +1 @@\n+new\n");
            assert_eq!(
                patched(create.as_bytes(), "x\n"),
                Ok(tree(&[("src/a.cc", "x\n"), ("src/b.h", "new\n")]))
            );
        }
        let rename = "diff --git a/src/a.cc b/src/c.cc\nsimilarity index 100%\nrename from src/a.cc\nrename to src/c.cc\n";
        assert_eq!(patched(rename.as_bytes(), "x\n"), Ok(tree(&[("src/c.cc", "x\n")])));
        assert_eq!(patched(b"--- a/src/a.cc\n+++ /dev/null\n@@ -1 +0,0 @@\n-x\n", "x\n"), Ok(tree(&[])));
    }

    #[test]
    fn changes_to_docs_that_were_not_read_are_skipped() {
        let change = |name: &str| format!("--- a/{name}\n+++ b/{name}\n{HUNK}");
        let patch = ["README.md", "docs/env.rst", "src/a.cc", "src/notes.md"].map(change).concat();
        assert_eq!(
            patched(patch.as_bytes(), "one\ntwo\nthree\n"),
            Ok(tree(&[("src/a.cc", "one\n2\nthree\n")]))
        );
        assert!(patched(change("src/docs/b.cc").as_bytes(), "").unwrap_err().problem().contains("no file"));

        let create = "--- /dev/null\n+++ b/src/new.md\n@@ -0,0 +1,3 @@\n+one\n+two\n+three\n";
        let series = patched(format!("{create}{}", change("src/new.md")).as_bytes(), "").unwrap();
        assert_eq!(series.0["src/new.md"], b"one\n2\nthree\n");
    }

    #[test]
    fn a_failure_names_the_patch_the_file_and_the_hunk() {
        let problem = |patch: &str| patched(patch.as_bytes(), "other\n").unwrap_err().problem().to_owned();
        assert_eq!(
            problem(&format!("--- a/src/a.cc\n+++ b/src/a.cc\n{HUNK}")),
            "patch my.patch does not apply: src/a.cc: error applying hunk #1"
        );
        assert!(problem(&format!("--- a/src/z.cc\n+++ b/src/z.cc\n{HUNK}")).contains("no file b/src/z.cc"));
        assert!(
            problem("--- /dev/null\n+++ b/../x\n@@ -0,0 +1 @@\n+x\n").contains("leaves the source folder")
        );
        for start in ["", "diff --git a/src/a.cc b/src/a.cc\n"] {
            assert!(problem(&format!("{start}--- a/src/a.cc\n+++ b/src/a.cc\n")).contains("no hunk"));
        }
        assert!(problem("just words\n").contains("my.patch cannot be read"));
    }

    #[test]
    fn printed_patches_apply_and_damaged_ones_never_panic() {
        let mut rng = fastrand::Rng::with_seed(7);
        for _ in 0..500 {
            let mut text = || (0..rng.usize(1..12)).map(|_| format!("{}\n", rng.u8(..4))).collect::<String>();
            let (old, new) = (text(), text());
            let mut options = diffy::DiffOptions::new();
            options.set_original_filename("a/src/a.cc").set_modified_filename("b/src/a.cc");
            let mut patch = options.create_patch(&old, &new).to_string().into_bytes();
            if old != new {
                assert_eq!(patched(&patch, &old), Ok(tree(&[("src/a.cc", &new)])));
            }
            let place = rng.usize(..patch.len());
            patch[place] = *rng.choice(b"@+- \n09,/").unwrap();
            let _ = patched(&patch, &old);
        }
    }
}
