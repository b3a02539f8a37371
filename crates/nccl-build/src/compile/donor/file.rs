//! Finds the donor's library and manifest in whatever the user has named, and checks it against any list of files.

use std::path::Path;

use crate::error::{Error, ErrorKind, IoResultExt, Result};
use crate::event::{Event, Events};
use crate::files;
use crate::model::{MANIFEST_PATH, Manifest};
use crate::store::{BUNDLE_LIMITS, Contents, LIBRARY, Package, package};

pub(super) const WHAT_TO_NAME: &str =
    "name a libnccl.so, a prefix, a bundle, a wheel, or a Python environment that has NCCL for Linux";

pub(super) fn damaged(why: &str) -> Error {
    Error::new(format!("it is damaged: {why}"), "download, install or copy it again")
        .of_kind(ErrorKind::Damaged)
}

fn of_package(package: Package) -> Result<(Vec<u8>, Option<Manifest>)> {
    if !package.record().contains(LIBRARY) {
        return Err(Error::new("it holds no NCCL for Linux", WHAT_TO_NAME));
    }
    let library = package.read(LIBRARY).ok_or_else(|| damaged("its library cannot be read"))?;
    Ok((library, package.read(MANIFEST_PATH).map(|text| Manifest::parse(&text)).transpose()?))
}

/// A library of ours has a manifest.
pub(super) fn read(path: &Path, events: &Events) -> Result<(Vec<u8>, Option<Manifest>)> {
    let of_contents = |contents: Contents| (contents.library().to_vec(), Some(contents.manifest));
    let file = package::library_in(path).unwrap_or(path.into());
    events.emit(Event::PathRead(&file));
    let file = file.canonicalize().cannot("read", &file)?;
    if !file.is_file() {
        let cause =
            if file.is_dir() { "it holds no NCCL for Linux" } else { "it is a pipe or a device, not a file" };
        return Err(Error::new(cause, WHAT_TO_NAME));
    } else if file.extension().is_some_and(|end| end == "whl") {
        return of_package(Package::in_wheel(&file)?);
    }
    let bytes = files::read_at_most(&file, BUNDLE_LIMITS.bytes)?;
    if bytes.starts_with(b"\x1f\x8b") {
        return Contents::from_bundle(&bytes).map(of_contents);
    } else if package::differs_from_its_record(&file, &bytes) {
        return Err(damaged("it is not the file that its installer lists"));
    }
    let prefix = file.ancestors().nth(2).unwrap_or(&file);
    let lists_it = |manifest: Manifest| prefix.join(manifest.library()) == file;
    match Package::installed_at(prefix) {
        Some(package) => of_package(package),
        None if Manifest::read(prefix).is_ok_and(lists_it) => {
            Contents::read_as_found(prefix).map(of_contents)
        }
        None => Ok((bytes, None)),
    }
}
