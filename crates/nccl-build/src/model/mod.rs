//! Plain data. Nothing here reads a file or a variable, or starts a program.

pub(crate) mod account;
pub(crate) mod archs;
pub(crate) mod faults;
pub(crate) mod identity;
pub(crate) mod kernels;
pub(crate) mod location;
pub(crate) mod manifest;
pub(crate) mod recipe;
pub(crate) mod release;
pub(crate) mod revision;
pub(crate) mod target;
pub(crate) mod tested;
pub(crate) mod version;
