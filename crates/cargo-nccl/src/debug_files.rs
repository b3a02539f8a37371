//! Takes the debug info out of a prefix, and lays it out as distributions do.

use std::{env, fs, path::Path, process::Command};

use nccl_build::{
    Error,
    internal::{self, Contents, IoResultExt, Result, SOURCE_DIR},
};

use crate::elf;

/// Files by their paths below `/`.
pub type DebugFiles = Vec<(String, Vec<u8>)>;

fn objcopy(folder: &Path, flag: &str) -> Result<Vec<u8>> {
    let program = env::var_os("OBJCOPY").filter(|name| !name.is_empty()).unwrap_or("objcopy".into());
    let failed = |why: String| {
        let cause = format!("{} cannot split the debug info: {}", program.display(), why.trim());
        Error::new(cause, "install binutils, or set OBJCOPY to an objcopy for the library's CPU")
    };
    let (whole, part) = (folder.join("whole"), folder.join("part"));
    let ended = Command::new(&program)
        .arg(flag)
        .arg(whole)
        .arg(&part)
        .output()
        .map_err(|error| failed(error.to_string()))?;
    match ended.status.success() {
        true => fs::read(&part).cannot("read", &part),
        false => Err(failed(String::from_utf8_lossy(&ended.stderr).into_owned())),
    }
}

pub fn split(contents: Contents) -> Result<(Contents, DebugFiles)> {
    let folder = tempfile::tempdir().cannot("create a folder in", &env::temp_dir())?;
    let (mut stripped, mut debug_files) = (Vec::new(), DebugFiles::new());
    let manifest = &contents.manifest;
    for name in manifest.requires.keys() {
        let Some(bytes) = contents.file(name).filter(|bytes| elf::has_debug_info(bytes)) else {
            continue;
        };
        // Nothing could find the debug file of one without an id, so that one stays whole.
        let Some(id) = elf::build_id(bytes).filter(|id| id.len() > 2) else { continue };
        internal::write(&folder.path().join("whole"), bytes)?;
        let place = format!("usr/lib/debug/.build-id/{}/{}.debug", &id[..2], &id[2..]);
        debug_files.push((place, objcopy(folder.path(), "--only-keep-debug")?));
        stripped.push((name.clone(), objcopy(folder.path(), "--strip-debug")?));
    }
    if !stripped.iter().any(|(name, _)| *name == manifest.plan.library()) {
        return Err(Error::new(
            "the library has no debug info to split",
            "build it with --debug-info, and do not strip it",
        ));
    }
    let top = manifest.plan.debug_source_dir();
    debug_files.extend(manifest.files.keys().filter_map(|name| {
        Some((
            format!("{}/{}", top.trim_start_matches('/'), name.strip_prefix(SOURCE_DIR)?),
            contents.file(name)?.to_vec(),
        ))
    }));
    Ok((contents.with_stripped(stripped, |name| !name.starts_with(SOURCE_DIR)), debug_files))
}
