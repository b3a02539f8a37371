//! Gets the bytes of an archive from the nearest place, and checks them.

use std::{
    ffi::OsStr,
    fmt, fs,
    path::{Path, PathBuf},
};

use crate::{
    Error,
    cache::Cache,
    config::Config,
    context::Context,
    error::{IoResultExt, Result},
    files,
    release::Release,
};

#[derive(Clone, PartialEq)]
pub(crate) enum Location {
    File(PathBuf),
    Url(String),
}

impl Location {
    pub fn parse(value: &OsStr, context: &Context) -> Result<Self> {
        let text = value.to_string_lossy();
        let Some((scheme, rest)) = text.trim().split_once("://") else {
            return context.absolute(Path::new(value)).map(Self::File);
        };
        match scheme.to_lowercase().as_str() {
            "file" => Ok(Self::File(rest.into())),
            "http" | "https" => Ok(Self::Url(text.trim().to_owned())),
            _ => Err(Error::new(
                format!("cannot fetch {}", Self::Url(text.to_string())),
                "give a path, or an http or https URL",
            )),
        }
    }
}

/// Leaves out a URL's user, password and query, since any of them may be a secret.
impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Url(url) => {
                let (scheme, rest) = url.split_once("://").unwrap_or(("", url));
                let public = rest.split(['?', '#']).next().unwrap_or_default();
                // An `@` after the `?` may end a password or lie in a query. Neither side is safe.
                if rest[public.len()..].contains('@') {
                    return write!(f, "{scheme}://(hidden)");
                }
                write!(f, "{scheme}://{}", public.rsplit('@').next().unwrap_or_default())
            }
        }
    }
}

pub(crate) fn too_large(what: impl fmt::Display, limit: u64) -> Error {
    Error::new(
        format!("{what} is larger than the limit of {} MiB", limit >> 20),
        "check that it is the right file",
    )
}

pub(crate) fn read_file(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let metadata = fs::metadata(path).cannot("read", path)?;
    if metadata.is_dir() {
        let cause = format!("{} is a folder, not an archive", path.display());
        return Err(Error::new(cause, "name a source folder with NCCL_SRC_DIR (or --source-dir)"));
    }
    if metadata.len() > limit {
        return Err(too_large(path.display(), limit));
    }
    files::read(path)
}

pub(crate) fn check(bytes: &[u8], expected: &str, location: &Location) -> Result<()> {
    let actual = files::sha256(bytes);
    if actual == expected {
        return Ok(());
    }
    Err(if bytes.trim_ascii_start().starts_with(b"<") {
        Error::new(
            format!("{location} is an HTML page, not an archive, and so has the wrong sha256"),
            "check the address, and whether a proxy or login page is in the way",
        )
    } else {
        Error::new(
            format!("checksum mismatch: {location} has sha256 {actual}, but {expected} was expected"),
            "get the file again; if it is meant to differ, set NCCL_SRC_SHA256",
        )
    })
}

/// Copies that may exist of what a URL serves: in the vendor folder, then in the caches.
fn copies(config: Config<'_>, sha256: &str) -> Result<Vec<PathBuf>> {
    let vendored = config.vendor_dir().zip(Release::with_sha256(sha256));
    let mut caches: Vec<_> = config.cache_dir()?.into_iter().chain(config.context.user_cache_dir()).collect();
    caches.dedup();
    let cached = caches.into_iter().map(|dir| Cache::at(&dir).archive(sha256));
    Ok(vendored.map(|(dir, release)| dir.join(release.file_name())).into_iter().chain(cached).collect())
}

pub(crate) fn fetch(config: Config<'_>, location: &Location, sha256: &str, limit: u64) -> Result<Vec<u8>> {
    let url = match location {
        Location::Url(url) => url,
        Location::File(path) => {
            let bytes = read_file(path, limit)?;
            return check(&bytes, sha256, location).map(|()| bytes);
        }
    };
    let copies = copies(config, sha256)?;
    let mut looked = String::new();
    for path in &copies {
        let copy = Location::File(path.clone());
        match fetch(config, &copy, sha256, limit) {
            Ok(bytes) => {
                config.context.note(format!("archive: {copy}"));
                return Ok(bytes);
            }
            Err(error) if path.exists() => {
                config.context.warn(format!("ignoring a damaged copy: {}", error.problem()));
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
    if config.offline()? {
        return Err(unavailable("the build is offline"));
    }
    #[cfg(not(feature = "download"))]
    {
        let _ = url;
        Err(unavailable("the `download` feature is off"))
    }
    #[cfg(feature = "download")]
    {
        let bytes = super::download::download(config.context, url, limit)?;
        check(&bytes, sha256, location)?;
        keep_in_cache(config, &bytes, sha256)?;
        Ok(bytes)
    }
}

/// A cache that cannot be written only costs another download.
pub(crate) fn keep_in_cache(config: Config<'_>, bytes: &[u8], sha256: &str) -> Result<()> {
    if let Some(dir) = config.cache_dir()?
        && let Err(error) = files::write_if_changed(&Cache::at(&dir).archive(sha256), bytes)
    {
        config.context.note(error.problem());
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_print_without_secrets() {
        for (url, shown) in [
            ("https://example.com/a.tgz", "https://example.com/a.tgz"),
            ("https://me:p@ss@example.com/a.tgz?token=s#f", "https://example.com/a.tgz"),
            ("https://me:pa/ss@example.com/a.tgz", "https://example.com/a.tgz"),
            ("https://me:pa?ss@example.com/a.tgz", "https://(hidden)"),
        ] {
            assert_eq!(Location::Url(url.into()).to_string(), shown);
        }
    }
}
