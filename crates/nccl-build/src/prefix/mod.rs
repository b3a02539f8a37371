//! The files of a prefix: laid out, recorded in a manifest, read back and checked.

pub(crate) mod install;
pub(crate) mod manifest;
pub(crate) mod prebuilt;

use std::{fs, path::Path};

use manifest::{FileRecord, MANIFEST_PATH, Manifest};

use crate::{
    assets::PREFIX_TEMPLATES,
    error::Result,
    files,
    plan::Recipe,
    source::{
        Tree,
        archive::{Entries, Entry},
    },
};

pub(crate) const BITCODE_PATH: &str = "lib/libnccl_device.bc";
/// Apart from `lib`, where it could be taken for the toolkit's own.
pub(crate) const RUNTIME_DIR: &str = "lib/nccl-src";

/// What the compilers made.
pub(crate) struct Outputs {
    pub headers: Vec<(String, Vec<u8>)>,
    pub shared: Vec<u8>,
    pub ras_client: Vec<u8>,
    /// libnccl_static.a, and the CUDA runtime that it was compiled against.
    pub static_libraries: Option<[Vec<u8>; 2]>,
    pub bitcode: Option<Vec<u8>>,
}

/// A whole prefix in memory. Its files always match its manifest.
pub(crate) struct Contents {
    pub manifest: Manifest,
    pub entries: Entries,
}

const RUNTIME_NOTICE: &str = "\
lib/nccl-src/libcudart_static.a, where present, is NVIDIA's CUDA runtime, which
libnccl.so also has linked in. Its terms are those of the CUDA Toolkit's licence:
https://docs.nvidia.com/cuda/eula/
";

pub(crate) fn entry_on_disk(path: &Path) -> Option<Entry> {
    match fs::read_link(path) {
        Ok(target) => Some(Entry::Link(target.to_string_lossy().into_owned())),
        Err(_) => fs::read(path).ok().map(Entry::File),
    }
}

impl Contents {
    pub fn assemble(recipe: &Recipe, reproducible: bool, source: &Tree, outputs: Outputs) -> Self {
        let version = &recipe.version;
        let major = version.split('.').next().unwrap_or_default();
        let mut files = vec![
            (format!("lib/libnccl.so.{version}"), outputs.shared),
            ("bin/ncclras".to_owned(), outputs.ras_client),
            ("share/doc/nccl/CUDA-RUNTIME.txt".to_owned(), RUNTIME_NOTICE.into()),
        ];
        let mut links = vec![
            (format!("lib/libnccl.so.{major}"), format!("libnccl.so.{version}")),
            ("lib/libnccl.so".to_owned(), format!("libnccl.so.{major}")),
        ];
        files.extend(outputs.headers.into_iter().map(|(name, bytes)| (format!("include/{name}"), bytes)));
        files.extend(outputs.bitcode.map(|bytes| (BITCODE_PATH.to_owned(), bytes)));
        if let Some([nccl, runtime]) = outputs.static_libraries {
            files.push(("lib/libnccl_static.a".to_owned(), nccl));
            files.push((format!("{RUNTIME_DIR}/libcudart_static.a"), runtime));
            // What `pkg-config --static` names as -lnccl.
            links.push(("lib/libnccl.a".to_owned(), "libnccl_static.a".to_owned()));
        }
        for name in ["LICENSE.txt", "ThirdPartyNotices.txt"] {
            files.extend(source.0.get(name).map(|text| (format!("share/doc/nccl/{name}"), text.clone())));
        }
        for (name, template) in PREFIX_TEMPLATES {
            let text = template.replace("@VERSION@", version).replace("@MAJOR@", major);
            files.push((name.trim_start_matches("prefix/").to_owned(), text.into_bytes()));
        }

        let files = files.into_iter().map(|(name, bytes)| (name, Entry::File(bytes)));
        let entries: Entries =
            files.chain(links.into_iter().map(|(name, to)| (name, Entry::Link(to)))).collect();
        Self { manifest: Manifest::new(recipe, reproducible, &entries), entries }
    }

    /// Takes the files that `manifest` lists from `entry_at`, and fails unless all match.
    pub fn checked(manifest: Manifest, mut entry_at: impl FnMut(&str) -> Option<Entry>) -> Result<Self> {
        let mut entries = Entries::new();
        for (name, record) in &manifest.files {
            let entry = entry_at(name);
            if let Some(problem) = record.mismatch(name, entry.as_ref()) {
                return Err(crate::Error::new(problem, "build or copy it again"));
            }
            entries.extend(entry.map(|entry| (name.clone(), entry)));
        }
        Ok(Self { manifest, entries })
    }

    pub fn read(prefix: &Path) -> Result<Self> {
        Self::checked(Manifest::read(prefix)?, |name| entry_on_disk(&prefix.join(name)))
    }

    /// Files that are already right keep their age. The manifest comes last, so it vouches for the rest.
    pub fn write(&self, prefix: &Path) -> Result<()> {
        for (name, entry) in &self.entries {
            let path = prefix.join(name);
            if entry_on_disk(&path).as_ref() == Some(entry) {
                continue;
            }
            match entry {
                Entry::File(bytes) => files::write_atomically(&path, bytes, FileRecord::is_executable(name))?,
                Entry::Link(target) => files::link(&path, Path::new(target))?,
            }
        }
        files::write_if_changed(&prefix.join(MANIFEST_PATH), self.manifest.to_json().as_bytes())
    }
}
