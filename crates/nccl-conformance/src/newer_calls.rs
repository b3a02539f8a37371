//! The calls that NCCL has only from 2.28. They are looked up at run time, so that an older library loads.

use std::ffi::{c_int, c_void};

use libloading::os::unix::Library;
use nccl_build::Collective;
use nccl_sys::{cudaStream_t, ncclComm_t, ncclDataType_t, ncclResult_t};

type AllToAll = unsafe extern "C" fn(
    *const c_void,
    *mut c_void,
    usize,
    ncclDataType_t,
    ncclComm_t,
    cudaStream_t,
) -> ncclResult_t;
type Rooted = unsafe extern "C" fn(
    *const c_void,
    *mut c_void,
    usize,
    ncclDataType_t,
    c_int,
    ncclComm_t,
    cudaStream_t,
) -> ncclResult_t;

pub struct NewerCalls {
    pub all_to_all: Option<AllToAll>,
    gather: Option<Rooted>,
    scatter: Option<Rooted>,
}

impl NewerCalls {
    pub fn find() -> Self {
        let program = Library::this();
        // SAFETY: the types are those of nccl.h, and libnccl stays loaded for as long as the program runs.
        unsafe {
            let rooted = |name: &[u8]| program.get::<Rooted>(name).ok().map(|symbol| *symbol);
            let all_to_all = program.get::<AllToAll>(b"ncclAlltoAll").ok().map(|symbol| *symbol);
            Self { all_to_all, gather: rooted(b"ncclGather"), scatter: rooted(b"ncclScatter") }
        }
    }

    pub fn rooted(&self, collective: Collective) -> Option<Rooted> {
        if collective == Collective::Gather { self.gather } else { self.scatter }
    }

    pub fn has(&self, collective: Collective) -> bool {
        match collective {
            Collective::AllToAll => self.all_to_all.is_some(),
            Collective::Gather | Collective::Scatter => self.rooted(collective).is_some(),
            _ => true,
        }
    }
}
