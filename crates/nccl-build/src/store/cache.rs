//! The build cache. docs/formats.md describes its layout.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::{contents::Contents, inputs::Inputs};
use crate::error::{Error, IoResultExt, Result};
use crate::{event::Events, files, hash, model::Manifest, platform, settings::Context};

const LAYOUT: &str = "v1";
const LOCKS: &str = "locks";
/// Next to a build's prefix: the outside files that it read, and the commands that compiled it.
const INPUTS: &str = "inputs.tsv";
const COMMANDS: &str = "commands.json";
/// The hex digits in a work tree's name.
pub(crate) const WORK_KEY_LENGTH: usize = 16;
const BUILDS: &str = "builds";
const WORK: &str = "work";
const ARCHIVES: &str = "archives";

/// A cache folder.
#[derive(Clone, Debug)]
pub struct Cache {
    root: PathBuf,
}

/// Something in the cache that can be removed by itself.
#[derive(Debug)]
pub struct CacheItem {
    /// `builds`, `work` or `archives`.
    pub kind: &'static str,
    /// It is named by its key or checksum.
    pub path: PathBuf,
    /// Its size.
    pub bytes: u64,
    /// Seconds since it was last used.
    pub idle_seconds: u64,
}

/// A finished build.
pub(crate) struct Built {
    pub contents: Contents,
    pub inputs: Inputs,
    /// A compilation database with placeholders for the source and the prefix.
    pub commands: String,
}

/// The name of the folder in which this user's work trees lie when the cache's path will not do.
fn temporary_dir_name() -> String {
    format!("nccl-src-{}", platform::user_id())
}

/// A folder with a plain path that only this user can enter.
pub(crate) fn private_temporary_dir(context: &Context) -> Result<PathBuf> {
    let chosen = context.settings.tools.temporary_dir.as_ref().and_then(|dir| dir.canonicalize().ok());
    let base = chosen.filter(|dir| files::is_plain(dir)).unwrap_or("/tmp".into());
    let folder = base.join(temporary_dir_name());
    files::create_dir(&folder)?;
    if folder.is_symlink() || platform::owner(&folder) != Some(platform::user_id()) {
        let cause = format!("{} is a link, or belongs to another user", folder.display());
        return Err(Error::new(cause, "set TMPDIR to a folder of your own"));
    }
    platform::set_mode(&folder, 0o700).cannot("protect", &folder)?;
    Ok(folder)
}

/// The folder that is ours at `path`. A link counts only if it leads to our own temporary folder.
fn own_folder(path: &Path) -> Option<PathBuf> {
    let Ok(target) = fs::read_link(path) else { return path.is_dir().then(|| path.to_owned()) };
    let is_ours = target.ends_with(Path::new(&temporary_dir_name()).join(path.file_name()?));
    (is_ours && !target.is_symlink()).then_some(target)
}

fn is_hex(name: &str, length: usize) -> bool {
    name.len() == length && name.bytes().all(|byte| byte.is_ascii_hexdigit())
}

impl Cache {
    pub(crate) fn at(root: &Path) -> Self {
        Self { root: root.to_owned() }
    }

    /// The folder that the user named.
    pub fn root(&self) -> &Path {
        &self.root
    }

    fn path(&self, kind: &str, name: &str) -> PathBuf {
        self.root.join(LAYOUT).join(kind).join(name)
    }

    pub(crate) fn archive(&self, sha256: &str) -> PathBuf {
        self.path(ARCHIVES, &format!("{sha256}.tar.gz"))
    }

    /// The folder that records which commit each name last stood for.
    pub(crate) fn revisions(&self) -> PathBuf {
        self.path("revisions", "")
    }

    /// The folder of the patches that builds have had. Nothing prunes it, since no other copy may be left.
    pub(crate) fn patches(&self) -> PathBuf {
        self.path("patches", "")
    }

    fn build(&self, key: &str) -> PathBuf {
        self.path(BUILDS, key)
    }

    pub(crate) fn work_tree(&self, key: &str) -> PathBuf {
        self.path(WORK, key)
    }

    /// Lock files are never removed: two processes could then lock different files of one name.
    fn lock_path(&self, name: &str) -> PathBuf {
        self.path(LOCKS, name)
    }

    /// Locks a build or work tree, and marks it as just used.
    pub(crate) fn lock(&self, key: &str, events: &Events) -> Result<File> {
        let waiting = || events.phase("Waiting", "for another build of NCCL that shares this cache");
        let file = files::lock(&self.lock_path(key), waiting)?;
        // Only a file's owner may set its time, and the order of pruning is not worth an error.
        let _ = file.set_modified(SystemTime::now());
        Ok(file)
    }

    /// Makes the cache's folders, as open to other users as the cache itself, and checks that we can write.
    pub(crate) fn prepare(&self) -> Result<()> {
        files::create_dir(&self.root)?;
        for kind in ["", LOCKS, BUILDS, WORK, ARCHIVES] {
            let folder = self.path(kind, "");
            if fs::create_dir(&folder).is_ok() {
                let _ = fs::metadata(&self.root)
                    .and_then(|root| fs::set_permissions(&folder, root.permissions()));
            }
        }
        [LOCKS, WORK].iter().try_for_each(|kind| {
            let trial = self.path(kind, &format!(".write-test-{}", std::process::id()));
            files::write_atomically(&trial, b"", false).and_then(|()| files::remove(&trial))
        })
    }

