//! Where an archive or bundle is.

use crate::prelude::*;

#[derive(Clone, PartialEq)]
pub(crate) enum Location {
    File(PathBuf),
    Url(String),
}

/// Leaves out a URL's user, password and query, since any of them may be a secret.
impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Url(url) => {
                let (scheme, rest) = url.split_once("://").unwrap_or(("", url));
                let public = rest.up_to('?').up_to('#');
                // An `@` after the `?` may end a password or lie in a query. Neither side is safe.
                if rest[public.len()..].contains('@') {
                    return write!(f, "{scheme}://(hidden)");
                }
                write!(f, "{scheme}://{}", public.after_last('@'))
            }
        }
    }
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
