//! Where CMake ports are known to differ from NCCL's Makefile, which is the reference.

use super::reply::Source;
use crate::{model::TestedRelease, prelude::*, source::Tree};

/// CMake's own variables, less the prefix `CMAKE_`.
pub(super) const DEFINITIONS: [&str; 13] = [
    // The C++ compiler stands in for it, and has been tried already.
    "C_COMPILER_FORCED=ON",
    // To write a generated source, Ninja would first compile every target that its own depends on.
    "ADD_CUSTOM_COMMAND_DEPENDS_EXPLICIT_ONLY=ON",
    "BUILD_TYPE=Release",
    // Without NDEBUG, or GNU's extensions.
    "CXX_FLAGS_RELEASE=-O3",
    "CUDA_FLAGS_RELEASE=-O3",
    "CXX_EXTENSIONS=OFF",
    "CUDA_FLAGS=-forward-unknown-to-host-compiler -Xcompiler=-fvisibility=hidden",
    // The plan has the architectures, and each link of device code gets the static runtime.
    "CUDA_ARCHITECTURES=OFF",
    "CUDA_RUNTIME_LIBRARY=None",
    // No file may name the work tree, and none is made again because of its age.
    "BUILD_WITH_INSTALL_RPATH=ON",
    "LINK_DEPENDS_USE_LINKER=OFF",
    "SUPPRESS_REGENERATION=ON",
    "TRY_COMPILE_TARGET_TYPE=STATIC_LIBRARY",
];

impl Source {
    pub fn is_symmetric(&self) -> bool {
        self.is_generated && self.path.contains("/symmetric/")
    }

    /// The symmetric kernels have fewer threads, and so more registers for each.
    pub fn device_flags(&self, gencode: &[String]) -> Vec<String> {
        let limit = if self.is_symmetric() { "maxrregcount=128" } else { "maxrregcount=96" };
        let own = self.flags.iter().filter(|flag| !flag.starts_with_any(&["--generate-code=", "-arch="]));
        let gencode = gencode.iter().map(|value| format!("-gencode={value}"));
        let own = own.map(|flag| flag.replace("maxrregcount=96", limit));
        "-ccbin c++".words().into_iter().chain(gencode).chain(own).collect()
    }

    /// The macros and the search for headers that the Makefile has for it. What a fork adds stays.
    pub fn as_the_makefile_has_it(&mut self, tested: &TestedRelease, root: &str) {
        let kind = &tested.sources[match &*self.language {
            "CUDA" if self.is_symmetric() => "symmetric",
            "CUDA" => "collectives",
            _ if self.is_generated => "tables",
            _ if self.path.contains("/doca-gpunetio/") => "doca",
            _ => "host",
        }];
        let is_the_ports = |name: &str| tested.port_macros.has(name) || kind.lacks.has(name);
        self.macros.retain(|definition| !is_the_ports(definition.up_to('=')));
        let flag = |folder: &str| format!("-I{root}/{folder}");
        let releases: Vec<_> =
            tested.sources.values().flat_map(|any| any.includes.iter().map(flag)).collect();
        let first = self.includes.iter().position(|folder| releases.contains(folder)).unwrap_or(0);
        self.includes.retain(|folder| !releases.contains(folder));
        self.includes.splice(first..first, kind.includes.iter().map(flag));
    }
}

/// Adds the new sources of `tree` that the Makefile would find by itself, and gives all its order of linking.
pub(super) fn link_as_make(sources: &mut Vec<Source>, tested: &TestedRelease, root: &str, tree: &Tree) {
    let place = |path: &str| {
        let name = path.strip_prefix(root)?.strip_prefix("/source/src/")?;
        let folder = name.rfind('/').filter(|_| name.ends_with(".cc")).map(|slash| &name[..=slash]);
        tested.link_order.iter().position(|entry| entry == name || Some(entry) == folder)
    };
    let (known, model) = (tested.known_files(), sources.iter().find(|file| file.language == "CXX").cloned());
    for name in tree.0.keys().filter(|name| !known.contains_key(name.as_str()) && !name.contains("/.")) {
        let path = format!("{root}/source/{name}");
        if place(&path).is_some() && sources.iter().all(|source| source.path != path) {
            sources.extend(model.clone().map(|model| Source { path, ..model }));
        }
    }
    sources.sort_by_cached_key(|source| {
        let group = (source.language == "CUDA", source.is_symmetric(), source.is_generated);
        (group, place(&source.path).unwrap_or(usize::MAX), source.path.clone())
    });
}
