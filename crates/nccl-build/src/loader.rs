//! With `build.build-dir`, `cargo run` and `cargo test` leave a build script's folders off the loader's path,
//! and would load any other libnccl. They keep `deps` on it, so the library is linked there.
//!
//! nccl-sys has a link to this file, for an installed NCCL.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    time::SystemTime,
};

/// `library` has its soname, and `loader_path` is the script's own. Returns a file for Cargo to watch.
pub(crate) fn show(library: &Path, out_dir: &Path, loader_path: &[PathBuf]) -> io::Result<Option<PathBuf>> {
    let is_apart = |deps: &PathBuf| {
        deps.ends_with("deps") && !loader_path.iter().any(|other| Some(&**other) == deps.parent())
    };
    let deps = out_dir.ancestors().nth(3).map(|profile| profile.join("deps")).filter(|deps| deps.is_dir());
    let Some(deps) = deps.filter(|_| loader_path.iter().any(is_apart)) else { return Ok(None) };
    let link = deps.join(library.file_name().unwrap_or_default());
    // Builds with other features share `deps`. The one that loses the link must take it back at its next use.
    let set_marker = |library: &Path, time| {
        let marker = library.with_file_name(".nccl-src-loader");
        File::create(&marker).and_then(|file| file.set_modified(time)).map(|()| marker)
    };
    if let Ok(other) = link.read_link() {
        _ = set_marker(&other, SystemTime::now());
        fs::remove_file(&link)?;
    }
    #[cfg(unix)]
    std::os::unix::fs::symlink(library, link)?;
    set_marker(library, SystemTime::UNIX_EPOCH).map(Some)
}
