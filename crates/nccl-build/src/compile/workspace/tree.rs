//! The folder in which NCCL is compiled.
//!
//! One tree serves every build of a user with the same tools. Its `source` and `build` are made anew for each
//! build. Only `objects`, `checked` and `described` carry over, and all in them is found by a hash of what it
//! was made from.

use std::path::{Path, PathBuf};
use std::{collections::BTreeSet, fs::File};

use crate::error::{Error, IoResultExt, Result};
use crate::store::{Cache, WORK_KEY_LENGTH, inputs};
use crate::tools::paths;
use crate::{compile::request::Request, files, hash, platform, settings::Context, source::Tree};

const OWN_NAMES: &str =
    "source build cuda builtin run links logs objects checked compared described stand-ins";

/// Each has a tree of its own, so that a plan never waits for a build.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Purpose {
    Plan,
    /// `doctor`'s tries of the tools.
    Trial,
    Build,
    Addition,
}

pub(crate) struct WorkTree {
    pub root: PathBuf,
    /// Temporary files of this run.
    pub run_dir: PathBuf,
    pub lock: File,
}

impl WorkTree {
    pub fn open(context: &Context, cache: &Cache, request: &Request, purpose: Purpose) -> Result<Self> {
        let tools = [&request.tools.toolkit.nvcc, &request.tools.cxx.path];
        let identity = (platform::user_id(), purpose, &request.recipe.version, tools, cache.root());
        let key = &hash::of_debug(identity)[..WORK_KEY_LENGTH];
        let lock = cache.lock(key, &context.events)?;

        let in_cache = cache.work_tree(key);
        let parent = in_cache.parent().unwrap_or(&in_cache);
        let mut root = parent.canonicalize().cannot("resolve", parent)?.join(key);
        if !files::is_plain(&root) {
            root = paths::private_temporary_dir(context)?.join(key);
            files::link(&in_cache, &root)?;
            context
                .events
                .note(format!("building in {}, as nvcc cannot take the cache's path", root.display()));
        }
        // We made no such link, and would remove files through it.
        if root.is_symlink() {
            let cause = format!("{} is a link", root.display());
            return Err(Error::new(cause, "remove it, or use another cache"));
        }

        ["run", "links"].iter().try_for_each(|name| files::remove(&root.join(name)))?;
        let run_dir = root.join("run");
        files::create_dir(&run_dir)?;
        // The Makefile finds what lies next to the user's folder next to our copy too.
        let mut old_links = files::children(&root).into_iter().filter(|path| path.is_symlink());
        old_links.try_for_each(|path| files::remove(&path))?;
        for path in &request.source.neighbours {
            let name = files::name_of(path);
            if OWN_NAMES.split(' ').any(|own| own == name) {
                let cause = format!(
                    "the Makefile reads {}, and the work tree has its own `{name}` there",
                    path.display()
                );
                return Err(Error::new(cause, "rename it, or move it into the source folder"));
            }
            files::link(&root.join(name), path)?;
        }
        Ok(Self { root, run_dir, lock })
    }

    /// The hash and real path of each of `files` that is not ours.
    pub fn outside_only(&self, files: impl IntoIterator<Item = PathBuf>) -> inputs::Hashed {
        let is_ours = |file: &PathBuf| file.starts_with(&self.root);
        let real = |file: PathBuf| if is_ours(&file) { file.canonicalize().unwrap_or(file) } else { file };
        let outside: BTreeSet<_> = files.into_iter().map(real).filter(|file| !is_ours(file)).collect();
        outside.into_iter().map(|file| (inputs::digest(&file), file)).collect()
    }

    pub fn clear(&self) -> Result<()> {
        files::remove(&self.source_dir()).and(files::remove(&self.build_dir()))
    }

    /// Leaves it with this source, and nothing built.
    pub fn start_over(&self, source: &Tree) -> Result<()> {
        self.clear()
            .and_then(|()| source.write_into(&self.source_dir()))
            .and(files::create_dir(&self.build_dir()))
    }

    pub fn source_dir(&self) -> PathBuf {
        self.root.join("source")
    }

    pub fn build_dir(&self) -> PathBuf {
        self.root.join("build")
    }

    /// Our own files.
    pub fn builtin_dir(&self) -> PathBuf {
        self.root.join("builtin")
    }

    /// The toolkit, laid out as NVIDIA's installer does.
    pub fn cuda_dir(&self) -> PathBuf {
        self.root.join("cuda")
    }

    /// The path of a program in a form that CMake, make and shells take.
    pub fn plain(&self, program: &Path, name: &str) -> Result<PathBuf> {
        paths::plain(program, &self.root, name)
    }
}
