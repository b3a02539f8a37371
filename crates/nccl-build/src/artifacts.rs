//! What was built, and how to link it.

use std::path::{Path, PathBuf};

use crate::{
    Error,
    build_script::fits_on_a_line,
    error::Result,
    prefix::{BITCODE_PATH, RUNTIME_DIR, manifest::Manifest},
};

/// A prefix that holds NCCL.
#[derive(Clone, Debug)]
pub struct Artifacts {
    root: PathBuf,
    manifest: Manifest,
    links_statically: bool,
    cuda_include: Option<PathBuf>,
    compiled: bool,
}

impl Artifacts {
    pub(crate) fn new(
        root: &Path,
        manifest: Manifest,
        links_statically: bool,
        cuda_include: Option<PathBuf>,
        compiled: bool,
    ) -> Self {
        Self { root: root.to_owned(), manifest, links_statically, cuda_include, compiled }
    }

    /// The prefix.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The folder of `nccl.h`.
    pub fn include_dir(&self) -> PathBuf {
        self.root.join("include")
    }

    /// The folder of the libraries.
    pub fn lib_dir(&self) -> PathBuf {
        self.root.join("lib")
    }

    /// The CUDA headers that `nccl.h` includes. A prebuilt library may be used without any.
    pub fn cuda_include_dir(&self) -> Option<&Path> {
        self.cuda_include.as_deref()
    }

    /// `libnccl_device.bc`, if it was built.
    pub fn bitcode(&self) -> Option<PathBuf> {
        self.manifest.plan.bitcode.is_some().then(|| self.root.join(BITCODE_PATH))
    }

    /// NCCL's version, such as `2.29.7`.
    pub fn version(&self) -> &str {
        &self.manifest.plan.version
    }

    /// The GPU architectures, such as `sm_80 sm_90`.
    pub fn archs(&self) -> &str {
        &self.manifest.plan.archs
    }

    /// The kernel selection.
    pub fn kernels(&self) -> &str {
        &self.manifest.plan.kernels
    }

    /// Whether compilers ran, as they do not for a cached or prebuilt library.
    pub fn was_compiled(&self) -> bool {
        self.compiled
    }

    /// Values for `cargo:rustc-link-lib`, with all that NCCL itself needs.
    fn link_libs(&self) -> &'static [&'static str] {
        if self.links_statically {
            // Unbundled, or each rlib on the way would hold a copy.
            &[
                "static:-bundle=nccl_static",
                "static:-bundle=cudart_static",
                "stdc++",
                "m",
                "pthread",
                "rt",
                "dl",
            ]
        } else {
            &["dylib=nccl"]
        }
    }

    /// The keys and values that dependents read as `DEP_NCCL_SRC_<KEY>`.
    pub fn metadata(&self) -> Result<Vec<(&'static str, String)>> {
        let text = |path: &Path| path.to_str().map(str::to_owned);
        let parts = self.version().split('.').map(|part| part.parse::<u32>().unwrap_or(0));
        let mut pairs = vec![
            ("root", text(&self.root)),
            ("include", text(&self.include_dir())),
            ("lib", text(&self.lib_dir())),
            ("version", Some(self.version().to_owned())),
            (
                "version_code",
                Some(parts.fold(0u32, |code, part| code.wrapping_mul(100).wrapping_add(part)).to_string()),
            ),
            ("archs", Some(self.archs().to_owned())),
            ("kernels", Some(self.kernels().to_owned())),
            ("link_kind", Some(if self.links_statically { "static" } else { "dylib" }.to_owned())),
            ("link_libs", Some(self.link_libs().join(" "))),
        ];
        pairs.extend(self.cuda_include_dir().map(|path| ("cuda_include", text(path))));
        pairs.extend(self.bitcode().map(|path| ("bitcode", text(&path))));
        let checked = pairs.into_iter().map(|(key, value)| match value {
            Some(value) if fits_on_a_line(&value) => Ok((key, value)),
            _ => Err(Error::new(
                format!("Cargo cannot be told NCCL's `{key}`, which has a line break or is not UTF-8"),
                "build in another folder",
            )),
        });
        checked.collect()
    }

    /// Prints the `cargo:` lines that link NCCL, and the [`metadata`](Self::metadata).
    pub fn print_cargo_metadata(&self) -> Result<()> {
        for (key, value) in self.metadata()? {
            println!("cargo:{key}={value}");
        }
        println!("cargo:rustc-link-search=native={}", self.lib_dir().display());
        if self.links_statically {
            println!("cargo:rustc-link-search=native={}", self.root.join(RUNTIME_DIR).display());
        }
        for library in self.link_libs() {
            println!("cargo:rustc-link-lib={library}");
        }
        Ok(())
    }
}
