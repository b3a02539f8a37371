//! `share/nccl-src/manifest.json`: how a prefix was built, and what it holds.

use serde::{Deserialize, Serialize};

use super::{recipe::Recipe, report::Report};
use crate::{hash, prelude::*};

/// Where the manifest lies in a prefix.
pub const MANIFEST_PATH: &str = "share/nccl-src/manifest.json";
const FORMAT: u32 = 1;

/// A file of an archive or prefix, in memory.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Entry {
    File(Vec<u8>),
    /// A symbolic link, with its target as written.
    Link(String),
}

impl Entry {
    pub fn bytes(&self) -> Option<&[u8]> {
        if let Self::File(bytes) = self { Some(bytes) } else { None }
    }

    /// Whether it is a link that leaves its folder, if it has this path there.
    pub fn leads_outside(&self, path: &str) -> bool {
        matches!(self, Self::Link(target) if resolve_link(path, target).is_none())
    }
}

pub(crate) type Entries = BTreeMap<String, Entry>;

/// Where a link at `path` leads, unless that is outside the folder.
pub fn resolve_link(path: &str, target: &str) -> Option<String> {
    let mut parts: Vec<_> = path.split('/').collect();
    parts.pop();
    for part in target.split('/') {
        match part {
            ".." => _ = parts.pop()?,
            "" | "." => {}
            _ => parts.push(part),
        }
    }
    (!target.starts_with('/')).then(|| parts.join("/"))
}

/// The oldest version of each system library that a file loads with, such as `GLIBC` and `2.34`.
pub type Requirements = BTreeMap<String, String>;

/// docs/formats.md describes each field.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub format: u32,
    pub key: String,
    pub plan: Recipe,
    #[serde(flatten)]
    pub report: Report,
    /// Whether the same plan gives the same bytes.
    pub reproducible: bool,
    /// The libraries that options and flags added to the link, such as `ibverbs`.
    #[serde(default)]
    pub links: Vec<String>,
    /// What each shared library and program needs of the system, by its path in the prefix.
    #[serde(default)]
    pub requires: BTreeMap<String, Requirements>,
    /// The folders that the build made and left empty.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub folders: Vec<String>,
    /// The files that each extra added.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub extra_files: BTreeMap<String, Vec<String>>,
    /// For each library and program, a hash of the parts that `strip` leaves.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub loaded_sha256: BTreeMap<String, String>,
    /// Those that were stripped before they were packed.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub stripped: BTreeSet<String>,
    /// Every file but the manifest, by its path in the prefix.
    pub files: BTreeMap<String, FileRecord>,
}

/// One file of a prefix.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum FileRecord {
    File { sha256: String, size: u64 },
    Link { link: String },
}

impl FileRecord {
    pub(crate) fn of(entry: &Entry) -> Self {
        match entry {
            Entry::File(bytes) => Self::File { sha256: hash::sha256(bytes), size: bytes.len() as u64 },
            Entry::Link(target) => Self::Link { link: target.clone() },
        }
    }

    pub(crate) fn mismatch(&self, name: &str, found: Option<&Entry>) -> Option<String> {
        match found {
            None => Some(format!("{name} is missing")),
            Some(entry) => (Self::of(entry) != *self).then(|| format!("{name} differs from the manifest")),
        }
    }

    /// Whether the file with this name in a prefix has the executable bit.
    pub fn is_executable(name: &str) -> bool {
        name.starts_with("bin/") || name.starts_with("lib/") && name.contains(".so")
    }
}

impl Manifest {
    pub(crate) fn new(key: String, plan: Recipe, report: Report) -> Self {
        Self { format: FORMAT, key, plan, report, ..Self::default() }
    }

    /// Refuses one that is damaged or too new.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let fix = "remove its prefix, and build or copy it again";
        let damaged = |why: String| error!(Damaged: "the manifest is damaged: {why}"; fix: "{fix}");
        let unreadable = |error: serde_json::Error| damaged(error.to_string());
        let json: serde_json::Value = serde_json::from_slice(bytes).map_err(unreadable)?;
        bail_if!(json["format"].as_u64() > Some(FORMAT.into()),
            TooNew: "the manifest has format {}, and this version reads up to {FORMAT}", json["format"];
            fix: "update nccl-src and cargo-nccl");
        let manifest: Self = serde_json::from_value(json).map_err(unreadable)?;
        let Self { plan, files, folders, .. } = &manifest;
        // These names are written to and removed, so none may lead outside, by itself or by a link.
        let is_in_file =
            |name: &str| name.match_indices('/').any(|(end, _)| files.contains_key(&name[..end]));
        let leaves = |name: &&String| match files.get(*name) {
            Some(FileRecord::Link { link }) if resolve_link(name, link).is_none() => true,
            _ => !stays_inside(name) || is_in_file(name),
        };
        match (files.keys().chain(folders).find(leaves), plan.library()) {
            (Some(name), _) => Err(damaged(format!("`{name}` leaves the prefix"))),
            (None, library) if plan.no_library || files.contains_key(&library) => Ok(manifest),
            (None, library) => Err(damaged(format!("it does not list {library}"))),
        }
    }

    /// As it is stored.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("a manifest is plain data") + "\n"
    }
}

/// Whether a relative path from an archive, patch or manifest stays inside its folder.
pub(crate) fn stays_inside(path: &str) -> bool {
    // On Windows, a backslash parts names too, and a colon names a drive.
    !path.contains(if cfg!(windows) { &['\0', '\\', ':'][..] } else { &['\0'] })
        && path.split('/').all(|part| !matches!(part, "" | "." | ".."))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> Manifest {
        let recipe = Recipe { version: "2.29.7".into(), kernels: "llm".into(), ..Recipe::default() };
        let entries = Entries::from([
            ("lib/libnccl.so.2.29.7".into(), Entry::File(b"code".into())),
            ("lib/libnccl.so".into(), Entry::Link("libnccl.so.2.29.7".into())),
        ]);
        let files = entries.iter().map(|(name, entry)| (name.clone(), FileRecord::of(entry))).collect();
        Manifest { files, ..Manifest::new(recipe.key(), recipe, Report::default()) }
    }

    #[test]
    fn printing_then_parsing_gives_the_same_and_damage_never_panics() {
        let mut rng = fastrand::Rng::with_seed(3);
        for _ in 0..300 {
            let mut manifest = sample();
            manifest.plan.flags.user_cxx.push((0..8).map(|_| rng.char(..)).collect());
            let mut bytes = manifest.to_json().into_bytes();
            assert_eq!(Manifest::parse(&bytes), Ok(manifest));
            let place = rng.usize(..bytes.len());
            bytes[place] = rng.u8(..);
            let _ = Manifest::parse(&bytes);
        }
    }

    #[test]
    fn names_that_leave_the_prefix_and_newer_formats_are_refused() {
        let file = FileRecord::File { sha256: String::new(), size: 0 };
        for (name, record) in [
            ("../x", file.clone()),
            ("/x", file.clone()),
            ("lib/libnccl.so/x", file),
            ("lib/x", FileRecord::Link { link: "../..".into() }),
        ] {
            let mut manifest = sample();
            manifest.files.insert(name.into(), record);
            let error = Manifest::parse(manifest.to_json().as_bytes()).unwrap_err();
            assert!(error.problem().contains("leaves the prefix"), "{name}: {error}");
        }
        assert!(Manifest::parse(br#"{"format": 2}"#).unwrap_err().fix().contains("update"));
    }
}
