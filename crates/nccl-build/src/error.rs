//! Every error has a kind, a cause and a fix.

use std::{fmt, io, path::Path, sync::Arc};

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A value, or why there is none. That is no error yet: the caller may go another way, and report the reason.
pub(crate) type OrWhy<T = ()> = Result<T, String>;

/// `error!("what went wrong"; fix: "what to do")`, each as `format!` takes it. A kind may come first, as in
/// `error!(Source: "...`.
macro_rules! error {
    ($($kind:ident:)? $cause:literal $(, $value:expr)*; fix: $($fix:tt)+) => {
        $crate::error::Error::new(format!($cause $(, $value)*), format!($($fix)+))
            $(.of_kind($crate::error::ErrorKind::$kind))?
    };
}

/// Returns an [`error!`].
macro_rules! bail {
    ($($error:tt)+) => { return Err($crate::error::error!($($error)+).into()) };
}

/// Returns an [`error!`] if the condition before it holds.
macro_rules! bail_if {
    ($condition:expr, $($error:tt)+) => { if $condition { $crate::error::bail!($($error)+) } };
}

/// Returns the reason of an [`OrWhy`], as `format!` takes it, if the condition before it holds.
macro_rules! decline_if {
    ($condition:expr, $($why:tt)+) => { if $condition { return Err(format!($($why)+).into()) } };
}

pub(crate) use {bail, bail_if, decline_if, error};

/// What sort of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A variable or setter has a wrong value, or is at odds with another.
    Setting,
    /// A compiler or another tool is missing, too old or broken.
    Tool,
    /// The source or a patch cannot be read, checked or applied.
    Source,
    /// A download failed.
    Download,
    /// NCCL's build files or a compiler failed.
    Compile,
    /// A file cannot be read or written. [`source`](std::error::Error::source) has the system's error.
    Io,
    /// A prefix or bundle does not match its manifest.
    Damaged,
    /// A later version of nccl-src wrote it.
    TooNew,
    /// None of these.
    Other,
}

/// Why a build failed, and what to do about it.
///
/// ```
/// let error = nccl_build::Build::new().archs("voodoo").plan().unwrap_err();
/// assert_eq!(error.kind(), nccl_build::ErrorKind::Setting);
/// assert!(error.problem().contains("voodoo") && error.fix().contains("hopper"));
/// ```
#[derive(Clone)]
pub struct Error {
    kind: ErrorKind,
    cause: String,
    fix: String,
    source: Option<Arc<io::Error>>,
}

impl PartialEq for Error {
    fn eq(&self, other: &Self) -> bool {
        (self.kind, &self.cause, &self.fix) == (other.kind, &other.cause, &other.fix)
    }
}

impl Eq for Error {}

#[doc(hidden)]
impl From<&Error> for Error {
    fn from(error: &Error) -> Self {
        error.clone()
    }
}

// An error never changes, so a panic cannot leave it half changed.
impl std::panic::UnwindSafe for Error {}
impl std::panic::RefUnwindSafe for Error {}

impl Error {
    #[doc(hidden)]
    pub fn new(cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { kind: ErrorKind::Other, cause: cause.into(), fix: fix.into(), source: None }
    }

    /// Gives it a kind, unless it has a more exact one.
    pub(crate) fn of_kind(self, kind: ErrorKind) -> Self {
        Self { kind: if self.kind == ErrorKind::Other { kind } else { self.kind }, ..self }
    }

    /// Says which setting or file the problem is in.
    pub(crate) fn within(self, subject: impl fmt::Display) -> Self {
        Self { cause: format!("{subject}: {}", self.cause), ..self }
    }

    pub(crate) fn renaming(self, old: &str, new: &str) -> Self {
        Self { cause: self.cause.replace(old, new), ..self }
    }

    /// Adds another way out to the fix.
    pub(crate) fn or(self, other_fix: impl fmt::Display) -> Self {
        Self { fix: format!("{}; or {other_fix}", self.fix), ..self }
    }

    pub(crate) fn with_fix(self, fix: impl Into<String>) -> Self {
        Self { fix: fix.into(), ..self }
    }

    /// The first line that a tool printed, where the problem quotes one.
    pub(crate) fn first_detail(&self) -> &str {
        self.cause.lines().nth(1).unwrap_or_default().trim()
    }

    /// What sort of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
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

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&**self.source.as_ref()?)
    }
}

/// For work on a thread that another waits for, and would wait for in vain.
pub(crate) fn without_panic<T, E: From<Error>>(work: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
    let Ok(done) = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)) else {
        bail!("a job of nccl-src has failed for a fault of its own";
            fix: "report it, with the message above");
    };
    done
}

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
            let is_full = matches!(error.kind(), StorageFull | QuotaExceeded);
            let fix = match error.kind() {
                _ if is_full => "free some space there, or choose another disk",
                PermissionDenied | ReadOnlyFilesystem => "check its permissions, or choose another place",
                FileTooLarge => "raise the limit on the size of files, with `ulimit -f unlimited`",
                _ => "check the path",
            };
            let described = error!(Io: "cannot {action} {}: {error}", path.display(); fix: "{fix}");
            let described = if is_full { described.within("the disk is full") } else { described };
            Error { source: Some(Arc::new(error)), ..described }
        })
    }
}
