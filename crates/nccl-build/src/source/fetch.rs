//! Gets the bytes of an archive from the nearest place, and checks them.

use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::model::{Location, Release};
use crate::settings::{Context, Settings};
use crate::{files, hash, store::Cache};

pub(crate) fn read_file(path: &Path, limit: u64) -> Result<Vec<u8>> {
    if path.is_dir() {
        let cause = format!("{} is a folder, not an archive", path.display());
        return Err(Error::new(cause, "name a source folder with NCCL_SRC_DIR"));
    }
    files::read_at_most(path, limit)
}

pub(crate) fn check(bytes: &[u8], expected: &str, location: &Location) -> Result<()> {
    let actual = hash::sha256(bytes);
    if actual == expected {
        return Ok(());
    }
    Err(if bytes.trim_ascii_start().starts_with(b"<") {
        let cause = format!("{location} is an HTML page, not an archive, and so has the wrong sha256");
        Error::new(cause, "check the address, and whether a proxy or login page is in the way")
    } else {
        let cause = format!("checksum mismatch: {location} has sha256 {actual}, but {expected} was expected");
        Error::new(cause, "get the file again; if it is meant to differ, set NCCL_SRC_SHA256")
    })
}

/// Copies that may exist of what a URL serves: in the vendor folder, then in the cache.
fn copies(settings: &Settings, sha256: &str) -> Vec<PathBuf> {
    let release = Release::with_sha256(sha256).or(settings.source.release.as_ref());
    let name = release.filter(|release| release.sha256 == sha256).map(Release::file_name);
    let vendored =
        name.iter().flat_map(|name| settings.source.vendor_dirs.iter().map(move |dir| dir.join(name)));
    let own_end = format!("-{sha256:.12}.tar.gz");
    let own = settings
        .source
        .vendor_dirs
        .iter()
        .flat_map(|dir| files::children(dir))
        .filter(|path| files::name_of(path).ends_with(&own_end));
    vendored.chain(own).chain(settings.cache_dir.iter().map(|dir| Cache::at(dir).archive(sha256))).collect()
}

/// Where `fetch` would find it with no download.
pub(crate) fn copy_of(settings: &Settings, sha256: &str) -> Option<PathBuf> {
    copies(settings, sha256).into_iter().find(|path| path.is_file())
}

pub(crate) fn fetch(context: &Context, location: &Location, sha256: &str, limit: u64) -> Result<Vec<u8>> {
    let url = match location {
        Location::Url(url) => url,
        Location::File(path) => {
            let bytes = read_file(path, limit)?;
            return check(&bytes, sha256, location).map(|()| bytes);
        }
    };
    let copies = copies(&context.settings, sha256);
    let mut looked = String::new();
    for path in &copies {
        let copy = Location::File(path.clone());
        match fetch(context, &copy, sha256, limit) {
            Ok(bytes) => {
                context.events.note(format!("archive: {copy}"));
                return Ok(bytes);
            }
            Err(error) if path.exists() => {
                context.events.warn(format!("ignoring a damaged copy: {}", error.problem()));
                looked += &format!("\n  {copy} (wrong sha256)");
            }
            Err(_) => looked += &format!("\n  {copy} (missing)"),
        }
    }

    let unavailable = |why: &str| {
        Error::new(
            format!("{location} is needed, but {why}. Looked for a copy in:{looked}"),
            "run `cargo nccl vendor` where there is a network, and name the file with NCCL_SRC_ARCHIVE",
        )
    };
    if context.settings.source.offline {
        return Err(unavailable("the build is offline"));
    }
    #[cfg(not(feature = "download"))]
    {
        let _ = url;
        Err(unavailable("the `download` feature is off"))
    }
    #[cfg(feature = "download")]
    {
        let bytes = super::download::download(context, url, limit)?;
        check(&bytes, sha256, location)?;
        keep_in_cache(context, &bytes, sha256);
        Ok(bytes)
    }
}

/// A cache that cannot be written only costs another download.
pub(crate) fn keep_in_cache(context: &Context, bytes: &[u8], sha256: &str) {
    if let Some(cache) = context.settings.cache_dir.as_deref().map(Cache::at)
        && let Err(error) =
            cache.prepare().and_then(|()| files::write_if_changed(&cache.archive(sha256), bytes))
    {
        context.events.note(error.problem());
    }
}
