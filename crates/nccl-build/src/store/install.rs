//! Installs into a folder that may hold other people's files.

use std::{fs, fs::File};

use super::contents::{Contents, entry_on_disk};
use crate::model::{DLL, FileRecord, MANIFEST_PATH, Manifest};
use crate::{context::Context, files, model::manifest::stays_inside, platform::names, prelude::*};

/// Lists our files, one a line, while an install is under way and the manifest is behind.
const JOURNAL_PATH: &str = "share/nccl-src/installing-v1.txt";
/// Where a file of ours goes that has been changed, when a new one takes its place.
const EDITED_DIR: &str = "share/nccl-src/edited";

/// A prefix that no other build may change while this exists.
pub(crate) struct Prefix<'a> {
    path: &'a Path,
    context: &'a Context,
    _lock: Option<File>,
}

struct Installed {
    records: BTreeMap<String, FileRecord>,
    /// Those of the manifest and of the journal.
    names: BTreeSet<String>,
}

impl Installed {
    fn read(prefix: &Path) -> Result<Self> {
        let fix = format!("if {} holds nothing of yours, remove that folder", prefix.display());
        let records = match prefix.join(MANIFEST_PATH).exists().then(|| Manifest::read(prefix)).transpose() {
            Err(error) if error.kind() == ErrorKind::TooNew => return Err(error),
            Err(error) => return Err(error.with_fix(fix).or("choose another prefix")),
            Ok(manifest) => manifest.unwrap_or_default().files,
        };
        let journal = fs::read_to_string(prefix.join(JOURNAL_PATH)).unwrap_or_default();
        let journal = journal.lines().filter(|name| stays_inside(name)).map(str::to_owned);
        Ok(Self { names: records.keys().cloned().chain(journal).collect(), records })
    }

    fn is_unchanged(&self, prefix: &Path, name: &str) -> bool {
        let found = entry_on_disk(&prefix.join(name));
        self.records.get(name).is_some_and(|record| record.mismatch(name, found.as_ref()).is_none())
    }
}

fn check_is_ours(installed: &Installed, prefix: &Path, name: &str) -> Result<()> {
    let path = prefix.join(name);
    bail_if!(!installed.names.contains(name) && path.symlink_metadata().is_ok(),
        "{} exists, and nccl-src did not put it there, or its manifest is gone", path.display();
        fix: "choose another prefix; or, if the prefix holds nothing of yours, remove the whole of it");
    Ok(())
}

/// Whether a linked folder leads from the prefix to a file that is somewhere else.
fn lies_outside(prefix: &Path, name: &str) -> bool {
    let folder = prefix.join(name).parent().and_then(|folder| folder.canonicalize().ok());
    folder.zip(prefix.canonicalize().ok()).is_some_and(|(folder, prefix)| !folder.starts_with(prefix))
}

/// Finds out now, and not after the build, that the prefix is unwritable or holds another NCCL.
pub(crate) fn check_before_building(prefix: &Path) -> Result<()> {
    let (installed, loaded) = (Installed::read(prefix)?, names::loaded("2"));
    let usual = ["include/nccl.h", names::SHARED, &loaded, names::STATIC, DLL];
    usual.iter().try_for_each(|name| check_is_ours(&installed, prefix, name))?;
    files::check_writable(prefix)
}

impl<'a> Prefix<'a> {
    pub fn lock(path: &'a Path, context: &'a Context) -> Result<Self> {
        // A lock on the folder itself leaves no file behind. Not every file system grants one.
        files::create_dir(path)?;
        let lock = File::open(path).ok().filter(|folder| match folder.try_lock() {
            Err(fs::TryLockError::WouldBlock) => {
                context.phase("Waiting", format!("for another build into {}", path.display()));
                folder.lock().is_ok()
            }
            tried => tried.is_ok(),
        });
        Ok(Self { path, context, _lock: lock })
    }

    fn set_aside(&self, name: &str) -> Result<()> {
        let numbered = |number: u32| self.path.join(EDITED_DIR).join(number.to_string()).join(name);
        let is_free = |place: &PathBuf| place.symlink_metadata().is_err();
        let (path, place) = (self.path.join(name), (1..).map(numbered).find(is_free).unwrap_or_default());
        files::create_dir(place.parent().unwrap_or(self.path))?;
        fs::rename(&path, &place).cannot("set aside", &path)?;
        let (path, place) = (path.display(), place.display());
        self.context.warn(format!("{path} had been changed; that version is now {place}"));
        Ok(())
    }

