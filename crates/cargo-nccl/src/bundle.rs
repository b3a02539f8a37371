//! Writes a bundle: a prefix in a gzipped tar, under one top folder.

use std::io;

use flate2::{Compression, write::GzEncoder};

use nccl_build::internal::{Contents, FileRecord, MANIFEST_PATH, Manifest};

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

type Tar = tar::Builder<GzEncoder<Vec<u8>>>;

fn start() -> Tar {
    tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()))
}

fn add_file(tar: &mut Tar, path: &str, bytes: &[u8], mode: u32) -> io::Result<()> {
    let mut header = header(mode);
    header.set_size(bytes.len() as u64);
    tar.append_data(&mut header, path, bytes)
}

/// A gzipped tar of plain files, with the same bytes every time.
pub fn archive_of(files: &[(String, Vec<u8>)]) -> io::Result<Vec<u8>> {
    let mut tar = start();
    files.iter().try_for_each(|(name, bytes)| add_file(&mut tar, name, bytes, 0o644))?;
    tar.into_inner()?.finish()
}

/// The bundle's top folder, and the start of its file name.
pub fn name(Manifest { plan, key, .. }: &Manifest) -> String {
    format!("nccl-{}-{}-{key:.12}", plan.full_version(), plan.target)
}

/// The same bytes every time.
pub fn write(contents: &Contents) -> io::Result<Vec<u8>> {
    let (mut tar, top) = (start(), name(&contents.manifest));
    let files = contents.manifest.files.iter().map(|(name, record)| (name.as_str(), Some(record)));
    for (name, record) in [(MANIFEST_PATH, None)].into_iter().chain(files) {
        let (path, mode) =
            (format!("{top}/{name}"), if FileRecord::is_executable(name) { 0o755 } else { 0o644 });
        if let Some(FileRecord::Link { link }) = record {
            let mut header = header(mode);
            header.set_entry_type(tar::EntryType::Symlink);
            tar.append_link(&mut header, path, link)?;
        } else {
            add_file(&mut tar, &path, contents.file(name).unwrap_or_default(), mode)?;
        }
    }
    for name in &contents.manifest.folders {
        let mut header = header(0o755);
        header.set_entry_type(tar::EntryType::Directory);
        tar.append_data(&mut header, format!("{top}/{name}/"), io::empty())?;
    }
    tar.into_inner()?.finish()
}
