//! What `doctor` reports.

use crate::error::Result;

/// The result of one of `doctor`'s checks.
#[derive(Debug)]
pub struct Finding {
    /// What was checked.
    pub subject: &'static str,
    /// What was found, or the problem.
    pub outcome: Result<String>,
    /// Whether this build can do without it.
    pub optional: bool,
}
