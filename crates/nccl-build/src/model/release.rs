//! The releases that can be asked for by name.

use std::sync::LazyLock;

use serde::Deserialize;

use super::{revision::Revision, version};
use crate::prelude::*;

#[derive(Clone, Debug, Deserialize)]
pub struct Release {
    /// With the package revision: `2.29.7-1`.
    pub version: String,
    pub url: String,
    pub sha256: String,
    /// The functions that it is the first to export, with spaces between.
    #[serde(default)]
    pub adds: String,
}

#[derive(Deserialize)]
struct Releases {
    default: String,
    release: Vec<Release>,
}

static RELEASES: LazyLock<Releases> = LazyLock::new(|| {
    basic_toml::from_str(include_str!("../../releases.toml")).expect("releases.toml is checked by a test")
});

impl Default for Release {
    fn default() -> Self {
        Self::named(&RELEASES.default).expect("the default is pinned")
    }
}

impl Release {
    /// Oldest first.
    pub fn all() -> &'static [Release] {
        &RELEASES.release
    }

    /// Takes `2.29.7`, `2.29.7-1` and `v2.29.7-1`. One that is not pinned has no checksum.
    pub fn named(name: &str) -> Result<Self> {
        let bare = name.trim_start_matches('v');
        let is_named = |release: &&Self| release.version == bare || release.nccl_version() == bare;
        if let Some(release) = Self::all().iter().find(is_named) {
            return Ok(release.clone());
        }
        let (number, revision) = bare.split_once('-').unwrap_or((bare, "1"));
        let parts = version::parse(number);
        bail_if!(parts.len() != 3 || join(&parts, ".") != number || revision.parse::<u8>().is_err(),
            "`{name}` is not the number of an NCCL release";
            fix: "name one such as {}", join(Self::all().iter().map(|release| &release.version), ", "));
        let (version, default) = (format!("{number}-{revision}"), Self::default());
        let url = default.url.replace(&default.version, &version);
        Ok(Self { version, url, sha256: String::new(), adds: String::new() })
    }

    pub(crate) fn or_pinned_by(self, sha256: &Option<String>) -> Self {
        Self { sha256: sha256.clone().filter(|_| !self.is_pinned()).unwrap_or(self.sha256), ..self }
    }

    pub(crate) fn is_pinned(&self) -> bool {
        !self.sha256.is_empty()
    }

    /// Its tag in upstream's repository, with these picks on top.
    pub(crate) fn tag(&self, picks: Vec<String>) -> Result<Revision> {
        Revision::new(Self::repository(), format!("v{}", self.version), picks)
    }

    pub fn with_sha256(sha256: &str) -> Option<&'static Release> {
        Self::all().iter().find(|release| release.sha256 == sha256)
    }

    pub(crate) fn at(url: &str) -> Option<&'static Release> {
        Self::all().iter().find(|release| release.url == url)
    }

    /// The URL of the git repository that the releases come from.
    pub(crate) fn repository() -> String {
        Self::default().url.split("/archive/").next().unwrap_or_default().to_owned()
    }

    pub fn nccl_version(&self) -> &str {
        self.version.up_to('-')
    }

    pub fn file_name(&self) -> String {
        format!("nccl-{}.tar.gz", self.version)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn releases_are_found_by_their_usual_names() {
        for name in ["2.29.7", "v2.29.7-1"] {
            assert_eq!(Release::named(name).unwrap().sha256, Release::default().sha256);
        }
        assert!(Release::named("2.29").unwrap_err().fix().contains("2.29.7-1"));
        assert_eq!(Release::named("2.31.2").unwrap().tag(Vec::new()).unwrap().name, "v2.31.2-1");
        assert!(Release::named("2.31.2").unwrap().url.ends_with("/archive/v2.31.2-1.tar.gz"));
        assert!(Release::all().is_sorted_by_key(|release| version::parse(&release.version)));
    }
}
