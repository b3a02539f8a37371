//! The names of NCCL's libraries, from the top of a prefix.

use crate::prelude::*;

/// What the linker looks for.
pub(crate) const SHARED: &str = "lib/libnccl.so";
pub(crate) const STATIC: &str = "lib/libnccl_static.a";
/// What `pkg-config --static` names as -lnccl.
pub(crate) const STATIC_ALIAS: &str = "lib/libnccl.a";

/// An empty library called libnccl.so, which leads to the real one.
pub(crate) const ALIAS: &str = "lib/nccl-src/alias.so";

/// The file itself.
pub(crate) fn library(version: &str) -> String {
    format!("{SHARED}.{version}")
}

/// What the loader looks for.
pub(crate) fn loaded(version: &str) -> String {
    library(version.up_to('.'))
}

pub(crate) fn is_shared_library(name: &str) -> bool {
    name.ends_with(".so") || name.contains(".so.")
}

/// The import libraries of nccl.dll.
pub(crate) const MINGW_IMPORTS: &str = "lib/libnccl.dll.a";
pub(crate) const MSVC_IMPORTS: &str = "lib/nccl.lib";
