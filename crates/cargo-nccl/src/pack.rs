//! `pack`: a prefix as one file, with the same bytes every time.

use std::{fs, io, path::Path};

use flate2::{Compression, write::GzEncoder};
use indicatif::HumanBytes;
use nccl_build::{
    Error,
    internal::{self, FileRecord, IoResultExt, MANIFEST_PATH, Manifest, Result},
};
use serde_json::json;

use crate::{args::PackArgs, inspect, output::Output, wheel};

/// A fixed time that is not zero, which some tools take for a missing file.
const MODIFIED: u64 = 1_000_000_000;

fn bundle(prefix: &Path, manifest: &Manifest, top: &str) -> io::Result<Vec<u8>> {
    let mut tar = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
    let records = manifest.files.iter().map(|(name, record)| (name.as_str(), Some(record)));
    for (name, record) in [(MANIFEST_PATH, None)].into_iter().chain(records) {
        let mut header = tar::Header::new_gnu();
        header.set_mode(if FileRecord::is_executable(name) { 0o755 } else { 0o644 });
        header.set_mtime(MODIFIED);
        header.set_uid(0);
        header.set_gid(0);
        let path = format!("{top}/{name}");
        if let Some(FileRecord::Link { link }) = record {
            header.set_entry_type(tar::EntryType::Symlink);
            header.set_size(0);
            tar.append_link(&mut header, path, link)?;
        } else {
            let bytes = fs::read(prefix.join(name))?;
            header.set_size(bytes.len() as u64);
            tar.append_data(&mut header, path, &*bytes)?;
        }
    }
    tar.into_inner()?.finish()
}

pub fn run(args: &PackArgs, output: &Output) -> Result<()> {
    let prefix = args.prefix.path();
    let manifest = Manifest::read(prefix)?;
    inspect::require_intact(prefix, &manifest.problems(prefix))?;

    let top = format!("nccl-{}-{}-{:.12}", manifest.plan.version, manifest.plan.target, manifest.key);
    let name = if args.wheel { wheel::file_name(&manifest) } else { format!("{top}.tar.gz") };
    if name.contains('/') {
        return Err(Error::new(
            format!("the manifest gives the file name `{name}`"),
            "build the prefix again",
        ));
    }
    let names_a_file = args.output.extension().is_some_and(|end| end == "gz" || end == "tgz" || end == "whl");
    let path = if names_a_file { args.output.clone() } else { args.output.join(name) };
    output.status("Packing", manifest.summary());
    let bytes = if args.wheel { wheel::write(prefix, &manifest) } else { bundle(prefix, &manifest, &top) };
    let bytes = bytes.cannot("pack", prefix)?;
    internal::write_atomically(&path, &bytes, false)?;

    let sha256 = internal::sha256(&bytes);
    output.status("Finished", format!("{}, sha256 {sha256}", HumanBytes(bytes.len() as u64)));
    output.result(json!({ "format": 1, "path": path.to_string_lossy(), "sha256": sha256 }), path.display());
    Ok(())
}
