//! The donor: a library of the same release, whose device code a build takes in place of compiling it.

mod ask;
mod base;
mod build;
mod changes;
mod compare;
mod file;
mod fit;
mod library;
mod take;

pub(crate) use base::earlier_revision;
pub(crate) use build::Build;
pub(crate) use compare::{Comparison, read_outside};
pub(crate) use library::{Donor, unfit};
