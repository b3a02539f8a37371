//! Gets the bytes of an archive from the nearest place, and checks them.

use crate::model::{Location, Release};
use crate::{context::Context, files, hash, prelude::*, settings::Settings, store::Cache};

pub(crate) fn read_file(path: &Path, limit: u64) -> Result<Vec<u8>> {
    bail_if!(path.is_dir(), "{} is a folder, not an archive", path.display();
        fix: "name a source folder with NCCL_SRC_DIR");
    files::read_at_most(path, limit)
}

pub(crate) fn check(bytes: &[u8], expected: &str, location: &Location) -> Result<()> {
    let actual = hash::sha256(bytes);
    bail_if!(actual != expected && bytes.trim_ascii_start().starts_with(b"<"),
        "{location} is an HTML page, not an archive, and so has the wrong sha256";
        fix: "check the address, and whether a proxy or login page is in the way");
    bail_if!(actual != expected,
        "checksum mismatch: {location} has sha256 {actual}, but {expected} was expected";
        fix: "get the file again; if it is meant to differ, set NCCL_SRC_SHA256");
    Ok(())
}

/// Copies that may exist of what a URL serves: in the vendor folder, then in the cache.
fn copies(settings: &Settings, sha256: &str) -> Vec<PathBuf> {
    let (folders, own_end) = (&settings.source.vendor_dirs, format!("-{sha256:.12}.tar.gz"));
    let release = Release::all().iter().chain(&settings.source.release).find(|tag| tag.sha256 == sha256);
    let vendored = release.into_iter().flat_map(|tag| folders.iter().map(|dir| dir.join(tag.file_name())));
    let all = folders.iter().flat_map(|folder| files::children(folder));
    let own = all.filter(|path| path.to_text().ends_with(&own_end));
    vendored.chain(own).chain(Cache::of(settings).map(|cache| cache.archive(sha256))).collect()
}

/// Where `fetch` would find it with no download.
pub(crate) fn copy_of(settings: &Settings, sha256: &str) -> Option<PathBuf> {
    copies(settings, sha256).into_iter().find(|path| path.is_file())
}

pub(crate) fn fetch(context: &Context, location: &Location, sha256: &str, limit: u64) -> Result<Vec<u8>> {
    if let Location::File(path) = location {
        return read_file(path, limit).and_then(|bytes| check(&bytes, sha256, location).map(|()| bytes));
    }
    let mut looked = String::new();
    for path in copies(&context.settings, sha256) {
        let copy = Location::File(path.clone());
        match fetch(context, &copy, sha256, limit).inspect(|_| context.note(format!("archive: {copy}"))) {
            Ok(bytes) => return Ok(bytes),
            Err(error) if path.exists() => {
                context.warn(format!("ignoring a damaged copy: {}", error.problem()));
                looked += &format!("\n  {copy} (wrong sha256)");
            }
            Err(_) => looked += &format!("\n  {copy} (missing)"),
        }
    }
    let is_offline = context.settings.source.offline;
    #[cfg(feature = "download")]
    if let (Location::Url(url), false) = (location, is_offline) {
        let bytes = super::download::download(context, url, limit)?;
        check(&bytes, sha256, location)?;
        keep_in_cache(context, &bytes, sha256);
        return Ok(bytes);
    }
    let why = if is_offline { "the build is offline" } else { "the `download` feature is off" };
    bail!("{location} is needed, but {why}. Looked for a copy in:{looked}";
        fix: "run `cargo nccl vendor` where there is a network, and name the file with NCCL_SRC_ARCHIVE")
}

/// A cache that cannot be written only costs another download.
pub(crate) fn keep_in_cache(context: &Context, bytes: &[u8], sha256: &str) {
    let Some(cache) = Cache::of(&context.settings) else { return };
    let kept = cache.prepare().and_then(|()| files::write_if_changed(&cache.archive(sha256), bytes));
    kept.unwrap_or_else(|error| context.note(error.problem()));
}
