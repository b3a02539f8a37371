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

/// The toolkit's folder and its nvcc. nvcc finds its parts from its own path, so that leads through the folder.
pub(crate) fn plain_toolkit(toolkit: &Toolkit, links: &Path) -> Result<(PathBuf, PathBuf)> {
    let root = plain(&toolkit.root, links, "cuda")?;
    let nvcc = toolkit.nvcc.strip_prefix(&toolkit.root).map_or(toolkit.nvcc.clone(), |rest| root.join(rest));
    Ok((root, plain(&nvcc, links, "nvcc")?))
}
