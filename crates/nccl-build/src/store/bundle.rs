//! A bundle: a prefix in a gzipped tar, under one top folder.

use std::io;

use flate2::{Compression, write::GzEncoder};

use super::{
    archive::{self, BUNDLE_LIMITS},
    contents::Contents,
};
use crate::{
    error::{Error, Result},
    model::manifest::{Entry, FileRecord, MANIFEST_PATH, Manifest},
};

/// A fixed time that is not zero, which some tools take for a missing file.
const MODIFIED: u64 = 1_000_000_000;

fn header(mode: u32) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.set_mode(mode);
    header.set_mtime(MODIFIED);
    header.set_uid(0);
    header.set_gid(0);
    header.set_size(0);
    header
}

/// A gzipped tar of plain files, with the same bytes every time.
pub fn archive_of(files: &[(String, Vec<u8>)]) -> io::Result<Vec<u8>> {
    let mut tar = tar::Builder::new(Vec::new());
    for (name, bytes) in files {
        let mut header = header(0o644);
        header.set_size(bytes.len() as u64);
        tar.append_data(&mut header, name, &**bytes)?;
    }
    archive::gzip(&tar.into_inner()?)
}

impl Contents {
    /// The bundle's top folder, and the start of its file name.
    pub fn bundle_name(&self) -> String {
        let Manifest { plan, key, .. } = &self.manifest;
        format!("nccl-{}-{}-{key:.12}", plan.full_version(), plan.target)
    }

    /// The same bytes every time.
    pub fn to_bundle(&self) -> io::Result<Vec<u8>> {
        let mut tar = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
        let manifest = Entry::File(self.manifest_text.clone());
        let entries = self.entries.iter().map(|(name, entry)| (name.as_str(), entry));
        for (name, entry) in [(MANIFEST_PATH, &manifest)].into_iter().chain(entries) {
            let mut header = header(if FileRecord::is_executable(name) { 0o755 } else { 0o644 });
            let path = format!("{}/{name}", self.bundle_name());
            match entry {
                Entry::Link(target) => {
                    header.set_entry_type(tar::EntryType::Symlink);
                    tar.append_link(&mut header, path, target)?;
                }
                Entry::File(bytes) => {
                    header.set_size(bytes.len() as u64);
                    tar.append_data(&mut header, path, &**bytes)?;
                }
            }
        }
        for name in &self.manifest.folders {
            let mut header = header(0o755);
            header.set_entry_type(tar::EntryType::Directory);
            tar.append_data(&mut header, format!("{}/{name}/", self.bundle_name()), io::empty())?;
        }
        tar.into_inner()?.finish()
    }

    /// Fails unless every file matches the bundle's manifest.
    pub fn from_bundle(bytes: &[u8]) -> Result<Self> {
        let mut entries = archive::unpack(bytes, MANIFEST_PATH, BUNDLE_LIMITS)?;
        let Some(Entry::File(manifest)) = entries.remove(MANIFEST_PATH) else {
            let cause = format!("it is not a bundle: it has no {MANIFEST_PATH}");
            return Err(Error::new(cause, "make one with `cargo nccl pack`"));
        };
        Self::checked(manifest, |name| entries.remove(name))
    }
}
