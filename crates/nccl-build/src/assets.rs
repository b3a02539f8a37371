//! The files that are added to NCCL's build, and the templates of the prefix.

use crate::files::sha256;

macro_rules! assets {
    ($($path:literal),+ $(,)?) => {
        &[$(($path, include_str!(concat!("../assets/", $path)))),+]
    };
}

/// Written to the work tree under these names.
pub(crate) const GLUE: &[(&str, &str)] = assets![
    "bitcode/prelude.h",
    "cmake/FindCUDAToolkit.cmake",
    "cmake/project.cmake",
    "cmake/remove_rpath.cmake",
    "cmake/targets.cmake",
    "guard/nccl_git_version.h",
    "guard/nccl_src_guard.cc",
    "guard/nccl_src_guard.h",
    "guard/nccl_src_tables.h",
    "host-groups/2.29.7.txt",
    "python/device_units.py",
    "python/generated.py",
    "python/host_units.py",
    "python/launch.py",
    "python/tables.py",
    "python/unit_files.py",
];

/// Written to the prefix under these names, less the first folder.
pub(crate) const PREFIX_TEMPLATES: &[(&str, &str)] = assets![
    "prefix/lib/cmake/NCCL/NCCLConfig.cmake",
    "prefix/lib/cmake/NCCL/NCCLConfigVersion.cmake",
    "prefix/lib/pkgconfig/nccl.pc",
];

/// Stands for this crate in a plan: another engine may build other bytes.
pub(crate) fn engine_id() -> String {
    let text: String = GLUE.iter().chain(PREFIX_TEMPLATES).map(|(_, text)| *text).collect();
    format!("{}+{}", env!("CARGO_PKG_VERSION"), &sha256(text.as_bytes())[..12])
}
