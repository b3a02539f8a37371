//! The folder in which NCCL is compiled.
//!
//! One tree serves every plan of a user with the same tools. Its `source` and `build` are made anew for each
//! build. Only `objects`, `checked` and `configured` carry over, and all in them is found by a hash of what it
//! was made from.

use std::{
    fs::File,
    path::{Path, PathBuf},
    time::SystemTime,
};

use super::resolved::Resolved;
use crate::{
    error::{Error, IoResultExt, Result},
    files,
    settings::Context,
    store::cache::{Cache, WORK_KEY_LENGTH},
    tools::paths,
};

pub(super) struct WorkTree {
    pub root: PathBuf,
    /// Temporary files of this run.
    pub run_dir: PathBuf,
    /// The build tool shares this lock, so the next build waits for it even if we are killed.
    pub lock: File,
    /// The launcher stops its compiler as soon as this is no longer held.
    _owner: File,
}

impl WorkTree {
    pub fn open(context: &Context, cache: &Cache, resolved: &Resolved) -> Result<Self> {
        let recipe = &resolved.recipe;
        let tools = [&resolved.toolkit.nvcc, &resolved.cxx.path];
        let identity = (files::user_id(), recipe.build_system, &recipe.version, tools, cache.root());
        let key = &files::sha256(format!("{identity:?}").as_bytes())[..WORK_KEY_LENGTH];
        let lock = cache.lock(key, &context.report)?;

        let in_cache = cache.work_tree(key);
        let parent = in_cache.parent().unwrap_or(&in_cache);
        let mut root = parent.canonicalize().cannot("resolve", parent)?.join(key);
        if !files::is_plain(&root) {
            root = paths::private_temporary_dir(context)?.join(key);
            files::link(&in_cache, &root)?;
            context
                .report
                .note(format!("building in {}, as nvcc cannot take the cache's path", root.display()));
        }
        // We made no such link, and would remove files through it.
        if root.is_symlink() {
            return Err(Error::new(
                format!("{} is a link", root.display()),
                "remove it, or use another cache",
            ));
        }

        // Each run has its own folder, so that a launcher left from the last one sees its owner gone.
        ["run", "build", "links"].iter().try_for_each(|name| files::remove(&root.join(name)))?;
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let run_dir = root.join("run").join(now.as_nanos().to_string());
        let _owner = files::lock(&run_dir.join("owner"), || {})?;
        Ok(Self { root, run_dir, lock, _owner })
    }

    pub fn source_dir(&self) -> PathBuf {
        self.root.join("source")
    }

    pub fn build_dir(&self) -> PathBuf {
        self.root.join("build")
    }

    /// Our own files. They are inside the build folder, or CMake would put the tree's path into object names.
    pub fn glue_dir(&self) -> PathBuf {
        self.build_dir().join("glue")
    }

    /// The toolkit, laid out as NVIDIA's installer does.
    pub fn cuda_dir(&self) -> PathBuf {
        self.root.join("cuda")
    }

    /// The place for the outcome of a slow check that depends on `inputs` alone.
    pub fn checked(&self, inputs: impl std::fmt::Debug) -> PathBuf {
        self.root.join("checked").join(files::sha256(format!("{inputs:?}").as_bytes()))
    }

    /// The path of a program in a form that CMake, make and shells take.
    pub fn plain(&self, program: &Path, name: &str) -> Result<PathBuf> {
        paths::plain(program, &self.root, name)
    }
}
