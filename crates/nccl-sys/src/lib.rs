//! Raw bindings to the host API of NVIDIA's NCCL.
//!
//! With the `nccl-src` feature, NCCL is built from source. Without it, an installed
//! one is linked. The bindings are those of NCCL 2.29.7; with an older library, calling
//! a function that it lacks fails at link time, and the functions of the device API, whose structs differ, are
//! absent. The `bindgen` feature gives the bindings of the library in use.
//!
//! ```
//! let loaded = nccl_sys::check_loaded_library()?;
//! println!("NCCL {} from {}", loaded.version_code, loaded.path.display());
//! # Ok::<(), nccl_sys::WrongLibrary>(())
//! ```

mod initializers;
mod loaded;

#[allow(missing_docs, non_camel_case_types, non_snake_case, non_upper_case_globals, clippy::all)]
mod bindings {
    #[cfg(generated_bindings)]
    include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
    #[cfg(not(generated_bindings))]
    include!("bindings.rs");
}

pub use bindings::*;
// These take structs whose layout differs between releases. A private name hides the public one.
#[cfg(all(older_library, not(generated_bindings)))]
#[allow(hidden_glob_reexports, unused_imports)]
use bindings::{
    ncclCommQueryProperties, ncclDevCommCreate, ncclDevCommDestroy, ncclGinBarrierCreateRequirement,
    ncclLLA2ACreateRequirement, ncclLsaBarrierCreateRequirement,
};
pub use initializers::*;
pub use loaded::{LoadedLibrary, WrongLibrary, check_loaded_library, loaded_library};
/// What was built: version, paths, architectures, kernels and bitcode.
#[cfg(feature = "nccl-src")]
pub use nccl_src as built;
