//! What `patches/` holds: our fixes, and what is known of each release that the tests build.

use serde::Deserialize;

use crate::{hash, prelude::*};

const RELEASE_FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/patches.rs"));

/// Words with spaces between.
#[derive(Default, Deserialize)]
#[serde(transparent)]
pub(crate) struct Words(String);

impl Words {
    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.split_whitespace()
    }

    pub fn has(&self, word: &str) -> bool {
        self.iter().any(|each| each == word)
    }
}

/// The folder of a tested release. Its release.toml explains the fields.
#[derive(Deserialize)]
pub(crate) struct TestedRelease {
    #[serde(skip)]
    files: BTreeMap<&'static str, &'static str>,
    pub tree_sha256: String,
    pub link_order: Words,
    pub port_macros: Words,
    pub sources: BTreeMap<String, SourceFlags>,
    pub headers: BTreeMap<String, String>,
    pub options: BTreeMap<String, OptionFlags>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct SourceFlags {
    pub includes: Words,
    pub lacks: Words,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct OptionFlags {
    pub cxx: String,
    pub link: String,
    pub header: Option<String>,
}

/// Its units.toml explains the fields.
#[derive(Deserialize)]
pub(crate) struct Units {
    pub headers_sha256: String,
    pub unread: String,
    pub read_all_the_same: String,
    pub macros: Words,
    pub header: String,
    pub with_header: Vec<Words>,
    pub without_header: Vec<Words>,
}

/// Its windows.toml explains the fields.
#[derive(Deserialize)]
pub(crate) struct WindowsPort {
    pub absent_headers: Words,
    pub left_out: Words,
    pub mixed: Words,
    pub shared_headers: Words,
    pub replaced: BTreeMap<String, Words>,
    pub narrow: BTreeMap<String, String>,
}

impl TestedRelease {
    /// For an NCCL version such as `2.29.7`.
    pub fn of(nccl_version: &str) -> Option<Self> {
        let own = RELEASE_FILES.iter().filter(|(path, _)| path.up_to('-') == nccl_version);
        let files = BTreeMap::from_iter(own.map(|(path, text)| (str::after_last(path, '/'), *text)));
        let tested = basic_toml::from_str(files.get("release.toml")?).expect("a test reads it");
        Some(Self { files, ..tested })
    }

    /// This release, or else the default one, for what releases have in common.
    pub fn nearest(nccl_version: &str) -> Self {
        let default = || Self::of(super::release::Release::default().nccl_version());
        Self::of(nccl_version).or_else(default).expect("the default is tested")
    }

    pub fn units(&self) -> Units {
        basic_toml::from_str(self.files["units.toml"]).expect("units.toml is checked by a test")
    }

    pub fn windows(&self) -> WindowsPort {
        basic_toml::from_str(self.files["windows.toml"]).expect("windows.toml is checked by a test")
    }

    /// The release's build files and compiled sources, each with the start of its sha256.
    pub fn known_files(&self) -> BTreeMap<&'static str, &'static str> {
        let rows = self.files["files.txt"].lines().filter(|line| !line.starts_with('#'));
        rows.filter_map(|row| row.split_once(' ')).map(|(digest, name)| (name, digest)).collect()
    }

    pub fn digest(bytes: &[u8]) -> String {
        hash::sha256(bytes)[..12].to_owned()
    }
}

/// The names and texts of the files of our fixes, in the order to apply them in.
pub(crate) fn fix_files() -> impl Iterator<Item = (&'static str, &'static str)> {
    let named = RELEASE_FILES.iter().map(|(path, text)| (str::after_last(path, '/'), *text));
    named.filter(|(name, _)| name.ends_with(".rules"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::release::Release;

    #[test]
    fn each_folder_under_patches_is_that_of_a_pinned_release() {
        for (path, _) in RELEASE_FILES {
            let release = Release::named(path.split('/').next().unwrap()).unwrap();
            let tested = TestedRelease::of(release.nccl_version()).unwrap();
            assert!(!tested.units().with_header.is_empty());
            assert!(tested.windows().mixed.iter().all(|name| tested.known_files().contains_key(name)));
        }
    }
}
