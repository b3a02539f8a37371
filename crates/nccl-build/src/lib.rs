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

// Each floor uses only those above it in this list. A test holds the imports to that.
mod assets;
mod error;
mod event;
mod files;

mod model;

mod settings;

mod source;
mod store;
mod tools;

mod compile;

mod artifacts;
mod build_script;
mod doctor;
mod pipeline;
mod plan;

mod build;

pub use artifacts::Artifacts;
pub use build::Build;
pub use error::Error;
pub use event::Event;
pub use model::{
    kernels::{Collective, DataType, Family, Kernels, Op},
    recipe::BuildSystem,
};
pub use plan::Plan;

/// What cargo-nccl needs beyond the public API. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::doctor::Finding;
    pub use crate::error::{IoResultExt, Result};
    pub use crate::files::{sha256, write_atomically};
    pub use crate::model::manifest::{FileRecord, MANIFEST_PATH, Manifest};
    pub use crate::model::recipe::Recipe;
    pub use crate::settings::{table::SETTINGS, values::parse_size};
    pub use crate::store::{cache::CacheItem, contents::Contents, toolchains::Toolchains};
}
