//! Plain stand-ins for paths that the tools cannot take.
//!
//! nvcc runs its stages through a shell, with paths in double quotes, so `$`, `"` and
//! the like in a path would be run as code. CMake and Make each add their own limits.

use std::path::{Path, PathBuf};

use super::cuda::Toolkit;
pub(crate) use crate::store::cache::private_temporary_dir;
use crate::{error::Result, files};

/// `path` if it is plain, or else a link to it called `name` in `links`.
pub(crate) fn plain(path: &Path, links: &Path, name: &str) -> Result<PathBuf> {
    if files::is_plain(path) {
        return Ok(path.to_owned());
    }
    let link = links.join("links").join(name);
    files::link(&link, path).map(|()| link)
}

pub(crate) struct ToolkitPaths {
    pub root: PathBuf,
    pub nvcc: PathBuf,
    pub lib: PathBuf,
}

impl ToolkitPaths {
    pub fn new(toolkit: &Toolkit, links: &Path) -> Result<Self> {
        let root = plain(&toolkit.root, links, "cuda")?;
        // Through the root's link where possible, since nvcc finds its parts from its own path.
        let below_root = |path: &Path, name| {
            plain(
                &path.strip_prefix(&toolkit.root).map_or(path.to_owned(), |rest| root.join(rest)),
                links,
                name,
            )
        };
        Ok(Self {
            nvcc: below_root(&toolkit.nvcc, "nvcc")?,
            lib: below_root(&toolkit.lib, "cuda-lib")?,
            root,
        })
    }
}
