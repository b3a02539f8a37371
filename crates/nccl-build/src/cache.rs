//! The build cache. docs/formats.md describes its layout.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    time::SystemTime,
};

use serde::Serialize;

use crate::{Error, Event, context::Context, error::Result, files, prefix::manifest::Manifest};

const LAYOUT: &str = "v1";
const DEFAULT_LIMIT: u64 = 5 << 30;
const BUILDS: &str = "builds";
const WORK: &str = "work";
const ARCHIVES: &str = "archives";

/// A cache folder.
#[derive(Clone, Debug)]
pub struct Cache {
    root: PathBuf,
}

/// Something in the cache that can be removed by itself.
#[derive(Debug, Serialize)]
pub struct CacheItem {
    /// `builds`, `work` or `archives`.
    pub kind: &'static str,
    /// Its key or checksum.
    pub name: String,
    /// What it holds, in words.
    pub description: String,
    /// Its size.
    pub bytes: u64,
    /// Seconds since it was last used.
    pub idle_seconds: u64,
}

/// Reads sizes such as `500M`, `5GiB` and `1.5 GB`. Units are powers of 1024.
pub fn parse_size(text: &str) -> Result<u64> {
    let lower = text.trim().to_lowercase();
    let number = lower.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit = lower[number.len()..].trim_end_matches('b').trim_end_matches('i');
    let power = ["", "k", "m", "g", "t"].iter().position(|known| *known == unit);
    match (number.trim().parse::<f64>(), power) {
        (Ok(number), Some(power)) if number >= 0.0 => Ok((number * 1024f64.powi(power as i32)) as u64),
        _ => Err(Error::new(format!("`{text}` is not a size"), "write it like 500M or 5G")),
    }
}

/// A work tree that had to be made in the temporary folder is a link in the cache.
fn real_folder(path: &Path) -> PathBuf {
    fs::read_link(path).unwrap_or(path.to_owned())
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

    pub(crate) fn build(&self, key: &str) -> PathBuf {
        self.path(BUILDS, key)
    }

    pub(crate) fn work_tree(&self, key: &str) -> PathBuf {
        self.path(WORK, key)
    }

    /// Lock files are never removed: two processes could then lock different files of one name.
    fn lock_path(&self, name: &str) -> PathBuf {
        self.path("locks", name)
    }

    /// Locks a build or work tree, and marks it as just used.
    pub(crate) fn lock(&self, key: &str, context: &Context) -> Result<File> {
        let waiting =
            || context.emit(Event::Phase("Waiting", "for another build of NCCL that shares this cache"));
        let file = files::lock(&self.lock_path(key), waiting)?;
        // Only a file's owner may set its time, and the order of pruning is not worth an error.
        let _ = file.set_modified(SystemTime::now());
        Ok(file)
    }

    pub(crate) fn check_writable(&self) -> Result<()> {
        files::write_atomically(&self.lock_path("write-test"), b"", false)
    }

    pub(crate) fn limit(context: &Context) -> Result<u64> {
        let text = context.text("NCCL_SRC_CACHE_SIZE");
        text.map_or(Ok(DEFAULT_LIMIT), |text| parse_size(&text).map_err(|e| e.within("NCCL_SRC_CACHE_SIZE")))
    }

    fn describe(&self, kind: &'static str, path: &Path) -> CacheItem {
        let name = files::name_of(path);
        let folder = real_folder(path);
        let paths = files::list(&folder)
            .map_or(vec![path.to_owned()], |inside| inside.iter().map(|file| folder.join(file)).collect());
        let bytes =
            paths.iter().filter_map(|path| fs::symlink_metadata(path).ok()).map(|file| file.len()).sum();
        let used = [self.lock_path(&name), path.to_owned()]
            .map(|path| fs::metadata(path).and_then(|m| m.modified()).ok());
        let idle = used.into_iter().flatten().max().and_then(|time| time.elapsed().ok());
        let description = match kind {
            BUILDS => Manifest::read(path).map_or("unfinished".into(), |manifest| manifest.summary()),
            WORK => "objects that later builds reuse".into(),
            _ => "downloaded archive".into(),
        };
        CacheItem { kind, name, description, bytes, idle_seconds: idle.map_or(0, |idle| idle.as_secs()) }
    }

    /// Everything in the cache, least recently used first.
    pub fn items(&self) -> Vec<CacheItem> {
        let of_kind = |kind| {
            files::children(&self.path(kind, "")).into_iter().map(move |path| self.describe(kind, &path))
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
            let lock = files::open_lock(&self.lock_path(&item.name))?;
            if lock.try_lock().is_ok() {
                let path = self.path(item.kind, &item.name);
                let folder = real_folder(&path);
                if folder.ends_with(&item.name) {
                    files::remove(&folder)?;
                }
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
    fn sizes_parse_as_people_write_them() {
        let sizes = ["0", "12", "2k", "500M", "1.5 GB", "5GiB"].map(|text| parse_size(text).unwrap());
        assert_eq!(sizes, [0, 12, 2048, 500 << 20, 3 << 29, 5 << 30]);
        assert!(["", "big", "-1G", "5X", "nan"].iter().all(|text| parse_size(text).is_err()));
    }

    #[test]
    fn pruning_takes_the_oldest_that_is_not_in_use() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::at(folder.path());
        files::write_atomically(&cache.archive("source"), &[0; 10], false).unwrap();
        for (key, hours) in [("busy", 3), ("old", 2), ("new", 1)] {
            files::write_atomically(&cache.build(key).join("lib"), &[0; 100], false).unwrap();
            let then = SystemTime::now() - Duration::from_secs(hours * 3600);
            File::open(cache.build(key)).unwrap().set_modified(then).unwrap();
        }
        let _in_use = cache.lock("busy", &Context::with(&[])).unwrap();
        let names = |items: Vec<CacheItem>| items.into_iter().map(|item| item.name).collect::<Vec<_>>();
        assert_eq!(names(cache.prune(250, true).unwrap()), ["old"]);
        assert_eq!(names(cache.prune(0, true).unwrap()), ["new"]);
        assert_eq!(names(cache.prune(0, false).unwrap()), ["source.tar.gz"]);
        assert_eq!(names(cache.items()), ["busy"]);
    }
}
