//! The folder in which NCCL is compiled.
//!
//! One tree serves every build of a user with the same tools. Its `source` and `build` are made anew for each
//! build. Only `objects`, `checked` and `described` carry over, and all in them is found by a hash of what it
//! was made from.

use std::fs::File;

use crate::store::cache::private_temporary_dir;
use crate::store::{Cache, WORK_KEY_LENGTH, inputs};
use crate::{compile::request::Request, context::Context, files, hash, platform, prelude::*, source::Tree};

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
    pub source_dir: PathBuf,
    pub build_dir: PathBuf,
    /// Our own files.
    pub builtin_dir: PathBuf,
    /// The toolkit, laid out as NVIDIA's installer does.
    pub cuda_dir: PathBuf,
    pub lock: File,
}

impl WorkTree {
    pub fn open(context: &Context, cache: &Cache, request: &Request, purpose: Purpose) -> Result<Self> {
        let tools = [&request.tools.toolkit.nvcc, &request.tools.cxx.path];
        let identity = (platform::user_id(), purpose, &request.recipe.version, tools, cache.root());
        let key = &hash::of_debug(identity)[..WORK_KEY_LENGTH];
        let (lock, in_cache) = (cache.lock(key, context)?, cache.work_tree(key));
        let parent = in_cache.parent().unwrap_or(&in_cache);
        let mut root = parent.canonicalize().cannot("resolve", parent)?.join(key);
        if !files::is_plain(&root) {
            root = private_temporary_dir(context)?.join(key);
            files::link(&in_cache, &root)?;
            context.note(format!("building in {}, as nvcc cannot take the cache's path", root.display()));
        }
        // We made no such link, and would remove files through it.
        bail_if!(root.is_symlink(), "{} is a link", root.display(); fix: "remove it, or use another cache");

        files::remove(&root.join("links")).and_then(|()| files::empty_dir(&root.join("run")))?;
        // The Makefile finds what lies next to the user's folder next to our copy too.
        let mut links = files::children(&root).into_iter().filter(|path| path.is_symlink());
        links.try_for_each(|link| files::remove(&link))?;
        for (name, path) in request.source.neighbours.iter().map(|path| (files::name_of(path), path)) {
            bail_if!(name.is_among(OWN_NAMES),
                "the Makefile reads {}, and the work tree has its own `{name}` there", path.display();
                fix: "rename it, or move it into the source folder");
            files::link(&root.join(name), path)?;
        }
        let folders = ["run", "source", "build", "builtin", "cuda"].map(|name| root.join(name));
        let [run_dir, source_dir, build_dir, builtin_dir, cuda_dir] = folders;
        Ok(Self { root, run_dir, source_dir, build_dir, builtin_dir, cuda_dir, lock })
    }

    /// The hash and real path of each of `files` that is not ours.
    pub fn outside_only(&self, files: impl IntoIterator<Item = PathBuf>) -> inputs::Hashed {
        let is_ours = |file: &PathBuf| file.starts_with(&self.root);
        let real = |file: PathBuf| if is_ours(&file) { file.canonicalize().unwrap_or(file) } else { file };
        let outside: BTreeSet<_> = files.into_iter().map(real).filter(|file| !is_ours(file)).collect();
        outside.into_iter().map(|file| (inputs::digest(&file), file)).collect()
    }

    pub fn clear(&self) -> Result<()> {
        files::remove(&self.source_dir).and(files::remove(&self.build_dir))
    }

    /// Leaves it with this source, and nothing built.
    pub fn start_over(&self, source: &Tree) -> Result<()> {
        self.clear().and_then(|()| source.write_into(&self.source_dir))?;
        files::create_dir(&self.build_dir)
    }

    /// `path`, or else a link to it with this name. nvcc runs its stages through a shell, which would take `$` or `"`
    /// in a path for code. CMake and Make each add their own limits.
    pub fn plain(&self, path: &Path, name: &str) -> Result<PathBuf> {
        let link = self.root.join("links").join(name);
        if files::is_plain(path) { Ok(path.to_owned()) } else { files::link(&link, path).map(|()| link) }
    }
}
