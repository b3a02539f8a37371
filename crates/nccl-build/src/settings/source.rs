//! The settings that say which source to build.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::reader::{Reader, Variables};
use super::{table, values};
use crate::error::Error;
use crate::model::{Location, Release, Revision, revision};

/// `cargo vendor` deletes all else in its folder that is no crate.
pub const KEPT_BY_CARGO_VENDOR: &str = ".nccl-src";
const DEFAULT_TIMEOUT_SECONDS: u32 = 20;

#[derive(Clone)]
pub(crate) enum Origin {
    Release,
    Archive(Location),
    Folder(PathBuf),
    Git(Revision),
}

pub(crate) struct SourceSettings {
    pub release: Option<Release>,
    pub origin: Origin,
    /// No repository was named, and the origin is the release's tag in upstream's.
    pub is_upstreams: bool,
    pub sha256: Option<String>,
    pub patches: Vec<PathBuf>,
    /// The vendor folder, and the part of it that `cargo vendor` leaves alone.
    pub vendor_dirs: Vec<PathBuf>,
    pub offline: bool,
    /// All of the user's, so that their credentials and proxies work.
    pub network_environment: Variables,
    #[cfg_attr(not(feature = "download"), expect(dead_code))]
    pub download_timeout: Duration,
}

fn read_revision(reader: &mut Reader<'_>, picks: &[String]) -> Option<Revision> {
    let mut url = reader.text(table::GIT)?;
    if revision::is_path(&url) && !url.starts_with('-') {
        url = reader.path(table::GIT).as_deref().map(Path::display)?.to_string();
    }
    let name = reader.text(table::REV).unwrap_or("HEAD".into());
    reader.checked("source", Revision::new(url, name, picks.to_vec()).map(Some))
}

fn read_origin(reader: &mut Reader<'_>, picks: &[String]) -> Origin {
    // A setter for any wins over the variables of all.
    let given = [table::ARCHIVE, table::SOURCE_DIR, table::GIT].map(|setting| reader.is_given(setting));
    let [archive, folder, git] = given.map(|is_given| is_given || !given.contains(&true));
    let mut named = [
        archive
            .then(|| reader.location("source", table::ARCHIVE))
            .flatten()
            .map(|at| ("archive (NCCL_SRC_ARCHIVE)", Origin::Archive(at))),
        folder
            .then(|| reader.path(table::SOURCE_DIR))
            .flatten()
            .map(|path| ("folder (NCCL_SRC_DIR)", Origin::Folder(path))),
        git.then(|| read_revision(reader, picks))
            .flatten()
            .map(|at| ("repository (NCCL_SRC_GIT)", Origin::Git(at))),
    ]
    .into_iter()
    .flatten();
    let first = named.next();
    if let Some(((one, _), (other, _))) = first.as_ref().zip(named.next()) {
        let cause = format!("both a source {one} and a source {other} are given");
        reader.checked::<()>("source", Err(Error::new(cause, "unset one of them")));
    } else if (git || reader.is_given(table::REV))
        && reader.os(table::REV).is_some()
        && !(git && reader.os(table::GIT).is_some())
    {
        let cause = "NCCL_SRC_REV is given with no repository";
        reader.checked::<()>(
            "source",
            Err(Error::new(cause, "set NCCL_SRC_GIT, or name a release with NCCL_SRC_VERSION")),
        );
    }
    first.map_or(Origin::Release, |(_, origin)| origin)
}

fn network_environment(reader: &Reader<'_>) -> Variables {
    // A hook that starts a build has these set for the user's own repository.
    const LOCAL: &str =
        "GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE GIT_OBJECT_DIRECTORY GIT_COMMON_DIR GIT_NAMESPACE";
    let mut variables = reader.variables.clone();
    variables.retain(|name, _| !LOCAL.split(' ').any(|local| name == local));
    // Cargo would hide the question.
    variables.extend(reader.in_build_script.then(|| ("GIT_TERMINAL_PROMPT".into(), "0".into())));
    variables
}

pub(super) fn read(
    reader: &mut Reader<'_>,
    patches: &[PathBuf],
    [carried, picks]: [&[String]; 2],
    vendor_dir: Option<PathBuf>,
) -> SourceSettings {
    let sha256 = reader.parsed("source", table::SHA256, values::sha256);
    let release = reader.parsed("source", table::VERSION, |name| Release::named(name, sha256.as_deref()));
    let listed = reader.text(table::PICKS).unwrap_or_default().replace(',', " ");
    let picks =
        if picks.is_empty() { listed.split_whitespace().map(Into::into).collect() } else { picks.to_vec() };
    let picks = [carried, &picks].concat();
    let (origin, named) = (read_origin(reader, &picks), release.clone().unwrap_or_else(Release::default));
    let is_upstreams = matches!(origin, Origin::Release) && (!picks.is_empty() || !named.is_pinned());
    let tag = is_upstreams.then(|| reader.checked("source", named.tag(picks.clone()).map(Some))).flatten();
    let origin = match tag.map_or(origin, Origin::Git) {
        Origin::Git(revision) => Origin::Git(Revision { carried: carried.len(), ..revision }),
        origin @ (Origin::Archive(_) | Origin::Folder(_)) if !picks.is_empty() => {
            let whose = if carried.is_empty() { "NCCL_SRC_PICKS" } else { "the library in NCCL_SRC_FOR" };
            let cause =
                format!("the picks of {whose} need a repository, and the source is a folder or an archive");
            reader.checked::<()>(
                "source",
                Err(Error::new(cause, "name the source with NCCL_SRC_GIT or NCCL_SRC_VERSION")),
            );
            origin
        }
        origin => origin,
    };
    let is_named = |path: &PathBuf| !path.as_os_str().is_empty();
    let patches = if patches.is_empty() {
        let paths = reader.os(table::PATCHES).into_iter().flat_map(std::env::split_paths);
        paths.filter(is_named).map(|path| reader.absolute_from_shell(&path)).collect()
    } else {
        patches.iter().filter(|path| is_named(path)).map(|path| reader.absolute(path)).collect()
    };
    let offline = reader.flag("source", table::OFFLINE);
    let timeout = reader.parsed("source", table::DOWNLOAD_TIMEOUT, values::positive);
    SourceSettings {
        release,
        origin,
        is_upstreams,
        network_environment: network_environment(reader),
        sha256,
        patches,
        vendor_dirs: vendor_dir
            .into_iter()
            .flat_map(|folder| [folder.join(KEPT_BY_CARGO_VENDOR), folder])
            .collect(),
        offline: offline || !reader.is_given(table::OFFLINE) && reader.flag("source", table::CARGO_OFFLINE),
        download_timeout: Duration::from_secs(timeout.unwrap_or(DEFAULT_TIMEOUT_SECONDS).into()),
    }
}
