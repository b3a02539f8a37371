//! Everything that decides the output.

use serde::{Deserialize, Serialize};

use super::version;
use crate::{hash, prelude::*};

/// The library in a prefix for Windows.
pub const DLL: &str = "bin/nccl.dll";

/// Entries of a recipe's environment with this prefix cannot reach device code.
pub(crate) const HOST_ONLY: &str = "host ";

/// Those of NCCL's Makefile, by name.
pub(crate) type Options = BTreeMap<String, String>;

/// The build files that say what is compiled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum BuildSystem {
    /// The source's own CMake port, which NCCL has had since 2.28.
    #[default]
    CMake,
    /// The source's own Makefile. It serves any release and any fork.
    Make,
}

impl fmt::Display for BuildSystem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::CMake { "cmake" } else { "make" })
    }
}

/// A request as plain data. Its hash is the cache key. A manifest has it with what the build made of it.
/// It is the same on every machine with the same tools and flags.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Recipe {
    pub engine: String,
    pub version: String,
    /// `NCCL_SUFFIX` in version.mk, and then the label.
    pub version_suffix: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    /// The commits that were put on top of that one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub picks: Vec<Pick>,
    pub source_sha256: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub donor: Option<DonorRecord>,
    /// Of the files that the donor is taken to be built from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub donor_source_sha256: Option<String>,
    pub patches: Vec<PatchRecord>,
    pub build_system: BuildSystem,
    /// The Makefile's options that differ from their defaults.
    pub options: BTreeMap<String, String>,
    pub target: String,
    pub archs: String,
    pub gencode: Vec<String>,
    pub fp8_multimem_gencode: Vec<String>,
    /// What the library holds, which may be more than was asked for.
    pub kernels: String,
    /// The guard could not be added, so the library holds every kernel.
    pub unguarded: bool,
    /// Nothing of ours is in the build.
    pub stock: bool,
    pub fast_compile: bool,
    pub debug_info: bool,
    pub portable: bool,
    #[serde(rename = "static")]
    pub static_library: bool,
    pub bitcode: Option<BitcodeRecipe>,
    /// The architecture of the LTO-IR.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ltoir: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub extras: Vec<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub no_library: bool,
    pub cuda_version: String,
    pub cuda_components_sha256: String,
    pub host_compiler: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub windows: Option<WindowsRecipe>,
    pub flags: Flags,
    /// Hashes of all else that the compilers see: variables, wrapper scripts, and files that flags name.
    pub environment: BTreeMap<String, String>,
}

/// One commit that was cherry-picked.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pick {
    pub id: String,
    pub subject: String,
    /// It was placed by its tokens, since the source has another layout, or its file has moved.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub by_tokens: bool,
    /// Set for each commit of a range that has merges, and so was applied as one change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub range: Option<String>,
}

impl Pick {
    /// What picks them again, in any repository that has them.
    pub(crate) fn as_names(picks: &[Self]) -> Vec<String> {
        let mut names =
            Vec::from_iter(picks.iter().map(|pick| pick.range.clone().unwrap_or(pick.id.clone())));
        names.dedup_by(|one, other| one == other && one.contains(".."));
        names
    }

    pub(crate) fn short_id(&self) -> String {
        format!("{:.12}", self.id)
    }
}

/// The library that device code may be taken from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DonorRecord {
    /// As it logs it, such as `2.29.7+cuda13.2`.
    pub version: String,
    pub sha256: String,
    /// If it had a donor itself, the library that its device code first came from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first: Option<Box<DonorRecord>>,
}

/// What a build for Windows uses as well as Linux's tools, which compile its device code.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct WindowsRecipe {
    /// MinGW's g++, with its runtime and its linker.
    pub compiler: String,
    /// The file name of CUDA's runtime.
    pub runtime: String,
    pub runtime_sha256: String,
}

/// One patch that a build applied.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PatchRecord {
    /// That of a fix of ours, or `user`.
    pub name: String,
    /// Of its text, with Unix line ends.
    pub sha256: String,
    /// The file name of a user's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    /// A hunk was placed by its tokens, since the source has another layout, or its file has moved.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub by_tokens: bool,
}

impl PatchRecord {
    pub fn file_name(&self) -> &str {
        self.file.as_ref().unwrap_or(&self.name)
    }
}

/// Something that is added to a finished library.
#[derive(Clone)]
pub(crate) enum Addition {
    /// For this architecture.
    Ltoir(String),
    /// This folder of the source.
    Extra(String),
}

impl fmt::Display for Addition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ltoir(arch) => write!(f, "the LTO-IR for {arch}"),
            Self::Extra(folder) => write!(f, "the extra {folder}"),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BitcodeRecipe {
    pub llvm_version: String,
    pub arch: String,
}

/// What is added to the flags of NCCL's own build files. The user's come last.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Flags {
    pub cxx: Vec<String>,
    pub nvcc: Vec<String>,
    pub link: Vec<String>,
    pub device_link: Vec<String>,
    pub user_cxx: Vec<String>,
    pub user_link: Vec<String>,
    pub user_nvcc_prepend: Vec<String>,
    pub user_nvcc_append: Vec<String>,
}