    /// `None` if no build of this key was finished. An error means that it is damaged.
    pub(crate) fn read_build(&self, key: &str) -> Result<Option<Built>> {
        let entry = self.build(key);
        if !entry.join(crate::model::manifest::MANIFEST_PATH).exists() {
            return Ok(None);
        }
        let contents = Contents::read(&entry)?;
        if contents.manifest.key != key {
            return Err(Error::new("its manifest is that of another plan", "build it again"));
        }
        let text = |name: &str| {
            files::read(&entry.join(name)).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
        };
        let (inputs, commands) = (text(INPUTS)?, text(COMMANDS)?);
        // Its last line vouches for the rest, since a list that was cut short would let a stale build pass.
        let listed =
            inputs.rsplit_once('#').filter(|(listed, digest)| hash::sha256(listed.as_bytes()) == *digest);
        let (listed, _) =
            listed.ok_or_else(|| Error::new(format!("{INPUTS} is not whole"), "build it again"))?;
        Ok(Some(Built { contents, inputs: Inputs(listed.to_owned()), commands }))
    }

    pub(crate) fn write_build(&self, built: &Built) -> Result<()> {
        let entry = self.build(&built.contents.manifest.key);
        files::remove(&entry)?;
        let inputs = format!("{}#{}", built.inputs.0, hash::sha256(built.inputs.0.as_bytes()));
        files::write_atomically(&entry.join(INPUTS), inputs.as_bytes(), false)?;
        files::write_atomically(&entry.join(COMMANDS), built.commands.as_bytes(), false)?;
        built.contents.write(&entry)
    }

    /// Whether we made it: it has a name that we give, and a build or work tree also has its lock.
    fn is_ours(&self, kind: &str, path: &Path) -> bool {
        let name = files::name_of(path);
        let has_lock = self.lock_path(&name).exists();
        match kind {
            WORK => is_hex(&name, WORK_KEY_LENGTH) && has_lock && own_folder(path).is_some(),
            _ if path.is_symlink() => false,
            BUILDS => is_hex(&name, 64) && (has_lock || Manifest::read(path).is_ok()),
            _ => name.strip_suffix(".tar.gz").is_some_and(|sha256| is_hex(sha256, 64)) && path.is_file(),
        }
    }

    fn describe(&self, kind: &'static str, path: &Path) -> CacheItem {
        let name = files::name_of(path);
        let folder = own_folder(path).unwrap_or(path.to_owned());
        let paths = files::list(&folder)
            .map_or(vec![path.to_owned()], |inside| inside.iter().map(|file| folder.join(file)).collect());
        let bytes =
            paths.iter().filter_map(|path| fs::symlink_metadata(path).ok()).map(|file| file.len()).sum();
        let used = [self.lock_path(&name), path.to_owned()]
            .map(|path| fs::metadata(path).and_then(|m| m.modified()).ok());
        let idle = used.into_iter().flatten().max().and_then(|time| time.elapsed().ok());
        CacheItem { kind, path: path.to_owned(), bytes, idle_seconds: idle.map_or(0, |idle| idle.as_secs()) }
    }

    /// Everything of ours in the cache, least recently used first.
    pub fn items(&self) -> Vec<CacheItem> {
        let of_kind = |kind| {
            let paths = files::children(&self.path(kind, "")).into_iter();
            paths.filter(move |path| self.is_ours(kind, path)).map(move |path| self.describe(kind, &path))
        };
        let mut items: Vec<_> = [WORK, BUILDS, ARCHIVES].into_iter().flat_map(of_kind).collect();
        items.sort_by_key(|item| std::cmp::Reverse(item.idle_seconds));
        items
    }

    /// Removes what is not in use until at most `limit` bytes are left, and returns it.
    /// Archives go last, as an offline machine cannot get them again.
    pub fn prune(&self, limit: u64, keep_archives: bool) -> Result<Vec<CacheItem>> {
        let mut items = self.items();
        items.sort_by_key(|item| item.kind == ARCHIVES);
        let mut total: u64 = items.iter().map(|item| item.bytes).sum();
        let mut removed = Vec::new();
        for item in items {
            // Source archives are small. Anything larger in that folder is a bundle.
            let is_source = item.kind == ARCHIVES && item.bytes < 4 << 20;
            if total <= limit || keep_archives && is_source {
                continue;
            }
            let (lock, path) =
                (files::open_lock(&self.lock_path(&files::name_of(&item.path)))?, item.path.clone());
            // In a shared cache, each user prunes their own.
            let may_remove = [Some(0), platform::owner(&path)].contains(&Some(platform::user_id()));
            if may_remove && lock.try_lock().is_ok() {
                own_folder(&path).map_or(Ok(()), |folder| files::remove(&folder))?;
                files::remove(&path)?;
                total -= item.bytes;
                removed.push(item);
            }
        }
        Ok(removed)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn pruning_takes_the_oldest_that_is_not_in_use() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::at(folder.path());
        let [source, busy, old, new] = ["0", "a", "b", "c"].map(|digit| digit.repeat(64));
        files::write_atomically(&cache.archive(&source), &[0; 10], false).unwrap();
        for (key, hours) in [(&busy, 3), (&old, 2), (&new, 1)] {
            files::write_atomically(&cache.build(key).join("lib"), &[0; 100], false).unwrap();
            let then = SystemTime::now() - Duration::from_secs(hours * 3600);
            File::open(cache.build(key)).unwrap().set_modified(then).unwrap();
            files::open_lock(&cache.lock_path(key)).unwrap().set_modified(then).unwrap();
        }
        let _in_use = cache.lock(&busy, &Events::silent()).unwrap();
        let names = |items: Vec<CacheItem>| {
            items.into_iter().map(|item| files::name_of(&item.path)).collect::<Vec<_>>()
        };
        assert_eq!(names(cache.prune(250, true).unwrap()), [old]);
        assert_eq!(names(cache.prune(0, true).unwrap()), [new]);
        assert_eq!(names(cache.prune(0, false).unwrap()), [source + ".tar.gz"]);
        assert_eq!(names(cache.items()), [busy]);
    }
}
