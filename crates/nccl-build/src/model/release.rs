//! The releases that can be asked for by name.

use std::sync::LazyLock;

use serde::Deserialize;

use super::version;
use crate::error::{Error, Result};

#[derive(Clone, Debug, Deserialize)]
#[allow(missing_docs)]
pub struct Release {
    /// With the package revision: `2.29.7-1`.
    pub version: String,
    pub url: String,
    pub sha256: String,
    /// Function names, separated by spaces.
    #[serde(default)]
    adds: String,
}

#[derive(Deserialize)]
struct Releases {
    default: String,
    release: Vec<Release>,
}

static RELEASES: LazyLock<Releases> = LazyLock::new(|| {
    basic_toml::from_str(include_str!("../../releases.toml")).expect("releases.toml is checked by a test")
});

#[allow(missing_docs)]
impl Release {
    /// Oldest first.
    pub fn all() -> &'static [Release] {
        &RELEASES.release
    }

    pub(crate) fn default() -> Self {
        Self::named(&RELEASES.default, None).expect("the default is pinned")
    }

    /// Takes `2.29.7`, `2.29.7-1` and `v2.29.7-1`. A release that is not pinned needs its checksum.
    pub fn named(name: &str, sha256: Option<&str>) -> Result<Self> {
        let bare = name.trim_start_matches('v');
        let matches = |release: &&Release| release.version == bare || release.nccl_version() == bare;
        if let Some(release) = Self::all().iter().find(matches) {
            return Ok(release.clone());
        }
        let (number, revision) = bare.split_once('-').unwrap_or((bare, "1"));
        let parts = version::parse(number);
        let is_version =
            parts.len() == 3 && version::dotted(&parts) == number && revision.parse::<u8>().is_ok();
        let (version, default) = (format!("{number}-{revision}"), Self::default());
        let url = default.url.replace(&default.version, &version);
        let Some(sha256) = sha256.filter(|_| is_version) else {
            let known: Vec<_> = Self::all().iter().map(|release| release.version.as_str()).collect();
            let fix = match is_version {
                true => format!(
                    "download {url}, and give that file with NCCL_SRC_ARCHIVE in place of the release; \
                     or set NCCL_SRC_SHA256 to what `sha256sum` prints for it"
                ),
                false => "name one of them, or bring the source with NCCL_SRC_ARCHIVE or NCCL_SRC_DIR".into(),
            };
            return Err(Error::new(format!("NCCL release `{name}` is not one of {}", known.join(", ")), fix));
        };
        Ok(Self { version, url, sha256: sha256.to_owned(), adds: String::new() })
    }

    pub fn with_sha256(sha256: &str) -> Option<&'static Release> {
        Self::all().iter().find(|release| release.sha256 == sha256)
    }

    /// The first pinned release that exports a function, unless all do or none does.
    pub fn first_with(function: &str) -> Option<&'static Release> {
        Self::all().iter().find(|release| release.adds.split_whitespace().any(|name| name == function))
    }

    /// The URL of the git repository that the releases come from.
    pub(crate) fn repository() -> String {
        Self::default().url.split("/archive/").next().unwrap_or_default().to_owned()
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

    #[test]
    fn releases_are_found_by_their_usual_names() {
        for name in ["2.29.7", "v2.29.7-1"] {
            assert_eq!(Release::named(name, None).unwrap().sha256, Release::default().sha256);
        }
        assert!(Release::named("2.29", Some("0")).unwrap_err().problem().contains("2.29.7-1"));
        assert!(Release::named("2.31.2", None).unwrap_err().fix().contains("/v2.31.2-1.tar.gz, and give"));
        assert!(Release::named("2.31.2", Some("0")).unwrap().url.ends_with("/archive/v2.31.2-1.tar.gz"));
        assert!(Release::all().is_sorted_by_key(|release| version::parse(&release.version)));
    }
}
