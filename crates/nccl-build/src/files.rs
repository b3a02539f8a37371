//! File operations that a crash cannot leave half done.

use std::{fs, fs::File, io, io::Read};

use crate::{platform, prelude::*};

/// With the path in the error.
pub fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).cannot("read", path)
}

pub(crate) fn too_large(what: impl std::fmt::Display, limit: u64) -> Error {
    error!("{what} is larger than the limit of {} MiB", limit >> 20; fix: "check that it is the right file")
}

/// Reads a file, or a stream such as a pipe, and stops as soon as it is past `limit`.
pub(crate) fn read_at_most(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let file = File::open(path).cannot("read", path)?;
    let mut bytes = Vec::new();
    let size = file.metadata().cannot("read", path)?.len();
    if size > limit || file.take(limit + 1).read_to_end(&mut bytes).cannot("read", path)? as u64 > limit {
        return Err(too_large(path.display(), limit));
    }
    Ok(bytes)
}

pub(crate) fn contains(bytes: &[u8], text: &str) -> bool {
    memchr::memmem::find(bytes, text.as_bytes()).is_some()
}

/// Resolves `.` and `..` by the names alone.
pub(crate) fn normalise(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for part in path.components() {
        match part {
            std::path::Component::ParentDir => _ = normal.pop(),
            part => normal.push(part),
        }
    }
    normal
}

pub(crate) fn create_dir(path: &Path) -> Result<()> {
    fs::create_dir_all(path).cannot("create", path)
}

/// Leaves an empty folder there, whatever was there before.
pub(crate) fn empty_dir(path: &Path) -> Result<()> {
    remove(path).and_then(|()| create_dir(path))
}

/// Removes a file, link or folder if it is there.
pub fn remove(path: &Path) -> Result<()> {
    match fs::symlink_metadata(path) {
        Err(_) => Ok(()),
        Ok(metadata) if metadata.is_dir() => fs::remove_dir_all(path).cannot("remove", path),
        Ok(_) => fs::remove_file(path).cannot("remove", path),
    }
}

/// Makes `path` under another name and renames it. A running program that has
/// the old file mapped keeps the old contents.
fn replace(path: &Path, make: impl FnOnce(&Path) -> io::Result<()>) -> Result<()> {
    use std::sync::atomic::{AtomicU32, Ordering};
    static COUNT: AtomicU32 = AtomicU32::new(0);

    let folder = path.parent().unwrap_or(Path::new("."));
    create_dir(folder)?;
    let count = COUNT.fetch_add(1, Ordering::Relaxed);
    let partial = folder.join(format!(".nccl-src-partial-{}-{count}", std::process::id()));
    remove(&partial)?;
    let result = make(&partial).and_then(|()| fs::rename(&partial, path));
    if result.is_err() {
        remove(&partial)?;
    }
    result.cannot("write", path)
}

/// A write past `ulimit -f` would end this process with a signal, and leave a partial file behind.
pub(crate) fn check_size_limit(bytes: u64) -> io::Result<()> {
    let Some(limit) = platform::size_limit().filter(|limit| bytes > *limit) else { return Ok(()) };
    Err(io::Error::new(io::ErrorKind::FileTooLarge, format!("files are limited to {} KiB", limit >> 10)))
}

fn write_with_mode(path: &Path, bytes: &[u8], mode: u32) -> Result<()> {
    check_size_limit(bytes.len() as u64).cannot("write", path)?;
    replace(path, |partial| fs::write(partial, bytes).and_then(|()| platform::set_mode(partial, mode)))
}

/// Replaces `path` in one step, with a mode that does not depend on the umask.
pub fn write(path: &Path, bytes: impl AsRef<[u8]>) -> Result<()> {
    write_with_mode(path, bytes.as_ref(), 0o644)
}

pub(crate) fn write_program(path: &Path, bytes: impl AsRef<[u8]>) -> Result<()> {
    write_with_mode(path, bytes.as_ref(), 0o755)
}

/// Leaves an equal file alone, so that it keeps its age.
pub(crate) fn write_if_changed(path: &Path, bytes: impl AsRef<[u8]>) -> Result<()> {
    if fs::read(path).is_ok_and(|old| old == bytes.as_ref()) { Ok(()) } else { write(path, bytes) }
}

/// Finds out now that nothing can be written to `folder`.
pub(crate) fn check_writable(folder: &Path) -> Result<()> {
    let trial = folder.join(format!(".nccl-src-write-test-{}", std::process::id()));
    write(&trial, "").and_then(|()| remove(&trial))
}

/// Makes `path` a symbolic link, in one step.
pub fn link(path: &Path, target: &Path) -> Result<()> {
    replace(path, |partial| platform::symlink(target, partial))
}

/// Every file and link below `root`, as sorted relative paths. Links are not followed.
pub fn list(root: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    let mut folders = vec![PathBuf::new()];
    while let Some(folder) = folders.pop() {
        let absolute = root.join(&folder);
        let entries = match fs::read_dir(&absolute) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            entries => entries.cannot("list", &absolute)?,
        };
        for entry in entries {
            let entry = entry.cannot("list", &absolute)?;
            let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
            if is_folder { &mut folders } else { &mut found }.push(folder.join(entry.file_name()));
        }
    }
    found.sort();
    Ok(found)
}

/// The entries of a folder in name order. None if it cannot be read.
pub fn children(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// The last part of a path.
pub fn name_of(path: impl AsRef<Path>) -> String {
    path.as_ref().file_name().unwrap_or_default().to_text()
}

pub(crate) fn open_lock(path: &Path) -> Result<File> {
    create_dir(path.parent().unwrap_or(Path::new(".")))?;
    // Another user's lock file can be locked without the right to write it.
    let opened = File::options().read(true).append(true).create(true).open(path);
    opened.or_else(|error| File::open(path).map_err(|_| error)).cannot("open", path)
}

/// Locks `path` until the file is dropped or the process dies. Calls `waiting` if it must wait.
pub fn lock(path: &Path, waiting: impl FnOnce()) -> Result<File> {
    let file = open_lock(path)?;
    if file.try_lock().is_err() {
        waiting();
        file.lock().cannot("lock", path)?;
    }
    Ok(file)
}

/// Whether nvcc, CMake, Make and the shells that they start all take this path as it is.
pub(crate) fn is_plain(path: &Path) -> bool {
    path.to_text().has_only("/._-+@")
}
