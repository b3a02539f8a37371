//! Whether this machine's C and C++ libraries are new enough for a library.

use std::fs;

use super::elf;
use crate::model::{Requirements, version};
use crate::prelude::*;

/// The C library that this process runs on.
fn libc() -> Option<PathBuf> {
    let maps = fs::read_to_string("/proc/self/maps").ok()?;
    let line = maps.lines().find(|line| line.contains_any(&["/libc.so", "/libc-2."]))?;
    Some(line[line.find('/')?..].into())
}

/// One line for each need that this machine does not meet. What cannot be found out counts as met.
pub(crate) fn unmet(loader_path: &[PathBuf], needs: &Requirements) -> Vec<String> {
    let Some(libc) = libc() else { return Vec::new() };
    let folders = loader_path.iter().map(PathBuf::as_path).chain(libc.parent());
    let libstdcxx = folders.map(|folder| folder.join("libstdc++.so.6")).find(|path| path.is_file());
    // The C library comes last, since the C++ library names versions of it too.
    let given =
        libstdcxx.iter().chain([&libc]).filter_map(|path| elf::system_versions(&fs::read(path).ok()?));
    let given: Requirements = given.flatten().collect();
    let line = |(name, needed): (&String, &String)| {
        let has = given.get(name).filter(|has| version::parse(has) < version::parse(needed))?;
        Some(format!("{name} {needed} (this machine has {has})"))
    };
    needs.iter().filter_map(line).collect()
}
