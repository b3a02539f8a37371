//! Plain stand-ins for paths that the tools cannot take.
//!
//! nvcc runs its stages through a shell, with paths in double quotes, so `$`, `"` and
//! the like in a path would be run as code. CMake and Make each add their own limits.

use std::path::{Path, PathBuf};

use super::cuda::Toolkit;
use crate::{
    error::{Error, IoResultExt, Result},
    files,
    settings::Context,
    store::cache,
};

/// A folder with a plain path that only this user can enter.
pub(crate) fn private_temporary_dir(context: &Context) -> Result<PathBuf> {
    let chosen = context.settings.tools.temporary_dir.as_ref().and_then(|dir| dir.canonicalize().ok());
    let base = chosen.filter(|dir| files::is_plain(dir)).unwrap_or("/tmp".into());
    let folder = base.join(cache::temporary_dir_name());
    files::create_dir(&folder)?;
    if folder.is_symlink() || files::owner(&folder) != Some(files::user_id()) {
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

    /// Lays the toolkit out in `folder` as NVIDIA's installer does, which clang and NCCL's Makefile count on.
    pub fn lay_out_in(&self, folder: &Path) -> Result<()> {
        files::remove(folder)?;
        files::link(&folder.join("bin"), self.nvcc.parent().unwrap_or(&self.root))?;
        files::link(&folder.join("include"), &self.include)?;
        let libdevice = ["nvvm/libdevice", "libdevice"].map(|name| self.root.join(name));
        let libdevice = libdevice.iter().find(|folder| folder.is_dir()).unwrap_or(&libdevice[0]);
        files::link(&folder.join("nvvm/libdevice"), libdevice)?;
        // Only CUDA's own: in Debian's and conda's layout, this folder holds every library there is.
        let is_cudas =
            |path: &PathBuf| ["libcu", "libnv"].iter().any(|start| files::name_of(path).starts_with(start));
        for library in files::children(&self.lib).into_iter().filter(is_cudas) {
            let name = files::name_of(&library);
            files::link(&folder.join("lib64").join(&name), &library)?;
            // pip leaves out the name that the linker looks for.
            if let Some((stem, _)) = name.split_once(".so.") {
                files::link(&folder.join(format!("lib64/{stem}.so")), &library)?;
            }
        }
        Ok(())
    }
}
