//! Kinds of files, by the endings of their names.

use crate::prelude::*;

/// Whether a compiler takes it as C, C++ or CUDA.
pub(crate) fn is_source(name: &str) -> bool {
    name.ends_with_any(&[".c", ".cc", ".cpp", ".cxx", ".cu"])
}

pub(crate) fn is_header(name: &str) -> bool {
    name.ends_with_any(&[".h", ".hpp", ".cuh", ".inc", ".inl"])
}

pub(crate) fn is_code(name: &str) -> bool {
    is_source(name) || is_header(name)
}

pub(crate) fn is_cmake_file(name: &str) -> bool {
    name.ends_with("CMakeLists.txt") || name.contains(".cmake")
}

/// Generators and scripts count too.
pub(crate) fn is_build_file(name: &str) -> bool {
    is_cmake_file(name) || name.ends_with_any(&["Makefile", "GNUmakefile", ".mk", ".py", ".sh"])
}
