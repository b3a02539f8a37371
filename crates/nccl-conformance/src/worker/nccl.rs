//! NCCL's functions, looked up at run time, so that any release loads. The types are those of nccl.h.

use std::{
    ffi::{CStr, c_char},
    path::Path,
    ptr::null_mut,
};

use libloading::Library;
use nccl_build::{Collective, Op};

use super::{cases::Call, cuda::Handle, data};
use crate::Result;

pub type Status = i32;
pub const SUCCESS: Status = 0;
pub const INVALID_USAGE: Status = 5;
pub const IN_PROGRESS: Status = 7;
const INTERNAL_ERROR: Status = 3;
const SCALAR_ON_HOST: i32 = 1;
const WINDOW_SYMMETRIC: i32 = 1;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct UniqueId(pub [u8; 128]);

type Reduction = unsafe extern "C" fn(u64, u64, usize, i32, i32, Handle, Handle) -> Status;
type Copying = unsafe extern "C" fn(u64, u64, usize, i32, Handle, Handle) -> Status;
type OneWay = unsafe extern "C" fn(u64, usize, i32, i32, Handle, Handle) -> Status;

/// # Safety
/// It runs the library's constructors.
unsafe fn open(path: &Path) -> Result<Library, libloading::Error> {
    // SAFETY: the caller answers for that.
    unsafe {
        // CUDA's runtime lies next to the DLL, where Windows looks only if it is asked to.
        #[cfg(windows)]
        use libloading::os::windows::{LOAD_WITH_ALTERED_SEARCH_PATH, Library as Dll};
        #[cfg(windows)]
        return Dll::load_with_flags(path, LOAD_WITH_ALTERED_SEARCH_PATH).map(Library::from);
        #[cfg(not(windows))]
        Library::new(path)
    }
}

macro_rules! functions {
    ($($name:ident = $symbol:literal: $type:ty,)+ ; $($newer:ident = $newer_symbol:literal: $newer_type:ty,)+) => {
        pub struct Nccl {
            $(pub $name: $type,)+
            $(pub $newer: Option<$newer_type>,)+
        }

        impl Nccl {
            pub fn load(path: &Path) -> Result<Self> {
                // SAFETY: the user asks for this library to be run. It is never unloaded.
                unsafe {
                    let library = Box::leak(Box::new(open(path).map_err(|error| error.to_string())?));
                    Ok(Self {
                        $($name: *library.get($symbol.as_bytes()).map_err(|error| error.to_string())?,)+
                        $($newer: library.get($newer_symbol.as_bytes()).ok().map(|symbol| *symbol),)+
                    })
                }
            }
        }
    };
}

functions! {
    get_version = "ncclGetVersion": unsafe extern "C" fn(&mut i32) -> Status,
    get_unique_id = "ncclGetUniqueId": unsafe extern "C" fn(&mut UniqueId) -> Status,
    init_rank = "ncclCommInitRank": unsafe extern "C" fn(*mut Handle, i32, UniqueId, i32) -> Status,
    destroy = "ncclCommDestroy": unsafe extern "C" fn(Handle) -> Status,
    get_async_error = "ncclCommGetAsyncError": unsafe extern "C" fn(Handle, &mut Status) -> Status,
    get_last_error = "ncclGetLastError": unsafe extern "C" fn(Handle) -> *const c_char,
    group_start = "ncclGroupStart": unsafe extern "C" fn() -> Status,
    group_end = "ncclGroupEnd": unsafe extern "C" fn() -> Status,
    create_op = "ncclRedOpCreatePreMulSum": unsafe extern "C" fn(&mut i32, &mut u64, i32, i32, Handle) -> Status,
    destroy_op = "ncclRedOpDestroy": unsafe extern "C" fn(i32, Handle) -> Status,
    all_reduce = "ncclAllReduce": Reduction,
    reduce_scatter = "ncclReduceScatter": Reduction,
    reduce = "ncclReduce": unsafe extern "C" fn(u64, u64, usize, i32, i32, i32, Handle, Handle) -> Status,
    all_gather = "ncclAllGather": Copying,
    broadcast = "ncclBroadcast": Reduction,
    send = "ncclSend": OneWay,
    receive = "ncclRecv": OneWay,
    ;
    all_to_all = "ncclAlltoAll": Copying,
    gather = "ncclGather": Reduction,
    scatter = "ncclScatter": Reduction,
    allocate = "ncclMemAlloc": unsafe extern "C" fn(&mut u64, usize) -> Status,
    register = "ncclCommWindowRegister": unsafe extern "C" fn(Handle, u64, usize, *mut Handle, i32) -> Status,
}

