//! The toolchains that `cargo nccl toolchain install` puts in the user's cache folder.

use std::path::{Path, PathBuf};

use crate::{context::Context, files, process};

/// Written last, so that an install that was cut short is never used. Its name holds the layout's version.
pub const MARKER: &str = "nccl-src-toolchain-v1";

/// Used when several CUDA versions are installed, so that adding one changes no build.
const PREFERRED_CUDA: &str = "cuda-13.0";

pub(crate) fn root(context: &Context) -> Option<PathBuf> {
    let chosen = context.path("NCCL_SRC_TOOLCHAINS_DIR").ok().flatten();
    chosen.or_else(|| Some(context.user_cache_dir()?.join("toolchains")))
}

/// The folders of the toolchains that are whole, in the order in which builds prefer them.
pub fn installed_toolchains(root: &Path) -> Vec<PathBuf> {
    let mut folders = files::children(root);
    folders.retain(|folder| folder.join(MARKER).is_file());
    folders.sort_by_key(|folder| {
        let name = files::name_of(folder);
        (name != PREFERRED_CUDA, std::cmp::Reverse(process::version_after(&name, "-")))
    });
    folders
}

/// Those whose names start with `kind`: `cuda`, `clang` or `cmake`.
pub(crate) fn of_kind(context: &Context, kind: &str) -> Vec<PathBuf> {
    let mut folders = root(context).map(|root| installed_toolchains(&root)).unwrap_or_default();
    folders.retain(|folder| files::name_of(folder).starts_with(kind));
    folders
}