    pub fn install(&self, contents: &Contents) -> Result<()> {
        let (prefix, installed, mut edited) = (self.path, Installed::read(self.path)?, Vec::new());
        for (name, entry) in &contents.entries {
            let path = prefix.join(name);
            if path.symlink_metadata().is_ok() && entry_on_disk(&path).as_ref() != Some(entry) {
                check_is_ours(&installed, prefix, name)?;
                bail_if!(lies_outside(prefix, name),
                    "{} lies outside the prefix, behind a linked folder", path.display();
                    fix: "remove that file or the link yourself, or choose another prefix");
                edited.extend((!installed.is_unchanged(prefix, name)).then_some(name));
            }
        }
        let names = installed.names.iter().chain(contents.entries.keys());
        files::write(&prefix.join(JOURNAL_PATH), join(names, "\n") + "\n")?;
        edited.into_iter().try_for_each(|name| self.set_aside(name))?;
        let stale = installed.names.iter().filter(|name| !contents.entries.contains_key(*name));
        let is_there = |name: &str| prefix.join(name).symlink_metadata().is_ok();
        for name in stale.filter(|name| is_there(name) && !lies_outside(prefix, name)) {
            if installed.is_unchanged(prefix, name) {
                files::remove(&prefix.join(name))?;
            } else if !installed.records.contains_key(name) {
                // An install that was cut short left it, with no record to show that it is unchanged.
                self.set_aside(name)?;
            }
        }
        contents.write(prefix).and_then(|()| files::remove(&prefix.join(JOURNAL_PATH)))
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;
    use crate::model::{
        manifest::{Entries, Entry},
        recipe::Recipe,
    };

    fn install(text: &str, extra: &[&str], prefix: &Path) -> Result<()> {
        let names = ["lib/libnccl.so.2.29.7", "include/nccl.h"].iter().chain(extra);
        let entries: Entries = names.map(|name| ((*name).to_owned(), Entry::File(text.into()))).collect();
        let recipe = Recipe { version: "2.29.7".into(), ..Recipe::default() };
        let contents = Contents::new(Manifest::new(recipe.key(), recipe, Default::default()), entries);
        Prefix::lock(prefix, &crate::Build::new().context())?.install(&contents)
    }

    #[test]
    fn only_our_own_unchanged_files_are_removed() {
        let prefix = tempfile::tempdir().unwrap();
        let text = |name: &str| fs::read_to_string(prefix.path().join(name)).ok();
        install("1", &["lib/stale", "lib/edited"], prefix.path()).unwrap();
        fs::write(prefix.path().join("lib/theirs"), "theirs").unwrap();
        fs::write(prefix.path().join("lib/edited"), "edited").unwrap();
        install("2", &[], prefix.path()).unwrap();
        let found = ["include/nccl.h", "lib/stale", "lib/edited", "lib/theirs"].map(text);
        assert_eq!(found.each_ref().map(Option::as_deref), [Some("2"), None, Some("edited"), Some("theirs")]);

        let error = install("3", &["lib/theirs"], prefix.path()).unwrap_err();
        assert!(error.problem().contains("lib/theirs exists"));
        assert_eq!(text("include/nccl.h").as_deref(), Some("2"));
    }

    #[test]
    fn nothing_is_removed_or_replaced_through_a_link() {
        let folder = tempfile::tempdir().unwrap();
        let (prefix, elsewhere) = (folder.path().join("prefix"), folder.path().join("elsewhere"));
        install("1", &["bin/old"], &prefix).unwrap();
        fs::rename(prefix.join("bin"), &elsewhere).unwrap();
        files::link(&prefix.join("bin"), &elsewhere).unwrap();
        assert!(install("2", &["bin/old"], &prefix).unwrap_err().problem().contains("linked folder"));
        install("2", &[], &prefix).unwrap();
        assert_eq!(fs::read_to_string(elsewhere.join("old")).unwrap(), "1");
    }

    #[test]
    fn an_install_that_was_cut_short_is_ours_but_another_nccl_is_not() {
        let prefix = tempfile::tempdir().unwrap();
        files::write(&prefix.path().join("include/nccl.h"), b"old").unwrap();
        assert!(check_before_building(prefix.path()).unwrap_err().problem().contains("nccl.h exists"));
        files::write(&prefix.path().join(JOURNAL_PATH), b"include/nccl.h\n").unwrap();
        check_before_building(prefix.path()).unwrap();
        install("new", &[], prefix.path()).unwrap();
        assert_eq!(Contents::read(prefix.path()).unwrap().manifest.files.len(), 2);
    }
}
