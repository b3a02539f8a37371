//! A Python wheel with the name and layout of NVIDIA's, so that it can take its place.

use std::{
    fs,
    io::{self, Cursor, Write},
    path::Path,
};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use nccl_build::internal::{FileRecord, MANIFEST_PATH, Manifest};
use zip::{DateTime, ZipWriter, write::SimpleFileOptions};

fn project(manifest: &Manifest) -> String {
    format!("nvidia_nccl_cu{}", manifest.plan.cuda_version.split('.').next().unwrap_or_default())
}

/// The local part tells it from NVIDIA's, and still satisfies a requirement of `==2.29.7`.
fn version(manifest: &Manifest) -> String {
    format!("{}+src{:.12}", manifest.plan.version, manifest.key)
}

/// Not manylinux: it needs the glibc and libstdc++ of the machine that built it, or newer.
fn tag(manifest: &Manifest) -> String {
    format!("py3-none-linux_{}", manifest.plan.target.split('-').next().unwrap_or_default())
}

pub fn file_name(manifest: &Manifest) -> String {
    format!("{}-{}-{}.whl", project(manifest), version(manifest), tag(manifest))
}

pub fn write(prefix: &Path, manifest: &Manifest) -> io::Result<Vec<u8>> {
    let info = format!("{}-{}.dist-info", project(manifest), version(manifest));
    let mut files = Vec::new();
    // Wheels hold no links, so the library goes in once, under the name that programs load.
    for name in manifest.files.keys().map(String::as_str).chain([MANIFEST_PATH]) {
        let place = match name.strip_prefix("share/doc/nccl/") {
            Some(licence) => format!("{info}/licenses/{licence}"),
            None if name.starts_with("include/") => format!("nvidia/nccl/{name}"),
            None if ["lib/libnccl.so.2", "lib/libnccl_device.bc", MANIFEST_PATH].contains(&name) => {
                format!("nvidia/nccl/{name}")
            }
            None => continue,
        };
        files.push((place, fs::read(prefix.join(name))?, FileRecord::is_executable(name)));
    }
    let metadata = format!(
        "Metadata-Version: 2.1\nName: {}\nVersion: {}\nSummary: {}, built by nccl-src\n",
        project(manifest).replace('_', "-"),
        version(manifest),
        manifest.summary().replace(['\n', '\r'], " ")
    );
    let wheel = format!(
        "Wheel-Version: 1.0\nGenerator: cargo-nccl\nRoot-Is-Purelib: false\nTag: {}\n",
        tag(manifest)
    );
    files.push((format!("{info}/METADATA"), metadata.into_bytes(), false));
    files.push((format!("{info}/WHEEL"), wheel.into_bytes(), false));
    files.sort_by_key(|(name, ..)| name.starts_with(&info));

    let mut record = String::new();
    for (name, bytes, _) in &files {
        let digest = URL_SAFE_NO_PAD.encode(ring::digest::digest(&ring::digest::SHA256, bytes));
        record += &format!("{name},sha256={digest},{}\n", bytes.len());
    }
    record += &format!("{info}/RECORD,,\n");
    files.push((format!("{info}/RECORD"), record.into_bytes(), false));

    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes, executable) in files {
        let options = SimpleFileOptions::default().last_modified_time(DateTime::default());
        zip.start_file(name, options.unix_permissions(if executable { 0o755 } else { 0o644 }))?;
        zip.write_all(&bytes)?;
    }
    Ok(zip.finish()?.into_inner())
}
