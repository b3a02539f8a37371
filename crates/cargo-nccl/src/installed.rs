//! Finds the NCCL that pip or conda has installed, and reads what a lone library says of itself.

use std::path::{Path, PathBuf};

use nccl_build::internal::{self, FAULTS, Fault, Identity, OWNER};

/// The library in a package's folder, in a `site-packages`, or in an environment, which its interpreter stands for.
pub fn library_in(path: &Path) -> Option<PathBuf> {
    let is_interpreter = path.is_file() && internal::name_of(path).starts_with("python");
    let root = if is_interpreter { path.parent()?.parent()? } else { path };
    let pythons =
        ["lib", "lib64", "local/lib"].into_iter().flat_map(|name| internal::children(&root.join(name)));
    let sites = pythons.flat_map(|python| ["site-packages", "dist-packages"].map(|name| python.join(name)));
    let packages = [root.to_owned()].into_iter().chain(sites).map(|site| site.join("nvidia/nccl"));
    packages
        .chain([root.to_owned()])
        .map(|package| package.join("lib/libnccl.so.2"))
        .find(|file| file.is_file())
}

/// From the note in a library of ours.
pub fn identity(library: &[u8]) -> Option<Identity> {
    memchr::memmem::find_iter(library, OWNER).find_map(|start| {
        serde_json::from_slice(library[start + OWNER.len()..].split(|&byte| byte == 0).next()?).ok()
    })
}

/// What any NCCL logs, such as `2.29.7-site1+cuda13.0`.
pub fn logged_version(library: &[u8]) -> Option<&str> {
    const START: &str = "NCCL version ";
    memchr::memmem::find_iter(library, START).find_map(|start| {
        let text = str::from_utf8(library[start + START.len()..].split(|&byte| byte == 0).next()?).ok()?;
        text.contains("+cuda").then_some(text)
    })
}

/// A library's release, and those of its faults that no fix of ours has mended in it. `None` unless it is NCCL.
pub fn known_faults(bytes: &[u8]) -> Option<(String, Vec<&'static Fault>)> {
    let identity = identity(bytes).unwrap_or_default();
    let logged = logged_version(bytes)?;
    let release = logged.split(|c: char| !c.is_ascii_digit() && c != '.').next()?;
    let fixes = || identity.patches.iter().map(|patch| &patch.name).chain(&identity.unneeded_fixes);
    let is_left = |fault: &&Fault| fault.is_in(release) && !fixes().any(|name| fault.is_mended_by(name));
    Some((release.to_owned(), FAULTS.iter().filter(is_left).collect()))
}
