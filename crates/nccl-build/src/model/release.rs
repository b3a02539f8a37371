//! The releases that can be asked for by name, and what `patches/` holds for the tested ones.

use std::{collections::BTreeMap, sync::LazyLock};

use serde::Deserialize;

use super::version;
use crate::{
    error::{Error, Result},
    files,
};

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Release {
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
    toml::from_str(include_str!("../../releases.toml")).expect("releases.toml is checked by a test")
});

impl Release {
    /// Oldest first.
    pub fn all() -> &'static [Release] {
        &RELEASES.release
    }

    pub fn default() -> Self {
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
                    "download {url}, and give that file with NCCL_SRC_ARCHIVE (or --archive) in place of the release; \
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

    pub fn nccl_version(&self) -> &str {
        self.version.split('-').next().unwrap_or_default()
    }

    pub fn file_name(&self) -> String {
        format!("nccl-{}.tar.gz", self.version)
    }
}

const RELEASE_FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/patches.rs"));

/// The folder of a tested release under `patches/`. Its release.toml explains the fields.
#[derive(Deserialize)]
pub(crate) struct TestedRelease {
    #[serde(skip)]
    files: BTreeMap<&'static str, &'static str>,
    pub globbed: Vec<String>,
    pub headers: BTreeMap<String, String>,
    pub options: BTreeMap<String, OptionFlags>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct OptionFlags {
    pub cxx: String,
    pub link: String,
}

fn without_comments(text: &str) -> impl Iterator<Item = &str> {
    text.lines().filter(|line| !line.starts_with('#'))
}

impl TestedRelease {
    /// For an NCCL version such as `2.29.7`.
    pub fn of(nccl_version: &str) -> Option<Self> {
        let in_folder = |&(path, text): &(&'static str, &'static str)| {
            let (folder, name) = path.split_once('/')?;
            (folder.split('-').next() == Some(nccl_version)).then_some((name, text))
        };
        let files: BTreeMap<_, _> = RELEASE_FILES.iter().filter_map(in_folder).collect();
        let tested = toml::from_str(files.get("release.toml")?).expect("release.toml is checked by a test");
        Some(Self { files, ..tested })
    }

    /// The release's build files and compiled sources, each with the start of its sha256.
    pub fn known_files(&self) -> BTreeMap<&'static str, &'static str> {
        let rows = without_comments(self.files["files.txt"]).filter_map(|row| row.split_once(' '));
        rows.map(|(digest, name)| (name, digest)).collect()
    }

    pub fn digest(bytes: &[u8]) -> String {
        files::sha256(bytes)[..12].to_owned()
    }
}

/// The names and texts of our fixes, in the order to apply them in.
pub(crate) fn patches() -> impl Iterator<Item = (&'static str, &'static str)> {
    let named = RELEASE_FILES.iter().filter_map(|(path, text)| Some((path.split_once('/')?.1, *text)));
    named.filter(|(name, _)| name.ends_with(".patch"))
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

    #[test]
    fn each_folder_under_patches_is_that_of_a_pinned_release() {
        for (path, _) in RELEASE_FILES {
            let release = Release::named(path.split('/').next().unwrap(), None).unwrap();
            assert!(TestedRelease::of(release.nccl_version()).is_some());
        }
    }
}
