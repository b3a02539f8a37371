//! The releases that can be asked for by name, and our patches for them.

use std::sync::LazyLock;

use serde::Deserialize;

use crate::{Error, error::Result};

#[derive(Debug, Deserialize)]
pub(crate) struct Release {
    /// With the package revision: `2.29.7-1`.
    pub version: String,
    pub url: String,
    pub sha256: String,
}

#[derive(Deserialize)]
struct Releases {
    default: String,
    release: Vec<Release>,
}

static RELEASES: LazyLock<Releases> = LazyLock::new(|| {
    toml::from_str(include_str!("../releases.toml")).expect("releases.toml is checked by a test")
});

macro_rules! series {
    ($release:literal: $($name:literal),+) => {
        &[$(($name, include_str!(concat!("../patches/", $release, "/", $name)))),+]
    };
}

/// Our patches for an NCCL version such as `2.29.7`, by name. None for an untested one.
pub(crate) fn patch_series(nccl_version: &str) -> &'static [(&'static str, &'static str)] {
    match nccl_version {
        "2.29.7" => series!("2.29.7-1":
            "0001-guard-missing-kernels.patch",
            "0002-reconnect-after-failed-group.patch",
            "0003-compile-with-cuda-12.0.patch",
            "0004-link-with-clang.patch",
            "0005-optional-keep-nvls-peer-loops-rolled.patch"),
        _ => &[],
    }
}

impl Release {
    pub fn all() -> &'static [Release] {
        &RELEASES.release
    }

    /// Takes `2.29.7`, `2.29.7-1` and `v2.29.7-1`. With no name, the default release.
    pub fn named(name: Option<&str>) -> Result<&'static Release> {
        let name = name.unwrap_or(&RELEASES.default);
        let bare = name.trim_start_matches('v');
        let matches = |release: &&Release| release.version == bare || release.nccl_version() == bare;
        Self::all().iter().find(matches).ok_or_else(|| {
            let known: Vec<_> = Self::all().iter().map(|release| release.version.as_str()).collect();
            Error::new(
                format!("NCCL release `{name}` is not one of {}", known.join(", ")),
                "name one of them, or bring its source with NCCL_SRC_ARCHIVE or NCCL_SRC_DIR",
            )
        })
    }

    pub fn with_sha256(sha256: &str) -> Option<&'static Release> {
        Self::all().iter().find(|release| release.sha256 == sha256)
    }

    pub fn nccl_version(&self) -> &str {
        self.version.split('-').next().unwrap_or_default()
    }

    pub fn file_name(&self) -> String {
        format!("nccl-{}.tar.gz", self.version)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::files;

    #[test]
    fn releases_are_found_by_their_usual_names() {
        for name in [None, Some("2.29.7"), Some("v2.29.7-1")] {
            assert_eq!(Release::named(name).unwrap().version, "2.29.7-1");
        }
        assert!(Release::named(Some("2.29")).unwrap_err().problem().contains("2.29.7-1"));
    }

    #[test]
    fn every_patch_on_disk_is_in_its_series() {
        let patches = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("patches");
        for release in Release::all() {
            let on_disk: Vec<_> = files::children(&patches.join(&release.version))
                .iter()
                .map(|path| files::name_of(path))
                .collect();
            let series: Vec<_> = patch_series(release.nccl_version()).iter().map(|p| p.0).collect();
            assert_eq!(on_disk, series);
        }
    }
}
