//! Native code that uses NCCL, built with `cc` and with `cmake`.

use std::ffi::c_int;

use nccl_sys::{cudaStream_t, ncclDevComm_t};

unsafe extern "C" {
    /// Needs a device communicator with one LSA barrier. Returns CUDA's error code.
    pub fn launch_barrier(comm: *const ncclDevComm_t, stream: cudaStream_t) -> c_int;
    pub safe fn loaded_nccl_version() -> c_int;
}
