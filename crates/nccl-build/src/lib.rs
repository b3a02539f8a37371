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

mod archs;
mod artifacts;
mod assets;
mod build_script;
mod cache;
mod compile;
mod config;
mod context;
mod error;
mod event;
mod files;
mod kernels;
mod options;
mod pipeline;
mod plan;
mod prefix;
mod preflight;
mod process;
mod release;
mod source;
mod target;
mod tools;

pub use artifacts::Artifacts;
pub use error::Error;
pub use event::Event;
pub use kernels::{Collective, DataType, Family, Kernels, Op};
pub use options::Build;
pub use plan::Plan;

/// What cargo-nccl needs beyond the public API. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::cache::{Cache, CacheItem, parse_size};
    pub use crate::error::{IoResultExt, Result};
    pub use crate::files::{link, lock, sha256, write_atomically};
    pub use crate::pipeline::{open_cache, toolchains_dir, vendor};
    pub use crate::plan::Recipe;
    pub use crate::prefix::manifest::{FileRecord, MANIFEST_PATH, Manifest};
    pub use crate::preflight::{Finding, doctor};
    pub use crate::tools::managed::{MARKER, installed_toolchains};
}
