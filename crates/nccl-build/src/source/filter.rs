//! What in a source folder counts as source. All else is left out of the build and of the cache key.

use crate::prelude::*;

/// A folder that holds one of these is some tool's output: Cargo's, CMake's, make's, Python's or ours.
const SIGNS_OF_OUTPUT: &str = "CACHEDIR.TAG CMakeCache.txt obj/device/gensrc pyvenv.cfg \
    share/nccl-src/manifest.json share/nccl-src/installing-v1.txt .nccl-src-work v1/locks";

/// Editors' files, documentation and usual output, by a path from the top of the source.
pub(crate) fn is_noise(path: &str) -> bool {
    let is_noise = |name: &str| {
        name.starts_with('#') && name.ends_with('#')
            || name.is_among("__pycache__ compile_commands.json")
            || name.ends_with_any(&[".md", "~", ".orig", ".rej", ".log", ".swp", ".tar.gz", ".whl"])
    };
    path.up_to('/').is_among("docs build target") || path.split('/').any(is_noise)
}

/// Whether a folder is read without this, unless its files name it.
pub(crate) fn is_left_out(path: &str) -> bool {
    is_noise(path) || path.split('/').any(|name| name.starts_with('.'))
}

/// A project, prefix or cache inside the source would otherwise see its own output as a change.
pub(super) fn is_output(folder: &Path) -> bool {
    SIGNS_OF_OUTPUT.split(' ').any(|sign| folder.join(sign).symlink_metadata().is_ok())
}
