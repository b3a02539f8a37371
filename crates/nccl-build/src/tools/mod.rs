//! Finds the programs that a build needs. Nothing here installs or changes one.

pub(crate) mod builders;
pub(crate) mod caches;
pub(crate) mod cuda;
pub(crate) mod gpus;
pub(crate) mod host;
pub(crate) mod llvm;
pub(crate) mod ordinary;
pub(crate) mod paths;
pub(crate) mod process;
pub(crate) mod search;
pub(crate) mod windows;
