//! The archive that the settings ask for.

use super::{fetch, git, tree::Tree};
use crate::model::{Location, Release};
use crate::settings::{Origin, SourceSettings};
use crate::store::{SOURCE_LIMITS, archive};
use crate::{context::Context, hash, prelude::*};

/// A source archive, with the checksum that it must have.
pub(crate) struct Archive {
    pub location: Location,
    pub sha256: String,
    /// Set if it had to be read already. A stream cannot be read again.
    pub bytes: Option<Vec<u8>>,
    /// From a repository: the named commit, and then the one with the picks.
    pub commits: Vec<git::Commit>,
}

/// For an archive that is no release's, and has no checksum.
fn check_unpinned(context: &Context, path: &Path, sha256: &str) -> Result<()> {
    let (shown, pin) = (path.display(), format!("if it is your own, pin it with NCCL_SRC_SHA256={sha256}"));
    let namesake = Release::all().iter().find(|release| path.ends_with(release.file_name()));
    if let Some(Release { version, sha256, .. }) = namesake {
        bail!("{shown} is not NCCL {version} as released, whose sha256 is {sha256}";
            fix: "get it again with `cargo nccl vendor`; or {pin}");
    }
    context.warn(format!("{shown} is not a known release and has no checksum; {pin}"));
    Ok(())
}

impl Archive {
    pub fn requested(context: &Context) -> Result<Self> {
        let SourceSettings { release: named, origin, sha256: given, .. } = &context.settings.source;
        let Release { version, url: own_url, sha256: own, .. } = named.clone().unwrap_or_default();
        let (location, commits) = match origin {
            Origin::Archive(location) => (location.clone(), Vec::new()),
            Origin::Git(revision) => {
                (Location::File(revision.to_string().into()), git::resolve(context, revision)?)
            }
            Origin::Release | Origin::Folder(_) => (Location::Url(own_url.clone()), Vec::new()),
        };
        let (bytes, expected) = match (&location, commits.last()) {
            (_, Some(commit)) => (commit.archive.clone(), given.clone()),
            (Location::File(path), None) => {
                context.watch(path);
                let pinned = named.as_ref().filter(|tag| tag.is_pinned()).map(|tag| tag.sha256.clone());
                (fetch::read_file(path, SOURCE_LIMITS.bytes)?, given.clone().or(pinned))
            }
            (Location::Url(url), None) => {
                let Some(sha256) = given.as_ref().or(Release::at(url).map(|tag| &tag.sha256)).cloned() else {
                    bail!("{location} is not the address of a known release, so it needs a checksum";
                        fix: "set NCCL_SRC_SHA256; {version} has {own}");
                };
                bail_if!(*url == own_url && sha256 != own,
                    "NCCL_SRC_SHA256 is {sha256}, but release {version} has {own}";
                    fix: "unset it, or name the archive that it belongs to with NCCL_SRC_ARCHIVE");
                return Ok(Self { location, sha256, bytes: None, commits });
            }
        };
        let sha256 = hash::sha256(&bytes);
        match (expected, origin) {
            (Some(expected), _) => fetch::check(&bytes, &expected, &location)?,
            (None, Origin::Archive(Location::File(path))) if Release::with_sha256(&sha256).is_none() => {
                check_unpinned(context, path, &sha256)?
            }
            (None, _) => {}
        }
        Ok(Self { location, sha256, bytes: Some(bytes), commits })
    }

    pub fn bytes(&self, context: &Context) -> Result<Vec<u8>> {
        let fetched = || fetch::fetch(context, &self.location, &self.sha256, SOURCE_LIMITS.bytes);
        self.bytes.clone().map_or_else(fetched, Ok)
    }

    /// Its files, and the commit that it names.
    pub fn unpack(&self, context: &Context) -> Result<(Tree, Option<String>)> {
        let of_source = |error: Error| error.of_kind(ErrorKind::Source);
        let bytes = self.bytes(context).map_err(of_source)?;
        let tree = Tree::from_archive(&bytes).map_err(|error| of_source(error.within(&self.location)))?;
        Ok((tree, archive::commit(&bytes)))
    }
}
