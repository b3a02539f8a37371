//! Finds the NCCL that pip or conda has installed.

use std::path::{Path, PathBuf};

use crate::files;

/// The library in a package's folder, in a `site-packages`, or in an environment, which its interpreter stands for.
pub fn library_in(path: &Path) -> Option<PathBuf> {
    let is_interpreter = path.is_file() && files::name_of(path).starts_with("python");
    let root = if is_interpreter { path.parent()?.parent()? } else { path };
    let pythons =
        ["lib", "lib64", "local/lib"].into_iter().flat_map(|name| files::children(&root.join(name)));
    let sites = pythons.flat_map(|python| ["site-packages", "dist-packages"].map(|name| python.join(name)));
    let packages = [root.to_owned()].into_iter().chain(sites).map(|site| site.join("nvidia/nccl"));
    packages
        .chain([root.to_owned()])
        .map(|package| package.join("lib/libnccl.so.2"))
        .find(|file| file.is_file())
}
