//! The folder in which CMake builds.
//!
//! One tree serves every plan with the same NCCL version, tools and host flags. The build
//! tool then recompiles only what another selection, architecture or edit has changed.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    time::SystemTime,
};

use super::paths;
use crate::{
    cache::Cache,
    context::Context,
    error::{IoResultExt, Result},
    files,
    plan::Resolved,
    source::Tree,
    tools::builders::Builders,
};

/// The extension of the file in which launch.py records an output's hash.
pub(super) const SEAL: &str = "sha256";

pub(super) struct WorkTree {
    pub root: PathBuf,
    /// Temporary files of this run.
    pub run_dir: PathBuf,
    /// The build tool shares this lock, so the next build waits for it even if we are killed.
    pub lock: File,
    /// launch.py stops its compiler as soon as this is no longer held.
    _owner: File,
}

fn seal_path(path: &Path) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(format!(".{SEAL}"));
    name.into()
}

pub(super) fn seal(path: &Path) -> Result<()> {
    files::write_if_changed(&seal_path(path), files::sha256(&files::read(path)?).as_bytes())
}

impl WorkTree {
    pub fn open(context: &Context, cache: &Cache, resolved: &Resolved, builders: &Builders) -> Result<Self> {
        let recipe = &resolved.recipe;
        let flags = &recipe.flags;
        let identity = (
            [&recipe.engine, &recipe.version, &recipe.target, &recipe.host_compiler],
            [&recipe.cuda_version, &recipe.cuda_components_sha256],
            [&flags.cxx, &flags.user_cxx, &flags.user_nvcc_prepend, &flags.user_nvcc_append],
            [&resolved.toolkit.nvcc, &resolved.toolkit.lib, &resolved.cxx.path],
            builders.paths(),
            // CMake refuses a build folder that was moved.
            cache.root(),
        );
        let key = &files::sha256(format!("{identity:?}").as_bytes())[..16];
        let lock = cache.lock(key, context)?;

        let in_cache = cache.work_tree(key);
        let parent = in_cache.parent().unwrap_or(&in_cache);
        files::create_dir(parent)?;
        let mut root = parent.canonicalize().cannot("resolve", parent)?.join(key);
        if !files::is_plain(&root) {
            root = paths::private_temporary_dir(context)?.join(key);
            files::link(&in_cache, &root)?;
            context.note(format!("building in {}, as nvcc cannot take the cache's path", root.display()));
        }

        // Each run has its own folder, so that a launcher left from the last one sees its owner gone.
        files::remove(&root.join("run"))?;
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let run_dir = root.join("run").join(now.as_nanos().to_string());
        let _owner = files::lock(&run_dir.join("owner"), || {})?;
        Ok(Self { root, run_dir, lock, _owner })
    }

    pub fn source_dir(&self) -> PathBuf {
        self.root.join("source")
    }

    /// Inside the build folder, or CMake would put the tree's whole path into object names.
    pub fn glue_dir(&self) -> PathBuf {
        self.build_dir().join("glue")
    }

    pub fn build_dir(&self) -> PathBuf {
        self.root.join("build")
    }

    pub fn linked_dir(&self) -> PathBuf {
        self.build_dir().join("nccl-src/linked")
    }

    /// Brings the source up to date, and drops every output that cannot be trusted.
    pub fn take_source(&self, source: &Tree) -> Result<()> {
        // A header that comes or goes can change what an #include finds, and no dependency file shows that.
        let is_header = |name: &String| {
            !name.starts_with("docs/") && [".h", ".hpp", ".cuh"].iter().any(|end| name.ends_with(end))
        };
        if source.names_not_shared_with(&self.source_dir())?.iter().any(is_header) {
            files::remove(&self.build_dir())?;
        }
        source.write_to(&self.source_dir())?;

        // The build tool goes by age alone, and would link a cut-off or damaged object.
        files::remove(&self.linked_dir())?;
        for name in files::list(&self.build_dir())? {
            if name.extension().is_some_and(|end| end == "o") || name == Path::new("include/nccl.h") {
                let path = self.build_dir().join(name);
                let sealed = fs::read_to_string(seal_path(&path)).ok();
                if sealed != Some(files::sha256(&files::read(&path)?)) {
                    files::remove(&path)?;
                }
            }
        }
        Ok(())
    }
}
