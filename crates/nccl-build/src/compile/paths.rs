//! Plain stand-ins for paths that the tools cannot take.
//!
//! nvcc runs its stages through a shell, with paths in double quotes, so `$`, `"` and
//! the like in a path would be run as code. CMake and Make each add their own limits.

use std::path::{Path, PathBuf};

use crate::{
    Error,
    context::Context,
    error::{IoResultExt, Result},
    files,
    tools::cuda::Toolkit,
};

/// A folder with a plain path that only this user can enter.
pub(crate) fn private_temporary_dir(context: &Context) -> Result<PathBuf> {
    let chosen = context.path("TMPDIR")?.and_then(|dir| dir.canonicalize().ok());
    let base = chosen.filter(|dir| files::is_plain(dir)).unwrap_or("/tmp".into());
    let user = files::owner(Path::new("/proc/self/"));
    let folder = base.join(format!("nccl-src-{}", user.unwrap_or_default()));
    files::create_dir(&folder)?;
    if folder.is_symlink() || files::owner(&folder) != user {
        let cause = format!("{} is a link, or belongs to another user", folder.display());
        return Err(Error::new(cause, "set TMPDIR to a folder of your own"));
    }
    files::set_mode(&folder, 0o700).cannot("protect", &folder)?;
    Ok(folder)
}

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
    pub include: PathBuf,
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
            include: below_root(&toolkit.include, "cuda-include")?,
            lib: below_root(&toolkit.lib, "cuda-lib")?,
            root,
        })
    }
}
