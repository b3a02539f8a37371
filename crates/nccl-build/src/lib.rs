//! Compiles NVIDIA's NCCL from source.
//!
//! A [`Build`] holds options. Those left unset come from the `NCCL_SRC_*`
//! variables. It yields a [`Plan`], which decides everything about the output,
//! and then [`Artifacts`].
//!
//! ```no_run
//! use nccl_build::{Build, Collective, DataType, Kernels, Op};
//!
//! let kernels = Kernels::llm().with(Collective::AllReduce, &[Op::Max], &[DataType::I64]);
//! let artifacts = Build::new().archs("80,90").kernels(kernels).try_build("target/nccl")?;
//! println!("NCCL {} is in {}", artifacts.version(), artifacts.lib_dir().display());
//! # Ok::<(), nccl_build::Error>(())
//! ```

// docs/architecture.md shows the order of the modules.
mod additions;
mod artifacts;
mod assets;
mod build;
mod build_script;
mod compile;
mod context;
mod doctor;
mod error;
mod event;
mod files;
mod hash;
mod loader;
#[allow(missing_docs, reason = "only cargo-nccl sees its public types, but for the kernels")]
mod model;
mod pipeline;
mod plan;
mod platform;
mod prelude;
mod replacement;
mod settings;
mod source;
#[allow(missing_docs, reason = "only cargo-nccl sees its public types")]
mod store;
mod text;
mod tools;

pub use artifacts::Artifacts;
pub use build::Build;
pub use error::{Error, ErrorKind};
pub use event::Event;
pub use model::kernels::{Collective, DataType, Family, Kernels, Op};
pub use model::recipe::BuildSystem;
pub use plan::Plan;

/// What cargo-nccl needs beyond the public API. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::doctor::{Candidate, Code};
    pub use crate::error::{IoResultExt, Result};
    pub use crate::files::{children, link, list, lock, name_of, read, remove, write};
    pub use crate::model::faults::{FAULTS, Fault, Harm, NEWEST_READ};
    pub use crate::model::identity::{logged_version, notes};
    pub use crate::model::manifest::{FileRecord, MANIFEST_PATH, Manifest, resolve_link};
    pub use crate::model::recipe::{DLL, DonorRecord, PatchRecord, Pick, Recipe};
    pub use crate::model::{
        release::Release, report::Report, target::WINDOWS, version::parse as parse_version,
    };
    pub use crate::settings::{KEPT_BY_CARGO_VENDOR, table::SETTINGS, values::parse_size};
    pub use crate::store::contents::{Contents, SOURCE_DIR};
    pub use crate::store::package::{LIBRARY, PACKAGE, Package, library_in, record_line};
    pub use crate::store::{cache::CacheItem, sbom::SBOM_PATH, toolchains::MARKER, toolchains::Toolchains};
    pub use crate::{compile::request::Finding, hash::sha256, platform::is_program};
}

#[cfg(test)]
mod tests {
    use crate::{files, hash};

    #[test]
    fn every_line_of_the_engine_is_in_the_key() {
        let engine = include_bytes!(concat!(env!("OUT_DIR"), "/engine.txt"));
        let parts =
            [include_str!("compile/driver/bitcode.rs"), include_str!("../assets/guard/nccl_src_entry.h")];
        assert!(parts.iter().all(|part| files::contains(engine, part)));
        assert!(crate::assets::engine_id().ends_with(&hash::sha256(engine)[..12]));
    }
}
