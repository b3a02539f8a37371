//! Finds NCCL's source, checks it and patches it, all in memory.

pub(crate) mod archive;
#[cfg(feature = "download")]
mod download;
pub(crate) mod fetch;
mod patch;
mod tree;

use std::path::PathBuf;

pub(crate) use fetch::Location;
pub(crate) use patch::Patch;
pub(crate) use tree::Tree;

use crate::{
    Error, Event,
    config::Config,
    error::Result,
    files,
    release::{self, Release},
};

pub(crate) enum Origin {
    Release,
    Archive(Location),
    Folder(PathBuf),
}

enum Contents {
    /// A known release. Planning needs only its checksum, so it is fetched when needed.
    Pinned(&'static Release, Location),
    Read(Tree),
}

pub(crate) struct Source {
    /// Such as `2.29.7`.
    pub version: String,
    /// Of the archive, or of a folder's files.
    pub sha256: String,
    /// Ours, then the user's, then our optional ones.
    pub patches: Vec<Patch>,
    contents: Contents,
}

impl Source {
    pub fn identify(config: Config<'_>) -> Result<Self> {
        let named = config.release()?;
        let (sha256, contents) = match config.origin()? {
            Origin::Folder(folder) => {
                let tree = Tree::from_folder(&folder, config.context)
                    .map_err(|error| error.within("NCCL_SRC_DIR"))?;
                (tree.sha256(), Contents::Read(tree))
            }
            _ => {
                let (location, sha256) = archive_to_use(config)?;
                let contents = match Release::with_sha256(&sha256) {
                    Some(release) => Contents::Pinned(release, location),
                    None => Contents::Read(unpack(config, &location, &sha256)?),
                };
                (sha256, contents)
            }
        };
        let version = match &contents {
            Contents::Pinned(release, _) => release.nccl_version().to_owned(),
            Contents::Read(tree) => tree.version()?,
        };
        if let Some(release) = named.filter(|release| release.nccl_version() != version) {
            let cause = format!("release {} was asked for, but the source is {version}", release.version);
            return Err(Error::new(cause, "unset NCCL_SRC_VERSION: the version is read from the source"));
        }

        let mut patches: Vec<_> = release::patch_series(&version).iter().map(Patch::ours).collect();
        for path in config.patches()? {
            patches.extend(Patch::read_users(&path, config.context)?);
        }
        patches.sort_by_key(Patch::is_optional);
        Ok(Self { version, sha256, patches, contents })
    }

    /// Whether we have patches for this version, and with them the guard.
    pub fn is_guarded(&self) -> bool {
        !release::patch_series(&self.version).is_empty()
    }

    /// The patched files. Nothing is on disk yet, so a patch that fails leaves nothing behind.
    pub fn patched_tree(&self, config: Config<'_>) -> Result<Tree> {
        let mut tree = match &self.contents {
            Contents::Pinned(_, location) => unpack(config, location, &self.sha256)?,
            Contents::Read(tree) => tree.clone(),
        };
        for patch in &self.patches {
            let before = patch.is_optional().then(|| tree.clone());
            if let Err(error) = patch.apply(&mut tree) {
                let Some(before) = before else { return Err(error) };
                config.context.note(format!("{}; building without it takes longer", error.problem()));
                tree = before;
            }
        }
        Ok(tree)
    }

    /// The file name that the archive has in a vendor folder.
    pub fn archive_name(&self) -> String {
        match &self.contents {
            Contents::Pinned(release, _) => release.file_name(),
            Contents::Read(_) => format!("nccl-{}-{}.tar.gz", self.version, &self.sha256[..12]),
        }
    }
}

fn unpack(config: Config<'_>, location: &Location, sha256: &str) -> Result<Tree> {
    let bytes = fetch::fetch(config, location, sha256, archive::SOURCE_LIMITS.bytes)?;
    Tree::from_archive(&bytes).map_err(|error| error.within(location))
}

/// Where the source archive is, and the checksum that it must have.
pub(crate) fn archive_to_use(config: Config<'_>) -> Result<(Location, String)> {
    let named = config.release()?;
    let release = named.map_or_else(|| Release::named(None), Ok)?;
    let location = match config.origin()? {
        Origin::Archive(location) => location,
        _ => Location::Url(release.url.clone()),
    };
    let sha256 = match (&location, config.sha256()?) {
        (Location::Url(url), None) => {
            let pinned = Release::all().iter().find(|release| release.url == *url);
            let needs_checksum = || {
                Error::new(
                    format!("{location} is not the address of a known release, so it needs a checksum"),
                    format!("set NCCL_SRC_SHA256 (or --sha256); {} has {}", release.version, release.sha256),
                )
            };
            pinned.ok_or_else(needs_checksum)?.sha256.clone()
        }
        (Location::Url(url), Some(given)) if *url == release.url && given != release.sha256 => {
            return Err(Error::new(
                format!("NCCL_SRC_SHA256 is {given}, but release {} has {}", release.version, release.sha256),
                "unset it, or name the archive that it belongs to with NCCL_SRC_ARCHIVE",
            ));
        }
        (Location::Url(_), Some(given)) => given,
        (Location::File(path), given) => {
            config.context.emit(Event::PathRead(path));
            let bytes = fetch::read_file(path, archive::SOURCE_LIMITS.bytes)?;
            let actual = files::sha256(&bytes);
            match given.or_else(|| named.map(|release| release.sha256.clone())) {
                Some(expected) => fetch::check(&bytes, &expected, &location)?,
                None if Release::with_sha256(&actual).is_some() => {}
                None => config.context.warn(format!(
                    "{location} is not a known release and has no checksum; pin it with NCCL_SRC_SHA256={actual}"
                )),
            }
            actual
        }
    };
    Ok((location, sha256))
}
