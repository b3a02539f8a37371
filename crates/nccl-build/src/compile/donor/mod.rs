//! The donor: a library of the same release, whose device code a build takes in place of compiling it.

mod ask;
mod base;
mod changes;
mod compare;
mod file;
mod fit;
mod library;
mod take;

pub(crate) use ask::Build;
pub(crate) use base::earlier_commits;
pub(crate) use compare::{Comparison, read_outside};
pub(crate) use library::{Donor, unfit};