impl Flags {
    pub(crate) fn user_nvcc(&self) -> impl Iterator<Item = &String> {
        self.user_nvcc_prepend.iter().chain(&self.user_nvcc_append)
    }
}

impl Recipe {
    /// The version as NCCL prints it, such as `2.29.7rc1`.
    pub fn full_version(&self) -> String {
        format!("{}{}", self.version, self.version_suffix)
    }

    /// The path of the shared library in the prefix.
    pub fn library(&self) -> String {
        if self.windows.is_some() { DLL.into() } else { format!("lib/libnccl.so.{}", self.version) }
    }

    pub(crate) fn users_patches(&self) -> impl Iterator<Item = &PatchRecord> {
        self.patches.iter().filter(|patch| patch.name == "user")
    }

    /// The major and minor version of CUDA.
    pub(crate) fn cuda_release(&self) -> (u32, u32) {
        version::major_and_minor(&self.cuda_version)
    }

    /// All that tells one set of tools from another, for the key of something that they have found out.
    pub(crate) fn tools(&self) -> impl fmt::Debug {
        (&self.engine, &self.host_compiler, &self.cuda_components_sha256, &self.environment)
    }

    pub(crate) fn is_gcc(&self) -> bool {
        self.host_compiler.starts_with("g++")
    }

    /// The Makefile's own flags ask for it too.
    pub(crate) fn has_debug_info(&self) -> bool {
        let is_plain = |flag: &str| flag.is_among("-g -g1 -g2 -g3 -G -lineinfo");
        let asks_for_it = |flag: &String| is_plain(flag) || flag.starts_with_any(&["-ggdb", "-gdwarf"]);
        let mut users = self.flags.user_cxx.iter().chain(self.flags.user_nvcc());
        self.debug_info || self.stock || self.options.contains_key("DEBUG") || users.any(asks_for_it)
    }

    /// What the label adds to the version.
    pub(crate) fn label_suffix(&self) -> String {
        self.label.iter().map(|label| format!("-{label}")).collect()
    }

    /// The architecture of PTX that a GPU of `lowest` or later may run, though it is older.
    pub(crate) fn ptx_below(&self, lowest: u32) -> Option<u32> {
        let numbers = self.gencode.iter().filter_map(|code| code.split_once("code=compute_")?.1.parse().ok());
        numbers.filter(|number| *number <= lowest).max().filter(|number| *number < lowest)
    }

    /// As NCCL's Makefiles take them.
    pub(crate) fn make_variables(&self) -> Vec<String> {
        let gencode = join(self.gencode.iter().map(|value| format!("-gencode={value}")), " ");
        let options = self.options.iter().map(|(name, value)| format!("{name}={value}"));
        [format!("NVCC_GENCODE={gencode}")].into_iter().chain(options).collect()
    }

    /// Where debug info says that the source is, unless that is a folder of the user's.
    pub fn debug_source_dir(&self) -> String {
        format!("/usr/src/debug/nccl-{}", self.version)
    }

    pub(crate) fn with(mut self, addition: &Addition) -> Self {
        match addition {
            Addition::Ltoir(arch) => self.ltoir = Some(arch.clone()),
            Addition::Extra(folder) => self.extras.push(folder.clone()),
        }
        self
    }

    /// The options as `NCCL_SRC_OPTIONS` takes them.
    pub fn options_text(&self) -> String {
        self.make_variables()[1..].join(" ")
    }

    /// The build in a few words.
    pub fn summary(&self) -> String {
        let options = self.options_text();
        let details = [
            (self.build_system == BuildSystem::Make, if self.stock { "stock" } else { "make" }),
            (!options.is_empty(), &options),
            (self.donor.is_some(), "with a donor"),
            (self.static_library, "static"),
            (self.bitcode.is_some(), "bitcode"),
            (self.ltoir.is_some(), "LTO-IR"),
            (!self.extras.is_empty(), &self.extras.join(", ")),
            (self.fast_compile, "fast compile"),
            (self.debug_info, "debug info"),
            (self.portable, "portable"),
            (self.windows.is_some(), "for Windows"),
        ];
        let details = join(details.iter().filter(|(on, _)| *on).map(|(_, text)| format!(", {text}")), "");
        let kernels = if self.no_library { "no library" } else { &self.kernels };
        let (version, Self { archs, cuda_version, .. }) = (self.full_version(), self);
        format!("NCCL {version} ({kernels}; {archs}; CUDA {cuda_version}{details})")
    }

    pub(crate) fn key(&self) -> String {
        hash::sha256(serde_json::to_vec(self).expect("a recipe is plain data"))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn each_addition_gives_another_key() {
        let additions =
            [Addition::Ltoir("90".into()), Addition::Extra("a".into()), Addition::Extra("b".into())];
        let added = additions.iter().map(|addition| Recipe::default().with(addition).key());
        assert_eq!(added.chain([Recipe::default().key()]).collect::<BTreeSet<_>>().len(), 4);
    }
}
