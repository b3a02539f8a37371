//! The archive that the settings ask for.

use std::path::Path;

use super::{fetch, git, tree::Tree};
use crate::error::{Error, ErrorKind, Result};
use crate::model::{Location, Release};
use crate::settings::{Context, Origin};
use crate::store::{SOURCE_LIMITS, archive};
use crate::{event::Event, hash};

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
    if let Some(release) = Release::all().iter().find(|release| path.ends_with(release.file_name())) {
        let cause = format!(
            "{shown} is not NCCL {} as released, whose sha256 is {}",
            release.version, release.sha256
        );
        return Err(Error::new(cause, "get it again with `cargo nccl vendor`").or(pin));
    }
    context.events.warn(format!("{shown} is not a known release and has no checksum; {pin}"));
    Ok(())
}

impl Archive {
    pub fn requested(context: &Context) -> Result<Self> {
        let settings = &context.settings.source;
        let release = settings.release.clone().unwrap_or_else(Release::default);
        let location = match &settings.origin {
            Origin::Archive(location) => location.clone(),
            Origin::Release => Location::Url(release.url.clone()),
            Origin::Git(revision) => {
                let commits = git::resolve(context, revision)?;
                let git::Commit { id, archive, .. } = commits.last().expect("there is the named one");
                let location = Location::File(format!("commit {id}").into());
                settings.sha256.iter().try_for_each(|given| fetch::check(archive, given, &location))?;
                let (sha256, bytes) = (hash::sha256(archive), Some(archive.clone()));
                return Ok(Self { location, sha256, bytes, commits });
            }
            Origin::Folder(_) => {
                return Err(Error::new("a source folder (NCCL_SRC_DIR) has no archive", "unset it"));
            }
        };
        let (sha256, bytes) = match (&location, settings.sha256.clone()) {
            (Location::Url(url), None) => {
                let pinned = Release::all().iter().find(|release| release.url == *url);
                let needs_checksum = || {
                    Error::new(
                        format!("{location} is not the address of a known release, so it needs a checksum"),
                        format!("set NCCL_SRC_SHA256; {} has {}", release.version, release.sha256),
                    )
                };
                (pinned.ok_or_else(needs_checksum)?.sha256.clone(), None)
            }
            (Location::Url(url), Some(given)) if *url == release.url && given != release.sha256 => {
                let Release { version, sha256, .. } = release;
                let cause = format!("NCCL_SRC_SHA256 is {given}, but release {version} has {sha256}");
                let fix = "unset it, or name the archive that it belongs to with NCCL_SRC_ARCHIVE";
                return Err(Error::new(cause, fix));
            }
            (Location::Url(_), Some(given)) => (given, None),
            (Location::File(path), given) => {
                context.events.emit(Event::PathRead(path));
                let bytes = fetch::read_file(path, SOURCE_LIMITS.bytes)?;
                let actual = hash::sha256(&bytes);
                match given.or_else(|| Some(settings.release.clone().filter(Release::is_pinned)?.sha256)) {
                    Some(expected) => fetch::check(&bytes, &expected, &location)?,
                    None if Release::with_sha256(&actual).is_some() => {}
                    None => check_unpinned(context, path, &actual)?,
                }
                (actual, Some(bytes))
            }
        };
        Ok(Self { location, sha256, bytes, commits: Vec::new() })
    }

    pub fn bytes(&self, context: &Context) -> Result<Vec<u8>> {
        self.bytes
            .clone()
            .map_or_else(|| fetch::fetch(context, &self.location, &self.sha256, SOURCE_LIMITS.bytes), Ok)
    }

    /// Its files, and the commit that it names.
    pub fn unpack(&self, context: &Context) -> Result<(Tree, Option<String>)> {
        let tree = self.bytes(context).and_then(|bytes| {
            let tree = Tree::from_archive(&bytes).map_err(|error| error.within(&self.location))?;
            Ok((tree, archive::commit(&bytes)))
        });
        tree.map_err(|error| error.of_kind(ErrorKind::Source))
    }
}
