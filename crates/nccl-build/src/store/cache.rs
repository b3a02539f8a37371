//! The build cache. docs/formats.md describes its layout.

use std::{fs, fs::File, time::SystemTime};

use super::{contents::Contents, inputs::Inputs};
use crate::model::{MANIFEST_PATH, Manifest};
use crate::{context::Context, files, hash, platform, prelude::*, settings::Settings};

const LAYOUT: &str = "v1";
/// Its files are never removed: two processes could then lock different files of one name.
const LOCKS: &str = "locks";
/// Next to a build's prefix: the outside files that it read, and the commands that compiled it.
const INPUTS: &str = "inputs.tsv";
const COMMANDS: &str = "commands.json";
/// The hex digits in a work tree's name.
pub(crate) const WORK_KEY_LENGTH: usize = 16;
const BUILDS: &str = "builds";
const WORK: &str = "work";
const ARCHIVES: &str = "archives";

#[derive(Clone, Debug)]
pub struct Cache {
    root: PathBuf,
}

#[derive(Debug)]
pub struct CacheItem {
    /// `builds`, `work` or `archives`.
    pub kind: &'static str,
    /// It is named by its key or checksum.
    pub path: PathBuf,
    pub bytes: u64,
    /// Since it was last used.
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
    bail_if!(folder.is_symlink() || platform::owner(&folder) != Some(platform::user_id()),
        "{} is a link, or belongs to another user", folder.display();
        fix: "set TMPDIR to a folder of your own");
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
    name.len() == length && name.is_hex()
}

impl Cache {
    pub(crate) fn at(root: &Path) -> Self {
        Self { root: root.to_owned() }
    }

    /// The user's, unless it is off.
    pub(crate) fn of(settings: &Settings) -> Option<Self> {
        settings.cache_dir.as_deref().map(Self::at)
    }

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

    pub(crate) fn work_tree(&self, key: &str) -> PathBuf {
        self.path(WORK, key)
    }

    /// Locks a build or work tree, and marks it as just used.
    pub(crate) fn lock(&self, key: &str, context: &Context) -> Result<File> {
        let waiting = || context.phase("Waiting", "for another build of NCCL that shares this cache");
        let file = files::lock(&self.path(LOCKS, key), waiting)?;
        // Only a file's owner may set its time, and the order of pruning is not worth an error.
        let _ = file.set_modified(SystemTime::now());
        Ok(file)
    }

    /// Makes the cache's folders, as open to other users as the cache itself, and checks that we can write.
    pub(crate) fn prepare(&self) -> Result<()> {
        files::create_dir(&self.root)?;
        for folder in ["", LOCKS, BUILDS, WORK, ARCHIVES].map(|kind| self.path(kind, "")) {
            let mode = fs::create_dir(&folder).and_then(|()| fs::metadata(&self.root));
            _ = mode.and_then(|root| fs::set_permissions(&folder, root.permissions()));
        }
        [LOCKS, WORK].iter().try_for_each(|kind| files::check_writable(&self.path(kind, "")))
    }

    /// `None` if no build of this key was finished. An error means that it is damaged.
    pub(crate) fn read_build(&self, key: &str) -> Result<Option<Built>> {
        let entry = self.path(BUILDS, key);
        if !entry.join(MANIFEST_PATH).exists() {
            return Ok(None);
        }
        let text = |name| files::read(&entry.join(name)).map(|bytes| bytes.to_text());
        let contents = Contents::read(&entry)?;
        bail_if!(contents.manifest.key != key, "its manifest is that of another plan"; fix: "build it again");
        let (inputs, commands) = (text(INPUTS)?, text(COMMANDS)?);
        // Its last line vouches for the rest, since a list that was cut short would let a stale build pass.
        let (listed, digest) = inputs.rsplit_once('#').unwrap_or_default();
        bail_if!(hash::sha256(listed) != digest, "{INPUTS} is not whole"; fix: "build it again");
        Ok(Some(Built { contents, inputs: Inputs(listed.to_owned()), commands }))
    }

