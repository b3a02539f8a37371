//! A -sys crate that builds NCCL from source only if its `nccl-src` feature is on.

#[cfg(feature = "nccl-src")]
use nccl_src as _;

unsafe extern "C" {
    pub safe fn ncclGetVersion(version: &mut i32) -> u32;
}
