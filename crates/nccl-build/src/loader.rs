//! `cargo run` and `cargo test` put a build script's folders on the loader's path only if they lie in the
//! folder of the final artifacts. With `build.build-dir` they do not, and any other libnccl would be loaded.
//! That folder itself is always on the path, so the library is linked there.
//!
//! nccl-build and nccl-sys each have this file, since a checkout on Windows has no links. A test compares them.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    time::SystemTime,
};

/// Such as `target/debug`, or `target/TRIPLE/debug`. Cargo puts the host's first on a build script's own path.
fn artifacts_dir(out_dir: &Path, target: &str, loader_path: &[PathBuf]) -> Option<PathBuf> {
    let (for_host, profile) = loader_path.first().and_then(|folder| Some((folder, folder.file_name()?)))?;
    let parts: Vec<_> = out_dir.iter().collect();
    let is_for_target = parts.windows(2).any(|pair| pair == [target.as_ref(), profile]);
    let folder = if is_for_target { for_host.with_file_name(target).join(profile) } else { for_host.clone() };
    parts.contains(&profile).then_some(folder)
}

/// `library` has its soname, and `loader_path` is the script's own. Returns a file for Cargo to watch.
pub(crate) fn show(
    library: &Path,
    out_dir: &Path,
    target: &str,
    loader_path: &[PathBuf],
) -> io::Result<Option<PathBuf>> {
    let apart = artifacts_dir(out_dir, target, loader_path).filter(|folder| !out_dir.starts_with(folder));
    let Some(folder) = apart else { return Ok(None) };
    let link = folder.join(library.file_name().unwrap_or_default());
    // The user's own copy stays.
    if link.exists() && !link.is_symlink() {
        return Ok(None);
    }
    fs::create_dir_all(&folder)?;
    // Builds with other features share the folder. The one that loses the link must take it back at its next use.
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
