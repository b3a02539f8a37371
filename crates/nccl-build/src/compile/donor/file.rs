//! Finds the donor's library and manifest in whatever the user has named, and checks it against any list of files.

use crate::model::{MANIFEST_PATH, Manifest};
use crate::store::{BUNDLE_LIMITS, Contents, LIBRARY, Package, package};
use crate::{context::Context, files, prelude::*};

pub(super) const WHAT_TO_NAME: &str =
    "name a libnccl.so, a prefix, a bundle, a wheel, or a Python environment that has NCCL for Linux";

pub(super) fn damaged(why: &str) -> Error {
    error!(Damaged: "it is damaged: {why}"; fix: "download, install or copy it again")
}

fn of_package(package: Package) -> Result<(Vec<u8>, Option<Manifest>)> {
    bail_if!(!package.record().contains(LIBRARY), "it holds no NCCL for Linux"; fix: "{WHAT_TO_NAME}");
    let library = package.read(LIBRARY).ok_or_else(|| damaged("its library cannot be read"))?;
    Ok((library, package.read(MANIFEST_PATH).map(|text| Manifest::parse(&text)).transpose()?))
}

/// A library of ours has a manifest.
pub(super) fn read(path: &Path, context: &Context) -> Result<(Vec<u8>, Option<Manifest>)> {
    let of_contents = |contents: Contents| (contents.library().to_vec(), Some(contents.manifest));
    let file = package::library_in(path).unwrap_or(path.into());
    context.watch(&file);
    let file = file.canonicalize().cannot("read", &file)?;
    bail_if!(file.is_dir(), "it holds no NCCL for Linux"; fix: "{WHAT_TO_NAME}");
    bail_if!(!file.is_file(), "it is a pipe or a device, not a file"; fix: "{WHAT_TO_NAME}");
    if file.extension().is_some_and(|end| end == "whl") {
        return of_package(Package::in_wheel(&file)?);
    }
    let bytes = files::read_at_most(&file, BUNDLE_LIMITS.bytes)?;
    if bytes.starts_with(b"\x1f\x8b") {
        return Contents::from_bundle(&bytes).map(of_contents);
    } else if package::differs_from_its_record(&file, &bytes) {
        return Err(damaged("it is not the file that its installer lists"));
    }
    let prefix = file.ancestors().nth(2).unwrap_or(&file);
    let is_listed = Manifest::read(prefix).is_ok_and(|manifest| prefix.join(manifest.plan.library()) == file);
    match Package::installed_at(prefix) {
        Some(package) => of_package(package),
        None if is_listed => Contents::read_as_found(prefix).map(of_contents),
        None => Ok((bytes, None)),
    }
}
