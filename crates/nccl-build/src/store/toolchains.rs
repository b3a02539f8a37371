//! The folder of managed toolchains: what may be in it.

use crate::{files, model::version, prelude::*};

/// Written last, so that an install that was cut short is never used. Its name holds the layout's version.
pub const MARKER: &str = "nccl-src-toolchain-v1";

/// Used when several CUDA versions are installed, so that adding one changes no build.
const PREFERRED_CUDA: &str = "cuda-13.0";

/// Programs, by their paths in the toolchains of their kind.
pub(crate) const CMAKE: (&str, &str) = ("cmake", "cmake/data/bin/cmake");
pub(crate) const NINJA: (&str, &str) = ("cmake", "bin/ninja");
pub(crate) const CLANG: (&str, &str) = ("clang", "bin/clang");

/// In a toolchain of CUDA, the folder of its runtime for Windows.
pub(crate) const WINDOWS_RUNTIME: &str = "windows/nvidia/cu13/bin/x86_64";

/// The folder that holds the managed toolchains.
#[derive(Clone)]
pub struct Toolchains {
    /// `None` if there is no home folder.
    pub root: Option<PathBuf>,
}

impl Toolchains {
    /// The folders of those that are whole, in the order in which builds prefer them.
    pub fn installed(&self) -> Vec<PathBuf> {
        let mut folders = self.root.as_deref().map(files::children).unwrap_or_default();
        folders.retain(|folder| folder.join(MARKER).is_file());
        folders.sort_by_key(|folder| {
            let name = files::name_of(folder);
            (name != PREFERRED_CUDA, std::cmp::Reverse(version::after(&name, "-")))
        });
        folders
    }

    /// Those whose names start with `kind`: `cuda`, `clang`, `cmake` or `portable`.
    pub(crate) fn of_kind(&self, kind: &str) -> Vec<PathBuf> {
        self.installed().into_iter().filter(|folder| files::name_of(folder).starts_with(kind)).collect()
    }

    pub(crate) fn programs(&self, (kind, path): (&str, &str)) -> Vec<PathBuf> {
        self.of_kind(kind).into_iter().map(|folder| folder.join(path)).collect()
    }
}
