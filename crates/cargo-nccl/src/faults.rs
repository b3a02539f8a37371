//! The known faults of a library that is at hand.

use nccl_build::{
    Family, Kernels,
    internal::{FAULTS, Fault, Harm, NEWEST_READ, logged_version, parse_version},
};

use crate::identity::Identity;

/// Those that no fix of ours has mended in a library.
#[derive(Default)]
pub struct Faults {
    pub release: String,
    pub known: Vec<&'static Fault>,
    /// For a release whose source was not read: those of the newest that was.
    pub possible: Option<Vec<&'static Fault>>,
}

impl Faults {
    /// `None` unless it is NCCL.
    pub fn of(library: &[u8]) -> Option<Self> {
        let identity = Identity::of(library).unwrap_or_default();
        let release = logged_version(library)?.split(|c: char| !c.is_ascii_digit() && c != '.').next()?;
        let fixes = || identity.patches.iter().map(|patch| &patch.name).chain(&identity.unneeded_fixes);
        let lacks_symmetric =
            identity.kernels.parse().is_ok_and(|served: Kernels| !served.has(Family::Symmetric));
        let left = |answer| {
            let is_left = |fault: &&Fault| {
                let is_left_out = lacks_symmetric && fault.harm == Harm::WrongSymmetricResult;
                fault.is_in(release) == answer
                    && !is_left_out
                    && !fixes().any(|name| fault.is_mended_by(name))
            };
            FAULTS.iter().filter(is_left).collect()
        };
        let possible = (parse_version(release) > parse_version(NEWEST_READ)).then(|| left(None));
        Some(Self { release: release.to_owned(), known: left(Some(true)), possible })
    }

    /// Each line, after what it is.
    pub fn rows(&self) -> Vec<(&'static str, String)> {
        let known = self.known.iter().map(|fault| ("known fault", fault.to_string()));
        let unknown = self.possible.iter().flat_map(|possible| {
            let earlier = possible.iter().map(|fault| ("may have", format!("as in {NEWEST_READ}, {fault}")));
            [("faults", format!("not known for a release after {NEWEST_READ}"))].into_iter().chain(earlier)
        });
        known.chain(unknown).collect()
    }
}
