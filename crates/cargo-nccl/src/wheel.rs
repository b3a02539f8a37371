//! A Python wheel with the name and layout of NVIDIA's, so that it can take its place.

use std::io::{self, Cursor, Write};

use nccl_build::internal::{
    Contents, DLL, FileRecord, LIBRARY, MANIFEST_PATH, Manifest, PACKAGE, Package, SOURCE_DIR, record_line,
    resolve_link, sha256,
};
use zip::{DateTime, ZipWriter, write::SimpleFileOptions};

use crate::elf::needed_libraries;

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

/// The first glibc 2.N whose systems all have each GLIBCXX 3.4.N and CXXABI 1.3.N, by the manylinux policies.
const MANYLINUX: [(u32, u32, u32); 7] =
    [(17, 19, 7), (24, 22, 10), (27, 24, 11), (31, 28, 12), (34, 29, 13), (35, 30, 13), (39, 33, 15)];
/// What each such system has, and what comes with NCCL and CUDA.
const EXPECTED_LIBRARIES: &str = "c m dl rt pthread stdc++ gcc_s nccl cuda cudart";

/// `None` if the wheel needs what no such tag promises.
fn least_glibc(contents: &Contents) -> Option<u32> {
    let (manifest, left_out) = (&contents.manifest, left_out(contents));
    let is_expected = |file: &String| {
        let name = file.split(".so").next().unwrap_or_default();
        name.starts_with("ld-linux")
            || EXPECTED_LIBRARIES.split(' ').any(|known| name == format!("lib{known}"))
            || manifest.files.contains_key(&format!("lib/{file}"))
    };
    let packed = manifest.files.keys().filter(|name| !left_out.contains(name));
    let mut needed = packed.flat_map(|name| needed_libraries(contents.file(name).unwrap_or_default()));
    let newest = |library: &str, place: usize| {
        let versions = manifest.requires.values().filter_map(|versions| versions.get(library));
        versions.filter_map(|version| version.split('.').nth(place)?.parse().ok()).max().unwrap_or(0)
    };
    let fits = |(_, library, abi): &&(u32, u32, u32)| {
        newest("GLIBCXX", 2) <= *library && newest("CXXABI", 2) <= *abi
    };
    let (by_cxx, ..) = MANYLINUX.iter().find(fits).filter(|_| needed.all(|file| is_expected(&file)))?;
    Some(newest("GLIBC", 1).max(*by_cxx).max(if manifest.plan.portable { 28 } else { 0 }))
}

fn tag(contents: &Contents) -> String {
    if contents.manifest.plan.windows.is_some() {
        return "py3-none-win_amd64".into();
    }
    let platform = least_glibc(contents).map_or("linux".into(), |minor| format!("manylinux_2_{minor}"));
    format!("py3-none-{platform}_{}", contents.manifest.plan.target.split('-').next().unwrap_or_default())
}

/// Wheels of every version of ours have these.
fn is_essential(name: &str) -> bool {
    name.starts_with("include/") || [LIBRARY, DLL, "lib/libnccl_device.bc", MANIFEST_PATH].contains(&name)
}

/// Every prefix has these, and a program that is already linked needs none of them.
pub fn is_only_for_linking(name: &str) -> bool {
    let starts = ["lib/libnccl.so", "lib/libnccl.a", "lib/cmake/", "lib/pkgconfig/"];
    name != LIBRARY && starts.iter().any(|start| name.starts_with(start))
}

/// The files for linking, the library's other names, and the source for debuggers.
pub fn left_out(contents: &Contents) -> Vec<String> {
    let is_left_out = |name: &&String| {
        is_only_for_linking(name)
            || ["lib/libnccl_static.a", "lib/nccl-src/libcudart", SOURCE_DIR]
                .iter()
                .any(|start| name.starts_with(start))
            || contents.file(name).is_none()
    };
    contents.manifest.files.keys().filter(is_left_out).cloned().collect()
}

/// The record of the file that `name` is, or that it leads to.
fn behind_links<'a>(manifest: &'a Manifest, name: &str) -> Option<&'a FileRecord> {
    let target = |name: &String| match manifest.files.get(name)? {
        FileRecord::Link { link } => resolve_link(name, link),
        FileRecord::File { .. } => None,
    };
    manifest
        .files
        .get(&std::iter::successors(Some(name.to_owned()), target).take(manifest.files.len() + 1).last()?)
}

/// What in a package of ours differs from its manifest, and how many files were checked.
pub fn verify(package: &Package, manifest: &Manifest) -> (Vec<String>, usize) {
    let listed = package.record();
    let is_packed = |name: &&String| is_essential(name) || listed.contains(&format!("{PACKAGE}/{name},"));
    let names: Vec<_> = manifest.files.keys().filter(is_packed).collect();
    let differs = |name: &&&String| {
        let record = behind_links(manifest, name);
        let found = package
            .read(name)
            .map(|bytes| FileRecord::File { sha256: sha256(&bytes), size: bytes.len() as u64 });
        found.is_none() || found.as_ref() != record
    };
    let problems = names
        .iter()
        .filter(differs)
        .map(|name| format!("{name} is missing, or differs from the manifest"))
        .collect();
    (problems, names.len())
}

pub fn file_name(contents: &Contents) -> String {
    let manifest = &contents.manifest;
    format!("{}-{}-{}.whl", project(manifest), version(manifest), tag(contents))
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
        manifest.plan.summary().replace(['\n', '\r'], " ")
    );
    let wheel = format!(
        "Wheel-Version: 1.0\nGenerator: cargo-nccl\nRoot-Is-Purelib: false\nTag: {}\n",
        tag(contents)
    );
    files.push((format!("{info}/METADATA"), metadata.into_bytes(), false));
    files.push((format!("{info}/WHEEL"), wheel.into_bytes(), false));
    files.sort_by_key(|(name, ..)| name.starts_with(&info));

    let mut record: String = files.iter().map(|(name, bytes, _)| record_line(name, bytes) + "\n").collect();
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
