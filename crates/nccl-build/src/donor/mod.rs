//! The donor: a library of the same release, whose device code a build takes in place of compiling it.

mod base;
mod file;
mod fit;
mod library;

pub(crate) use base::{sha256_as_folder, source_of};
pub(crate) use fit::{architectures, check};
pub(crate) use library::{Donor, Module, unfit};
