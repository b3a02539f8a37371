//! A Python wheel with the name and layout of NVIDIA's, so that it can take its place.

use std::{
    fs,
    io::{self, Cursor, Read, Write},
    path::Path,
};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use nccl_build::{
    Error,
    internal::{Contents, FileRecord, IoResultExt, MANIFEST_PATH, Manifest, Result, SOURCE_DIR, sha256},
};
use zip::{DateTime, ZipArchive, ZipWriter, write::SimpleFileOptions};

const PACKAGE: &str = "nvidia/nccl";
/// Wheels hold no links, so the library goes in once, under the name that programs load.
const LIBRARY: &str = "lib/libnccl.so.2";

pub fn cuda_major(manifest: &Manifest) -> &str {
    manifest.plan.cuda_version.split('.').next().unwrap_or_default()
}

fn project(manifest: &Manifest) -> String {
    format!("nvidia_nccl_cu{}", cuda_major(manifest))
}

/// The local part tells it from NVIDIA's, and still satisfies a requirement of `==2.29.7`.
fn version(manifest: &Manifest) -> String {
    let suffix = manifest.plan.version_suffix.to_lowercase();
    let words = suffix.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    format!(
        "{}+{}src{:.12}",
        manifest.plan.version,
        words.map(|word| format!("{word}.")).collect::<String>(),
        manifest.key
    )
}

/// Any other library needs the glibc and libstdc++ of the machine that built it, or a library of its own.
fn tag(manifest: &Manifest) -> String {
    let platform =
        if manifest.plan.portable && manifest.links.is_empty() { "manylinux_2_28" } else { "linux" };
    format!("py3-none-{platform}_{}", manifest.plan.target.split('-').next().unwrap_or_default())
}

/// Wheels of every version of ours have these.
fn is_essential(name: &str) -> bool {
    name.starts_with("include/") || [LIBRARY, "lib/libnccl_device.bc", MANIFEST_PATH].contains(&name)
}

/// The files for linking, the library's other names, and the source for debuggers.
pub fn left_out(contents: &Contents) -> Vec<String> {
    let unused = [
        "lib/libnccl.so",
        "lib/libnccl.a",
        "lib/libnccl_static.a",
        "lib/nccl-src/",
        "lib/cmake/",
        "lib/pkgconfig/",
        SOURCE_DIR,
    ];
    let is_left_out = |name: &&String| {
        *name != LIBRARY && unused.iter().any(|start| name.starts_with(start))
            || contents.file(name).is_none()
    };
    contents.manifest.files.keys().filter(is_left_out).cloned().collect()
}

/// The manifest in a wheel of ours, what differs from it, and how many files were checked.
pub fn verify(path: &Path) -> Result<(Manifest, Vec<String>, usize)> {
    const LARGEST_FILE: u64 = 4 << 30;
    let not_ours = || {
        Error::new(
            format!("{} is not a wheel made by nccl-src", path.display()),
            "make one with `cargo nccl pack --wheel`",
        )
    };
    let mut zip = ZipArchive::new(fs::File::open(path).cannot("read", path)?).map_err(|_| not_ours())?;
    let (record, mut listed) =
        (zip.file_names().find(|name| name.ends_with(".dist-info/RECORD")).map(str::to_owned), String::new());
    _ = zip.by_name(&record.unwrap_or_default()).map(|file| file.take(1 << 24).read_to_string(&mut listed));
    let mut read = |name: &str| {
        let mut bytes = Vec::new();
        zip.by_name(&format!("{PACKAGE}/{name}"))
            .ok()?
            .take(LARGEST_FILE)
            .read_to_end(&mut bytes)
            .ok()
            .map(|_| bytes)
    };
    let manifest = Manifest::parse(&read(MANIFEST_PATH).ok_or_else(not_ours)?)?;
    let is_packed = |name: &&String| is_essential(name) || listed.contains(&format!("{PACKAGE}/{name},"));
    let names: Vec<_> = manifest.files.keys().filter(is_packed).collect();
    let differs = |name: &&&String| {
        let record = manifest.behind_links(name);
        let found =
            read(name).map(|bytes| FileRecord::File { sha256: sha256(&bytes), size: bytes.len() as u64 });
        found.is_none() || found.as_ref() != record
    };
    let problems = names
        .iter()
        .filter(differs)
        .map(|name| format!("{name} is missing, or differs from the manifest"))
        .collect();
    let checked = names.len();
    Ok((manifest, problems, checked))
}

pub fn file_name(manifest: &Manifest) -> String {
    format!("{}-{}-{}.whl", project(manifest), version(manifest), tag(manifest))
}

pub fn write(contents: &Contents) -> io::Result<Vec<u8>> {
    let (manifest, left_out) = (&contents.manifest, left_out(contents));
    let info = format!("{}-{}.dist-info", project(manifest), version(manifest));
    let mut files = Vec::new();
    for name in manifest
        .files
        .keys()
        .filter(|name| !left_out.contains(name))
        .map(String::as_str)
        .chain([MANIFEST_PATH])
    {
        let place = match name.strip_prefix("share/doc/nccl/") {
            Some(licence) => format!("{info}/licenses/{licence}"),
            None => format!("{PACKAGE}/{name}"),
        };
        files.extend(
            contents.file(name).map(|bytes| (place, bytes.to_vec(), FileRecord::is_executable(name))),
        );
    }
    // An installer makes a folder only for a file.
    files.extend(manifest.folders.iter().map(|name| (format!("{PACKAGE}/{name}/.keep"), Vec::new(), false)));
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
