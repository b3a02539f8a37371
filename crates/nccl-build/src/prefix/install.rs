//! Installs into a folder that may hold other people's files.

use std::{collections::BTreeSet, fs, path::Path};

use super::{Contents, entry_on_disk, manifest::Manifest};
use crate::{Error, error::Result, files};

/// Lists our files, one a line, while an install is under way and the manifest is behind.
const JOURNAL_PATH: &str = "share/nccl-src/installing-v1.txt";

fn journal(prefix: &Path) -> BTreeSet<String> {
    let text = fs::read_to_string(prefix.join(JOURNAL_PATH)).unwrap_or_default();
    text.lines().filter(|name| files::stays_inside(name)).map(str::to_owned).collect()
}

fn our_files(prefix: &Path) -> BTreeSet<String> {
    let listed = Manifest::read(prefix).map(|manifest| manifest.files).unwrap_or_default();
    listed.into_keys().chain(journal(prefix)).collect()
}

fn in_the_way(path: &Path) -> Error {
    Error::new(
        format!("{} exists, and nccl-src did not put it there", path.display()),
        "choose another prefix, or remove that file yourself",
    )
}

/// Finds out now, and not after the build, that the prefix is unwritable or holds another NCCL.
pub(crate) fn check_before_building(prefix: &Path) -> Result<()> {
    let ours = our_files(prefix);
    for name in ["include/nccl.h", "lib/libnccl.so", "lib/libnccl.so.2", "lib/libnccl_static.a"] {
        if !ours.contains(name) && prefix.join(name).symlink_metadata().is_ok() {
            return Err(in_the_way(&prefix.join(name)));
        }
    }
    let trial = prefix.join(format!(".nccl-src-write-test-{}", std::process::id()));
    files::write_atomically(&trial, b"", false)?;
    files::remove(&trial)
}

pub(crate) fn install(contents: &Contents, prefix: &Path) -> Result<()> {
    // A lock on the folder itself leaves no file behind. Not every file system grants one.
    files::create_dir(prefix)?;
    let _lock = fs::File::open(prefix).ok().filter(|folder| folder.lock().is_ok());

    let mut ours = our_files(prefix);
    for (name, entry) in &contents.entries {
        let path = prefix.join(name);
        let is_free = path.symlink_metadata().is_err() || entry_on_disk(&path).as_ref() == Some(entry);
        if !is_free && !ours.contains(name) {
            return Err(in_the_way(&path));
        }
    }
    // A file of ours that the user has since changed is no longer ours to delete.
    let old = Manifest::read(prefix).map(|manifest| manifest.files).unwrap_or_default();
    ours.retain(|name| {
        let unchanged = || old[name].mismatch(name, entry_on_disk(&prefix.join(name)).as_ref()).is_none();
        !contents.entries.contains_key(name) && (!old.contains_key(name) || unchanged())
    });

    let lines: String = ours.iter().chain(contents.entries.keys()).map(|name| format!("{name}\n")).collect();
    files::write_atomically(&prefix.join(JOURNAL_PATH), lines.as_bytes(), false)?;
    for stale in ours.iter().map(|name| prefix.join(name)).filter(|path| !path.is_dir()) {
        files::remove(&stale)?;
    }
    contents.write(prefix)?;
    files::remove(&prefix.join(JOURNAL_PATH))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        plan::Recipe,
        source::archive::{Entries, Entry},
    };

    fn contents(text: &str, extra: &[&str]) -> Contents {
        let names = ["lib/libnccl.so.2.29.7", "include/nccl.h"].iter().chain(extra);
        let entries: Entries = names.map(|name| ((*name).to_owned(), Entry::File(text.into()))).collect();
        let recipe = Recipe { version: "2.29.7".into(), ..Recipe::default() };
        Contents { manifest: Manifest::new(&recipe, true, &entries), entries }
    }

    #[test]
    fn only_our_own_unchanged_files_are_removed() {
        let prefix = tempfile::tempdir().unwrap();
        let text = |name: &str| fs::read_to_string(prefix.path().join(name)).ok();
        install(&contents("1", &["lib/stale", "lib/edited"]), prefix.path()).unwrap();
        fs::write(prefix.path().join("lib/theirs"), "theirs").unwrap();
        fs::write(prefix.path().join("lib/edited"), "edited").unwrap();
        install(&contents("2", &[]), prefix.path()).unwrap();
        let found = ["include/nccl.h", "lib/stale", "lib/edited", "lib/theirs"].map(text);
        assert_eq!(found.each_ref().map(Option::as_deref), [Some("2"), None, Some("edited"), Some("theirs")]);

        let error = install(&contents("3", &["lib/theirs"]), prefix.path()).unwrap_err();
        assert!(error.problem().contains("lib/theirs exists"));
        assert_eq!(text("include/nccl.h").as_deref(), Some("2"));
    }

    #[test]
    fn an_install_that_was_cut_short_is_ours_but_another_nccl_is_not() {
        let prefix = tempfile::tempdir().unwrap();
        files::write_atomically(&prefix.path().join("include/nccl.h"), b"old", false).unwrap();
        assert!(check_before_building(prefix.path()).unwrap_err().problem().contains("nccl.h exists"));
        files::write_atomically(&prefix.path().join(JOURNAL_PATH), b"include/nccl.h\n", false).unwrap();
        check_before_building(prefix.path()).unwrap();
        install(&contents("new", &[]), prefix.path()).unwrap();
        assert_eq!(Contents::read(prefix.path()).unwrap().manifest.files.len(), 2);
    }
}
