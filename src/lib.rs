//! NVIDIA's NCCL, built from source by this crate's build script.
//!
//! Naming the crate links the library, and the items here say what was built.
//! Most programs reach it through the `nccl-src` feature of `nccl-sys`.
//!
//! ```
//! unsafe extern "C" {
//!     fn ncclGetVersion(version: *mut i32) -> u32;
//! }
//!
//! let mut loaded = 0;
//! assert_eq!(unsafe { ncclGetVersion(&mut loaded) }, 0);
//! assert_eq!(loaded, nccl_src::VERSION_CODE);
//! println!("NCCL {} for {}", nccl_src::VERSION, nccl_src::ARCHS);
//! ```
//!
//! The build script of a crate that depends on this one gets the same facts as
//! `DEP_NCCL_SRC_ROOT`, `DEP_NCCL_SRC_INCLUDE` and so on.

/// NCCL's version, such as `2.29.7`.
pub const VERSION: &str = env!("NCCL_BUILT_VERSION");

/// What `ncclGetVersion` reports, such as `22907`.
pub const VERSION_CODE: i32 = match i32::from_str_radix(env!("NCCL_BUILT_VERSION_CODE"), 10) {
    Ok(code) => code,
    Err(_) => 0,
};

/// The prefix that holds `include` and `lib`, on the machine that built this crate.
pub const ROOT: &str = env!("NCCL_BUILT_ROOT");

/// The folder of `nccl.h`.
pub const INCLUDE_DIR: &str = env!("NCCL_BUILT_INCLUDE");

/// The folder of the libraries.
pub const LIB_DIR: &str = env!("NCCL_BUILT_LIB");

/// The GPU architectures, such as `sm_80 sm_90 compute_90`.
pub const ARCHS: &str = env!("NCCL_BUILT_ARCHS");

/// The kernel selection, in the language of `NCCL_SRC_KERNELS`.
pub const KERNELS: &str = env!("NCCL_BUILT_KERNELS");

/// How the library is linked: `dylib` or `static`.
pub const LINK_KIND: &str = env!("NCCL_BUILT_LINK_KIND");

/// The path of `libnccl_device.bc`.
#[cfg(feature = "bitcode")]
pub const BITCODE_PATH: &str = env!("NCCL_BUILT_BITCODE");

/// NCCL's device API as LLVM bitcode.
#[cfg(feature = "bitcode")]
pub static BITCODE: &[u8] = include_bytes!(env!("NCCL_BUILT_BITCODE"));

/// The path of `libnccl_device.ltoir`.
#[cfg(feature = "ltoir")]
pub const LTOIR_PATH: &str = env!("NCCL_BUILT_LTOIR");

/// NCCL's device API as LTO-IR, for nvJitLink.
#[cfg(feature = "ltoir")]
pub static LTOIR: &[u8] = include_bytes!(env!("NCCL_BUILT_LTOIR"));
