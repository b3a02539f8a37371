//! The settings that say which source to build.

use super::reader::{Reader, Variables};
use super::{given::Given, table, values};
use crate::model::{Location, Release, Revision, revision};
use crate::prelude::*;

/// `cargo vendor` deletes all else in its folder that is no crate.
pub const KEPT_BY_CARGO_VENDOR: &str = ".nccl-src";

#[derive(Clone, Default)]
pub(crate) enum Origin {
    #[default]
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
    pub timeout_seconds: u32,
}

fn read_origin(reader: &mut Reader<'_>, picks: &[String]) -> Result<Origin> {
    let all = [(table::ARCHIVE, "archive"), (table::SOURCE_DIR, "folder"), (table::GIT, "repository")];
    // A setter for any wins over the variables of all.
    let has_setter = all.iter().any(|(setting, _)| reader.is_given(setting));
    let mut counts = |setting| reader.is_given(setting) || !has_setter && reader.os(setting).is_some();
    let (has_rev, named) = (counts(table::REV), Vec::from_iter(all.iter().filter(|kind| counts(kind.0))));
    if let [(one, first), (other, second), ..] = named[..] {
        bail!("both a source {first} ({}) and a source {second} ({}) are given", one.variable, other.variable;
            fix: "unset one of them");
    }
    let kind = named.first().map_or("release", |(_, what)| what);
    bail_if!(has_rev && kind != "repository", "NCCL_SRC_REV is given with no repository";
        fix: "set NCCL_SRC_GIT, or name a release with NCCL_SRC_VERSION");
    let is_carried = !reader.given.carried.picks.is_empty();
    let whose = if is_carried { "the library in NCCL_SRC_FOR" } else { "NCCL_SRC_PICKS" };
    bail_if!(kind.is_among("archive folder") && !picks.is_empty(),
        "the picks of {whose} need a repository, and the source is a folder or an archive";
        fix: "name the source with NCCL_SRC_GIT or NCCL_SRC_VERSION");
    Ok(match kind {
        "archive" => reader.location("source", table::ARCHIVE).map(Origin::Archive).unwrap_or_default(),
        "folder" => Origin::Folder(reader.path(table::SOURCE_DIR).unwrap_or_default()),
        "repository" => {
            let url = reader.text(table::GIT).unwrap_or_default();
            let path = (revision::is_path(&url) && !url.starts_with('-')).then(|| reader.path(table::GIT));
            let name = reader.text(table::REV).unwrap_or("HEAD".into());
            Origin::Git(Revision::new(path.flatten().map_or(url, |path| path.to_text()), name, picks.into())?)
        }
        _ => Origin::Release,
    })
}

fn network_environment(reader: &Reader<'_>) -> Variables {
    // A hook that starts a build has these set for the user's own repository.
    let local = "GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE GIT_OBJECT_DIRECTORY GIT_COMMON_DIR GIT_NAMESPACE";
    let mut variables = reader.variables.clone();
    variables.retain(|name, _| !name.to_text().is_among(local));
    // Cargo would hide the question.
    variables.extend(reader.in_build_script.then(|| ("GIT_TERMINAL_PROMPT".into(), "0".into())));
    variables
}

pub(super) fn read(reader: &mut Reader<'_>) -> SourceSettings {
    let Given { patches, picks, carried, vendor_dir, .. } = reader.given;
    let sha256 = reader.parsed("source", table::SHA256, values::sha256);
    let release = reader.parsed("source", table::VERSION, Release::named);
    let release = release.map(|release| release.or_pinned_by(&sha256));
    let listed = reader.text(table::PICKS).unwrap_or_default().replace(',', " ").words();
    let picks = [&carried.picks[..], if picks.is_empty() { &listed } else { picks }].concat();
    let (origin, named) = (read_origin(reader, &picks), release.clone().unwrap_or_default());
    let is_upstreams = matches!(origin, Ok(Origin::Release)) && (!picks.is_empty() || !named.is_pinned());
    let origin = if is_upstreams { named.tag(picks).map(Origin::Git) } else { origin };
    let origin = match reader.checked("source", origin) {
        Origin::Git(revision) => Origin::Git(Revision { carried: carried.picks.len(), ..revision }),
        other => other,
    };
    let is_named = |path: &PathBuf| !path.as_os_str().is_empty();
    let patches = if patches.is_empty() {
        let paths = reader.os(table::PATCHES).into_iter().flat_map(std::env::split_paths);
        paths.filter(is_named).map(|path| reader.absolute_from_shell(&path)).collect()
    } else {
        patches.iter().filter(|path| is_named(path)).map(|path| reader.absolute(path)).collect()
    };
    let vendor_dirs = vendor_dir.iter().flat_map(|top| [top.join(KEPT_BY_CARGO_VENDOR), top.clone()]);
    SourceSettings {
        release,
        origin,
        is_upstreams,
        network_environment: network_environment(reader),
        sha256,
        patches,
        vendor_dirs: vendor_dirs.collect(),
        offline: reader.flag("source", table::OFFLINE)
            || !reader.is_given(table::OFFLINE) && reader.flag("source", table::CARGO_OFFLINE),
        timeout_seconds: reader.parsed("source", table::DOWNLOAD_TIMEOUT, values::positive).unwrap_or(20),
    }
}
