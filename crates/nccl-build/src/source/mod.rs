//! Finds NCCL's source, checks it and patches it, all in memory.

#[cfg(feature = "download")]
mod download;
pub(crate) mod fetch;
pub(crate) mod filter;
pub(crate) mod fixes;
pub(crate) mod git;
pub(crate) mod includes;
pub(crate) mod kept;
pub(crate) mod known;
pub(crate) mod makefiles;
mod named;
pub(crate) mod patch;
mod requested;
pub(crate) mod tokens;
pub(crate) mod tree;

pub(crate) use fixes::{Fix, Outcome};
pub(crate) use patch::Patch;
pub(crate) use tokens::Token;
pub(crate) use tree::Tree;

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use requested::Archive;

use crate::error::{Error, Result};
use crate::model::{Pick, Release, TestedRelease, version};
use crate::settings::{Context, Origin};
use crate::{event::Event, model::endings::is_cmake_file};

pub(crate) struct Source {
    /// Such as `2.29.7`.
    pub version: String,
    pub suffix: String,
    /// Of the archive, or of a folder's files.
    pub sha256: String,
    /// Before any pick.
    pub commit: Option<String>,
    pub archive: Option<Archive>,
    pub folder: Option<PathBuf>,
    /// The files and folders next to that one which its build files name.
    pub neighbours: Vec<PathBuf>,
    pub user_patches: Vec<Patch>,
    /// A pinned release with no patch of the user's. Its checksum says all, so a plan need not read it.
    pub is_pristine: bool,
    /// `None` for a pinned release that has not been read.
    pub unpatched: Option<Tree>,
    /// With the user's patches.
    tree: OnceCell<Tree>,
}

/// Returns the patches too, as they were applied. One that was carried over is dropped if the source has it by now.
pub(crate) fn with_users_patches(
    context: &Context,
    tree: &Tree,
    patches: Vec<Patch>,
) -> Result<(Tree, Vec<Patch>)> {
    let (mut patched, mut applied) = (tree.clone(), Vec::new());
    for patch in &patches {
        if patch.is_carried && patch.is_in(&patched) {
            context.events.phase("Dropped", format!("the patch {}, which this source has", patch.name));
            continue;
        }
        let explained = |error: Error| {
            wrong_order(tree, &patches).map_or(error.clone(), |fix| Error::new(error.problem(), fix))
        };
        let patch::Applied { fuzzed, by_tokens } = patch.apply(&mut patched).map_err(explained)?;
        fuzzed.iter().for_each(|hunk| {
            context.events.warn(format!("patch {} was applied with fuzz: {hunk}", patch.name))
        });
        applied.push(Patch { by_tokens, ..patch.clone() });
    }
    Ok((patched, applied))
}

/// Which later patch the first one that fails needs before it, if there is one.
fn wrong_order(tree: &Tree, patches: &[Patch]) -> Option<String> {
    let mut base = tree.clone();
    let place = patches.iter().position(|patch| patch.apply(&mut base).is_err())?;
    let (failed, mut all) = (&patches[place], base.clone());
    let needed = patches[place + 1..]
        .iter()
        .find(|later| later.apply(&mut all).is_ok() && failed.apply(&mut all.clone()).is_ok())?;
    Some(format!("it applies after {}, so put that one first", needed.name))
}

pub(crate) fn read_patches(context: &Context) -> Result<Vec<Patch>> {
    let read = context.settings.source.patches.iter().map(|path| patch::read_users(path, &context.events));
    kept::with_carried(&context.settings, read.collect::<Result<Vec<_>>>()?.concat())
}

pub(crate) fn read_folder(context: &Context, folder: &Path, patches: &[Patch]) -> Result<Tree> {
    let mut dot_names = named::DotNames::default();
    let texts = patches.iter().map(|patch| &patch.text).chain(context.settings.options.values());
    texts.for_each(|text| dot_names.read(text));
    Tree::from_folder(folder, dot_names, &context.events).map_err(|error| error.within("NCCL_SRC_DIR"))
}

/// What lies next to `folder` and is named by the build files. Has Cargo watch each outside file that they name.
fn find_neighbours(context: &Context, tree: &Tree, folder: Option<&Path>) -> Vec<PathBuf> {
    let counts = |name: &str| {
        let is_in_extra = context.settings.extras.iter().any(|extra| Path::new(name).starts_with(extra));
        is_in_extra || makefiles::is_makefile(name) || !makefiles::is_apart(name) && is_cmake_file(name)
    };
    let (mut read, mut neighbours) = (named::absolute(&tree.0, counts), BTreeSet::new());
    if let Some(parent) = folder.and_then(|folder| Some(folder.canonicalize().ok()?.parent()?.to_owned())) {
        for path in named::outside(&tree.0, counts) {
            neighbours.insert(parent.join(path.split('/').next().unwrap_or_default()));
            read.insert(parent.join(path));
        }
    }
    read.iter().filter(|path| path.is_file()).for_each(|path| context.events.emit(Event::PathRead(path)));
    neighbours.into_iter().filter(|path| path.exists()).collect()
}

