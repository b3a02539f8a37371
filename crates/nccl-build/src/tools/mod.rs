//! Finds the programs that a build needs. Nothing here installs or changes one.

pub(crate) mod builders;
pub(crate) mod cuda;
pub(crate) mod gpus;
pub(crate) mod host;
mod launchers;
pub(crate) mod llvm;
mod nvcc;
pub(crate) mod ordinary;
mod probe;
pub(crate) mod process;
pub(crate) mod search;
pub(crate) mod windows;

pub(crate) use cuda::Toolkit;
pub(crate) use host::HostCompiler;
pub(crate) use launchers::Launchers;
pub(crate) use llvm::Llvm;
