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

use std::cell::OnceCell;

pub(crate) use fixes::{Fix, Unapplied};
pub(crate) use patch::Patch;
pub(crate) use tokens::Token;
pub(crate) use tree::Tree;

use requested::Archive;

use crate::model::{Options, Pick, Release, TestedRelease, version};
use crate::{context::Context, model::endings::is_cmake_file, prelude::*, settings::Origin};

#[derive(Default)]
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
pub(crate) fn with_patches(context: &Context, tree: &Tree, all: &[Patch]) -> Result<(Tree, Vec<Patch>)> {
    let (mut patched, mut applied) = (tree.clone(), Vec::new());
    for (place, patch @ Patch { name, .. }) in all.iter().enumerate() {
        if patch.is_carried && patch.is_in(&patched) {
            context.phase("Dropped", format!("the patch {name}, which this source has"));
            continue;
        }
        let done = patch.apply(&mut patched);
        let done = done.map_err(|error| advise_on_order(error, &patched, &all[place..]))?;
        for hunk in done.fuzzed {
            context.warn(format!("patch {name} was applied with fuzz: {hunk}"));
        }
        applied.push(Patch { by_tokens: done.by_tokens, ..patch.clone() });
    }
    Ok((patched, applied))
}

/// Names a later patch that the first one, which has failed, needs before it.
fn advise_on_order(error: Error, tree: &Tree, patches: &[Patch]) -> Error {
    let mut tree = tree.clone();
    let first_applies = |tree: &Tree| patches[0].apply(&mut tree.clone()).is_ok();
    let cures = |later: &&Patch| later.apply(&mut tree).is_ok() && first_applies(&tree);
    let Some(needed) = patches[1..].iter().find(cures) else { return error };
    error.with_fix(format!("it applies after {}, so put that one first", needed.name))
}

pub(crate) fn read_patches(context: &Context) -> Result<Vec<Patch>> {
    let read = context.settings.source.patches.iter().map(|path| patch::read_users(path, context));
    kept::with_carried(&context.settings, read.collect::<Result<Vec<_>>>()?.concat())
}

pub(crate) fn read_folder(context: &Context, folder: &Path, patches: &[Patch]) -> Result<Tree> {
    let mut dot_names = named::DotNames::default();
    let texts = patches.iter().map(|patch| &patch.text).chain(context.settings.options.values());
    texts.for_each(|text| dot_names.read(text));
    Tree::from_folder(folder, dot_names, context).map_err(|error| error.within("NCCL_SRC_DIR"))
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
            neighbours.insert(parent.join(path.up_to('/')));
            read.insert(parent.join(path));
        }
    }
    read.iter().filter(|path| path.is_file()).for_each(|path| context.watch(path));
    neighbours.into_iter().filter(|path| path.exists()).collect()
}

impl Source {
    /// Without the user's patches.
    fn read(context: &Context, patches: &[Patch]) -> Result<Self> {
        let settings = &context.settings.source;
        if let Origin::Folder(folder) = &settings.origin {
            let tree = read_folder(context, folder, patches)?;
            let (sha256, given) = (tree.sha256(), settings.sha256.as_deref().unwrap_or_default());
            bail_if!(!["", &sha256].contains(&given),
                "NCCL_SRC_SHA256 is {given}, but the files of {} have {sha256}", folder.display();
                fix: "unset it, or set it to that checksum to pin the folder");
            let (folder, unpatched) = (Some(folder.clone()), Some(tree));
            return Ok(Self { sha256, folder, unpatched, ..Self::default() });
        }
        let archive = Archive::requested(context)?;
        let (sha256, release) = (archive.sha256.clone(), Release::with_sha256(&archive.sha256));
        let is_pristine = release.is_some() && patches.is_empty();
        let (unpatched, named) = (!is_pristine).then(|| archive.unpack(context)).transpose()?.unzip();
        // A release says more than its commit does.
        let named = named.flatten().filter(|_| release.is_none());
        let commit = archive.commits.first().map(|commit| commit.id.clone()).or(named);
        if commit.is_some() && unpatched.iter().any(|tree| tree.0.contains_key(".gitmodules")) {
            context.warn("this commit has submodules, which are left out; if the build needs them, clone it and use NCCL_SRC_DIR");
        }
        let (version, archive) = (release.map_or("", Release::nccl_version).into(), Some(archive));
        Ok(Self { version, sha256, commit, archive, is_pristine, unpatched, ..Self::default() })
    }

    pub fn identify(context: &Context) -> Result<Self> {
        let patches = read_patches(context)?;
        let mut source = Self::read(context, &patches)?;
        if let Some(unpatched) = &source.unpatched {
            let (tree, applied) = with_patches(context, unpatched, &patches)?;
            (source.version, source.suffix) = tree.version()?;
            source.neighbours = find_neighbours(context, &tree, source.folder.as_deref());
            (source.tree, source.user_patches) = (tree.into(), applied);
        }
        if let Some(asked) = &context.settings.source.release {
            bail_if!(asked.nccl_version() != source.version && asked.sha256 != source.sha256,
                "release {} was asked for, but the source is {}", asked.version, source.version;
                fix: "unset NCCL_SRC_VERSION: the version is read from the source");
        }
        Ok(source)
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
        let is_same = |tested: TestedRelease| tested.first_difference(tree, |_| true).is_none();
        Release::with_sha256(&self.sha256).is_some() && known::differ_only_in_code(unpatched, tree)
            || TestedRelease::of(&self.version).is_some_and(is_same)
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
    pub fn options(&self, context: &Context) -> Result<Options> {
        let given = &context.settings.options;
        let checked = (!given.is_empty()).then(|| makefiles::checked_options(self.tree(context)?, given));
        checked.unwrap_or(Ok(Options::new()))
    }

    /// The Makefile's options that are set as bare variables, and so have no effect.
    pub fn stray_options<'a>(&self, context: &'a Context) -> BTreeSet<&'a String> {
        let settings = &context.settings;
        let own = self.tree.get().into_iter().flat_map(makefiles::own_options);
        let own = own.filter(|name| !settings.options.contains_key(name));
        own.filter_map(|name| settings.hidden_variables.get(&name)).chain(&settings.stray_options).collect()
    }

    pub fn predates_cuda_13(&self) -> bool {
        self.tree.get().map_or(*version::parse(&self.version) < [2, 27][..], makefiles::predates_cuda_13)
    }
}