impl Source {
    pub fn identify(context: &Context) -> Result<Self> {
        let settings = &context.settings.source;
        let user_patches = read_patches(context)?;
        let mut commit = None;
        let (sha256, archive, folder, tree) = if let Origin::Folder(folder) = &settings.origin {
            let tree = read_folder(context, folder, &user_patches)?;
            let sha256 = tree.sha256();
            if let Some(given) = settings.sha256.as_ref().filter(|given| **given != sha256) {
                let folder = folder.display();
                let cause = format!("NCCL_SRC_SHA256 is {given}, but the files of {folder} have {sha256}");
                return Err(Error::new(cause, "unset it, or set it to that checksum to pin the folder"));
            }
            (sha256, None, Some(folder.clone()), Some(tree))
        } else {
            let archive = Archive::requested(context)?;
            let can_wait = Release::with_sha256(&archive.sha256).is_some() && user_patches.is_empty();
            let (tree, named) = (!can_wait).then(|| archive.unpack(context)).transpose()?.unzip();
            // A release says more than its commit does.
            commit = named.flatten().filter(|_| Release::with_sha256(&archive.sha256).is_none());
            commit = archive.commits.first().map(|named| named.id.clone()).or(commit);
            (archive.sha256.clone(), Some(archive), None, tree)
        };
        if commit.is_some() && tree.as_ref().is_some_and(|tree| tree.0.contains_key(".gitmodules")) {
            context.events.warn("this commit has submodules, which are left out; if the build needs them, clone it and use NCCL_SRC_DIR");
        }
        let patched =
            tree.as_ref().map(|tree| with_users_patches(context, tree, user_patches)).transpose()?;
        let (unpatched, (tree, user_patches)) = (tree, patched.unzip());
        let user_patches = user_patches.unwrap_or_default();
        let (version, suffix) = match (&tree, Release::with_sha256(&sha256)) {
            (None, Some(release)) => (release.nccl_version().to_owned(), String::new()),
            (tree, _) => tree.clone().unwrap_or_default().version()?,
        };
        let differs = |release: &&Release| release.nccl_version() != version && release.sha256 != sha256;
        if let Some(release) = settings.release.as_ref().filter(differs) {
            let cause = format!("release {} was asked for, but the source is {version}", release.version);
            return Err(Error::new(cause, "unset NCCL_SRC_VERSION: the version is read from the source"));
        }
        let neighbours =
            tree.iter().flat_map(|tree| find_neighbours(context, tree, folder.as_deref())).collect();
        let (is_pristine, tree) = (tree.is_none(), tree.map_or_else(OnceCell::new, OnceCell::from));
        Ok(Self {
            version,
            suffix,
            sha256,
            commit,
            archive,
            folder,
            neighbours,
            user_patches,
            is_pristine,
            unpatched,
            tree,
        })
    }

    /// The files as the user means them: with the user's patches, and before ours.
    pub fn tree(&self, context: &Context) -> Result<&Tree> {
        if let (None, Some(archive)) = (self.tree.get(), &self.archive) {
            _ = self.tree.set(archive.unpack(context)?.0);
        }
        Ok(self.tree.get_or_init(Tree::default))
    }

    /// The commits of a repository that it is made of. Empty for any other source.
    pub fn commits(&self) -> &[git::Commit] {
        self.archive.as_ref().map_or(&[], |archive| &archive.commits)
    }

    pub fn picks(&self) -> Vec<Pick> {
        self.commits().last().map(|commit| commit.picks.clone()).unwrap_or_default()
    }

    /// Whether the build files are a known release's, which read nothing outside the tree.
    pub fn has_known_build_files(&self) -> bool {
        let Some((unpatched, tree)) = self.unpatched.as_ref().zip(self.tree.get()) else {
            return self.is_pristine;
        };
        let is_as_released = |tested: TestedRelease| tested.first_difference(tree, |_| true).is_none();
        Release::with_sha256(&self.sha256).is_some() && known::differ_only_in_code(unpatched, tree)
            || TestedRelease::of(&self.version).is_some_and(is_as_released)
    }

    /// `None` for a pinned release that has not been read.
    pub fn has_file(&self, name: &str) -> Option<bool> {
        Some(self.tree.get()?.0.contains_key(name))
    }

    /// Whether `tree` would need no download.
    pub fn is_at_hand(&self, context: &Context) -> bool {
        let is_read = self.archive.as_ref().is_none_or(|archive| archive.bytes.is_some());
        is_read || !self.is_pristine || fetch::copy_of(&context.settings, &self.sha256).is_some()
    }

    pub fn tree_at_hand(&self, context: &Context) -> Option<&Tree> {
        self.is_at_hand(context).then(|| self.tree(context).ok())?
    }

    /// The Makefile's options that were given and change something.
    pub fn options(&self, context: &Context) -> Result<BTreeMap<String, String>> {
        let given = &context.settings.options;
        if given.is_empty() {
            Ok(BTreeMap::new())
        } else {
            makefiles::checked_options(self.tree(context)?, given)
        }
    }

    /// The Makefile's options that are set as bare variables, and so have no effect.
    pub fn stray_options<'a>(&self, context: &'a Context) -> BTreeSet<&'a String> {
        let settings = &context.settings;
        let own = self.tree.get().into_iter().flat_map(makefiles::own_options);
        let own = own.filter(|name| !settings.options.contains_key(name));
        own.filter_map(|name| settings.hidden_variables.get(&name)).chain(&settings.stray_options).collect()
    }

    pub fn predates_cuda_13(&self) -> bool {
        self.tree
            .get()
            .map_or_else(|| *version::parse(&self.version) < [2, 27][..], makefiles::predates_cuda_13)
    }

    /// The file name that the archive has in a vendor folder.
    pub fn archive_name(&self, context: &Context) -> String {
        let named = context.settings.source.release.as_ref().filter(|release| release.sha256 == self.sha256);
        let release = Release::with_sha256(&self.sha256).or(named);
        let own_name = format!("nccl-{}-{:.12}.tar.gz", self.version, self.sha256);
        release.map_or(own_name, Release::file_name)
    }
}
