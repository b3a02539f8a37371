//! The known faults of a library that is at hand.

use nccl_build::internal::{FAULTS, Fault, identity, logged_version};

/// A library's release, and those of its faults that no fix of ours has mended in it. `None` unless it is NCCL.
pub fn known_faults(bytes: &[u8]) -> Option<(String, Vec<&'static Fault>)> {
    let identity = identity(bytes).unwrap_or_default();
    let logged = logged_version(bytes)?;
    let release = logged.split(|c: char| !c.is_ascii_digit() && c != '.').next()?;
    let fixes = || identity.patches.iter().map(|patch| &patch.name).chain(&identity.unneeded_fixes);
    let is_left = |fault: &&Fault| fault.is_in(release) && !fixes().any(|name| fault.is_mended_by(name));
    Some((release.to_owned(), FAULTS.iter().filter(is_left).collect()))
}
