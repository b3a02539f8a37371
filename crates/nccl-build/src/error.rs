use std::{fmt, io, path::Path};

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a build failed, and what to do about it.
#[derive(Clone, PartialEq, Eq)]
pub struct Error {
    cause: String,
    fix: String,
}

impl Error {
    #[doc(hidden)]
    pub fn new(cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { cause: cause.into(), fix: fix.into() }
    }

    /// Says which setting or file the problem is in.
    pub(crate) fn within(self, subject: impl fmt::Display) -> Self {
        Self { cause: format!("{subject}: {}", self.cause), ..self }
    }

    /// Adds another way out to the fix.
    pub(crate) fn or(self, other_fix: impl fmt::Display) -> Self {
        Self { fix: format!("{}; or {other_fix}", self.fix), ..self }
    }

    /// What went wrong.
    pub fn problem(&self) -> &str {
        &self.cause
    }

    /// What is likely to fix it.
    pub fn fix(&self) -> &str {
        &self.fix
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\nfix: {}", self.cause, self.fix)
    }
}

// `unwrap` and `main` print Debug, and the message is what the reader needs.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

pub(crate) const DISK_FULL_FIX: &str =
    "free some space (`cargo nccl cache prune --all`), or set NCCL_SRC_CACHE to a folder on a larger disk";

/// Names the action and the file in an I/O error.
pub trait IoResultExt<T> {
    /// The message reads "cannot `action` `path`: reason".
    fn cannot(self, action: &str, path: &Path) -> Result<T>;
}

impl<T> IoResultExt<T> for io::Result<T> {
    fn cannot(self, action: &str, path: &Path) -> Result<T> {
        use io::ErrorKind::*;
        self.map_err(|error| {
            let cause = format!("cannot {action} {}: {error}", path.display());
            match error.kind() {
                StorageFull | QuotaExceeded => Error::new(
                    format!("the disk is full: {cause}"),
                    "free some space there, or choose another disk",
                ),
                PermissionDenied | ReadOnlyFilesystem => {
                    Error::new(cause, "check its permissions, or choose another place")
                }
                _ => Error::new(cause, "check the path"),
            }
        })
    }
}