    pub(crate) fn write_build(&self, Built { contents, inputs, commands }: &Built) -> Result<()> {
        let entry = self.path(BUILDS, &contents.manifest.key);
        files::remove(&entry)?;
        files::write(&entry.join(INPUTS), format!("{}#{}", inputs.0, hash::sha256(&inputs.0)))?;
        files::write(&entry.join(COMMANDS), commands).and_then(|()| contents.write(&entry))
    }

    /// Whether we made it: it has a name that we give, and a build or work tree also has its lock.
    fn is_ours(&self, kind: &str, path: &Path) -> bool {
        let name = files::name_of(path);
        let has_lock = self.path(LOCKS, &name).exists();
        match kind {
            WORK => is_hex(&name, WORK_KEY_LENGTH) && has_lock && own_folder(path).is_some(),
            _ if path.is_symlink() => false,
            BUILDS => is_hex(&name, 64) && (has_lock || Manifest::read(path).is_ok()),
            _ => name.strip_suffix(".tar.gz").is_some_and(|sha256| is_hex(sha256, 64)) && path.is_file(),
        }
    }

    fn describe(&self, kind: &'static str, path: PathBuf) -> CacheItem {
        let folder = own_folder(&path).unwrap_or(path.clone());
        let inside = |names: Vec<PathBuf>| names.iter().map(|name| folder.join(name)).collect();
        let paths = files::list(&folder).map_or(vec![path.clone()], inside);
        let bytes = paths.iter().flat_map(fs::symlink_metadata).map(|file| file.len()).sum();
        let lock = self.path(LOCKS, &files::name_of(&path));
        let used = [&lock, &path].map(|file| file.metadata().ok()?.modified().ok());
        let idle = used.into_iter().flatten().max().and_then(|time| time.elapsed().ok());
        CacheItem { kind, path, bytes, idle_seconds: idle.map_or(0, |idle| idle.as_secs()) }
    }

    /// Everything of ours in the cache, least recently used first.
    pub fn items(&self) -> Vec<CacheItem> {
        let of_kind = |kind| {
            let paths = files::children(&self.path(kind, "")).into_iter();
            paths.filter(move |path| self.is_ours(kind, path)).map(move |path| self.describe(kind, path))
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
            let lock = files::open_lock(&self.path(LOCKS, &files::name_of(&item.path)))?;
            // In a shared cache, each user prunes their own.
            let may_remove = [Some(0), platform::owner(&item.path)].contains(&Some(platform::user_id()));
            if may_remove && lock.try_lock().is_ok() {
                own_folder(&item.path).iter().chain([&item.path]).try_for_each(|path| files::remove(path))?;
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
        files::write(&cache.archive(&source), [0; 10]).unwrap();
        for (key, hours) in [(&busy, 3), (&old, 2), (&new, 1)] {
            files::write(&cache.path(BUILDS, key).join("lib"), [0; 100]).unwrap();
            let then = SystemTime::now() - Duration::from_secs(hours * 3600);
            File::open(cache.path(BUILDS, key)).unwrap().set_modified(then).unwrap();
            files::open_lock(&cache.path(LOCKS, key)).unwrap().set_modified(then).unwrap();
        }
        let _in_use = cache.lock(&busy, &crate::Build::new().context()).unwrap();
        let names = |items: Vec<CacheItem>| {
            items.into_iter().map(|item| files::name_of(&item.path)).collect::<Vec<_>>()
        };
        assert_eq!(names(cache.prune(250, true).unwrap()), [old]);
        assert_eq!(names(cache.prune(0, true).unwrap()), [new]);
        assert_eq!(names(cache.prune(0, false).unwrap()), [source + ".tar.gz"]);
        assert_eq!(names(cache.items()), [busy]);
    }
}
