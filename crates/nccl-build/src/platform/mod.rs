//! All that differs between systems: calls to the kernel, file names, the linker's flags and binary formats.

pub(crate) mod cubin;
pub(crate) mod dwarf;
pub(crate) mod elf;
pub(crate) mod fatbin;
pub(crate) mod linker;
pub(crate) mod names;
pub(crate) mod pe;
pub(crate) mod runtimes;
#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "elsewhere.rs")]
mod system;

pub use system::*;