/// One rank's end of a call.
#[derive(Clone, Copy)]
pub struct Place {
    pub comm: Handle,
    pub stream: Handle,
    pub rank: usize,
    pub ranks: usize,
}

impl Nccl {
    pub fn version(&self) -> i32 {
        let mut code = 0;
        // SAFETY: it only writes the number.
        unsafe { (self.get_version)(&mut code) };
        code
    }

    pub fn last_error(&self) -> String {
        // SAFETY: NCCL returns a static, terminated string, and ignores the communicator.
        unsafe { CStr::from_ptr((self.get_last_error)(null_mut())) }.to_string_lossy().into_owned()
    }

    pub fn succeeded(&self, status: Status) -> Result<()> {
        if status == SUCCESS { Ok(()) } else { Err(format!("NCCL error {status}: {}", self.last_error())) }
    }

    pub fn has(&self, collective: Collective) -> bool {
        match collective {
            Collective::AllToAll => self.all_to_all.is_some(),
            Collective::Gather => self.gather.is_some(),
            Collective::Scatter => self.scatter.is_some(),
            _ => true,
        }
    }

    /// The end of the group reports any call's error.
    pub fn in_group(&self, calls: impl FnOnce()) -> Status {
        // SAFETY: the group is opened and closed on this thread.
        unsafe {
            (self.group_start)();
            calls();
            (self.group_end)()
        }
    }

    /// # Safety
    /// `window` must outlive the group that this is called in.
    pub unsafe fn register_window(
        &self,
        comm: Handle,
        memory: u64,
        bytes: usize,
        window: *mut Handle,
    ) -> Status {
        self.register.map_or(INTERNAL_ERROR, |register| unsafe {
            register(comm, memory, bytes, window, WINDOW_SYMMETRIC)
        })
    }

    /// # Safety
    /// Both buffers must be device memory of the sizes that the call needs.
    pub unsafe fn issue(&self, call: &Call, place: Place, send: u64, receive: u64) -> Status {
        let (Place { comm, stream, rank, ranks }, count, root) = (place, call.count, call.root as i32);
        // Both lists are in the order of nccl.h.
        let (kind, mut op) = (call.data_type as i32, call.op as i32);
        unsafe {
            if call.op == Op::PreMulSum {
                let mut scalar = data::premul_scalar(call.data_type, rank);
                let status = (self.create_op)(&mut op, &mut scalar, kind, SCALAR_ON_HOST, comm);
                if status != SUCCESS {
                    return status;
                }
            }
            let with = |function: Option<Reduction>, number| {
                function.map_or(INTERNAL_ERROR, |function| {
                    function(send, receive, count, kind, number, comm, stream)
                })
            };
            let copy = |function: Option<Copying>| {
                function.map_or(INTERNAL_ERROR, |function| function(send, receive, count, kind, comm, stream))
            };
            let status = match call.collective {
                Collective::AllReduce => with(Some(self.all_reduce), op),
                Collective::Reduce => (self.reduce)(send, receive, count, kind, op, root, comm, stream),
                Collective::ReduceScatter => with(Some(self.reduce_scatter), op),
                Collective::AllGather => copy(Some(self.all_gather)),
                Collective::Broadcast => with(Some(self.broadcast), root),
                Collective::AllToAll => copy(self.all_to_all),
                Collective::Gather => with(self.gather, root),
                Collective::Scatter => with(self.scatter, root),
                _ => self.in_group(|| {
                    (self.send)(send, count, kind, ((rank + 1) % ranks) as i32, comm, stream);
                    (self.receive)(receive, count, kind, ((rank + ranks - 1) % ranks) as i32, comm, stream);
                }),
            };
            if call.op == Op::PreMulSum {
                (self.destroy_op)(op, comm);
            }
            status
        }
    }
}
