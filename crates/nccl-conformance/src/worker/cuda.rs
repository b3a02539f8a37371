//! The few driver calls that the checks need, loaded at run time so that building needs no driver.

use std::{
    ffi::{CStr, CString, c_char, c_void},
    ptr::null_mut,
};

use libloading::Library;

use crate::Result;

const COMPUTE_MODE: i32 = 20;
const COMPUTE_CAPABILITY_MAJOR: i32 = 75;

const STREAM_NON_BLOCKING: u32 = 1;

pub type Handle = *mut c_void;

pub struct Cuda(Library);

/// Which calls are forbidden during a capture. The numbers are those of cuda.h.
#[derive(Clone, Copy)]
pub enum Capture {
    /// PyTorch's default.
    Global = 0,
    Relaxed = 2,
}

/// A GPU, and a stream that waits for no other.
#[derive(Clone, Copy)]
pub struct Lane {
    context: Handle,
    pub stream: Handle,
    pub is_sm_90_or_later: bool,
}

/// Calls a driver function whose parameters have the types given with the arguments.
macro_rules! driver {
    ($cuda:expr, $name:literal $(, $argument:expr => $type:ty)*) => {{
        // SAFETY: each use states the signature from cuda.h, and passes pointers that are valid for the call.
        let status = unsafe {
            let function = $cuda.0.get::<unsafe extern "C" fn($($type),*) -> i32>($name.as_bytes());
            function.map_err(|error| error.to_string())?($($argument),*)
        };
        if status != 0 {
            return Err(format!("{} failed with CUDA error {status}", $name));
        }
    }};
}

impl Cuda {
    pub fn load() -> Result<Self> {
        let name = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };
        // SAFETY: loading the driver runs nothing that depends on this program.
        let cuda = Self(unsafe { Library::new(name) }.map_err(|error| error.to_string())?);
        driver!(cuda, "cuInit", 0 => u32);
        Ok(cuda)
    }

    pub fn device_count(&self) -> Result<usize> {
        let mut count = 0;
        driver!(self, "cuDeviceGetCount", &mut count => *mut i32);
        if count > 0 { Ok(count as usize) } else { Err("the driver lists none".into()) }
    }

    pub fn uuid(&self, ordinal: usize) -> Result<String> {
        let (mut device, mut bytes) = (0, [0; 16]);
        driver!(self, "cuDeviceGet", &mut device => *mut i32, ordinal as i32 => i32);
        driver!(self, "cuDeviceGetUuid_v2", &mut bytes => *mut [u8; 16], device => i32);
        Ok(format!("{:032x}", u128::from_be_bytes(bytes)))
    }

    /// Whether it admits only one process at a time, or none.
    pub fn is_exclusive(&self, ordinal: usize) -> Result<bool> {
        let (mut device, mut mode) = (0, 0);
        driver!(self, "cuDeviceGet", &mut device => *mut i32, ordinal as i32 => i32);
        driver!(self, "cuDeviceGetAttribute", &mut mode => *mut i32, COMPUTE_MODE => i32, device => i32);
        Ok(mode != 0)
    }

    pub fn open_lane(&self, ordinal: usize) -> Result<Lane> {
        let (mut device, mut major, mut context, mut stream) = (0, 0, null_mut(), null_mut());
        driver!(self, "cuDeviceGet", &mut device => *mut i32, ordinal as i32 => i32);
        driver!(self, "cuDevicePrimaryCtxRetain", &mut context => *mut Handle, device => i32);
        driver!(self, "cuCtxSetCurrent", context => Handle);
        driver!(self, "cuDeviceGetAttribute", &mut major => *mut i32, COMPUTE_CAPABILITY_MAJOR => i32, device => i32);
        driver!(self, "cuStreamCreate", &mut stream => *mut Handle, STREAM_NON_BLOCKING => u32);
        Ok(Lane { context, stream, is_sm_90_or_later: major >= 9 })
    }

    pub fn enter(&self, lane: Lane) -> Result<()> {
        driver!(self, "cuCtxSetCurrent", lane.context => Handle);
        Ok(())
    }

    /// Zeroed memory that lasts until the process ends.
    pub fn allocate(&self, bytes: usize) -> Result<u64> {
        let mut address = 0;
        driver!(self, "cuMemAlloc_v2", &mut address => *mut u64, bytes => usize);
        self.clear(address, bytes).map(|()| address)
    }

    pub fn clear(&self, address: u64, bytes: usize) -> Result<()> {
        driver!(self, "cuMemsetD8_v2", address => u64, 0 => u8, bytes => usize);
        driver!(self, "cuCtxSynchronize");
        Ok(())
    }

    pub fn wait(&self, lane: Lane) -> Result<()> {
        driver!(self, "cuStreamSynchronize", lane.stream => Handle);
        Ok(())
    }

    pub fn upload(&self, lane: Lane, address: u64, bytes: &[u8]) -> Result<()> {
        let (from, length) = (bytes.as_ptr(), bytes.len());
        driver!(self, "cuMemcpyHtoDAsync_v2", address => u64, from => *const u8, length => usize, lane.stream => Handle);
        self.wait(lane)
    }

    pub fn download(&self, lane: Lane, address: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        let to = bytes.as_mut_ptr();
        driver!(self, "cuMemcpyDtoHAsync_v2", to => *mut u8, address => u64, length => usize, lane.stream => Handle);
        self.wait(lane).map(|()| bytes)
    }

    pub fn load_kernel(&self, ptx: &str, name: &CStr) -> Result<Handle> {
        let (ptx, mut module, mut kernel) = (CString::new(ptx).expect("it is text"), null_mut(), null_mut());
        driver!(self, "cuModuleLoadData", &mut module => *mut Handle, ptx.as_ptr() => *const c_char);
        driver!(self, "cuModuleGetFunction", &mut kernel => *mut Handle, module => Handle, name.as_ptr() => *const c_char);
        Ok(kernel)
    }

    /// Runs one block of a kernel that has four parameters of 64 bits.
    pub fn launch_block(&self, lane: Lane, kernel: Handle, arguments: [u64; 4]) -> Result<()> {
        let pointers = arguments.each_ref();
        driver!(
            self, "cuLaunchKernel", kernel => Handle, 1 => u32, 1 => u32, 1 => u32, 512 => u32, 1 => u32, 1 => u32,
            0 => u32, lane.stream => Handle, &pointers => &[&u64; 4], null_mut() => Handle
        );
        Ok(())
    }

    pub fn begin_capture(&self, lane: Lane, mode: Capture) -> Result<()> {
        driver!(self, "cuStreamBeginCapture_v2", lane.stream => Handle, mode as i32 => i32);
        Ok(())
    }

    /// It makes nothing of the graph, which another stream's global capture would forbid.
    pub fn drop_capture(&self, lane: Lane) -> Result<()> {
        let mut graph = null_mut();
        driver!(self, "cuStreamEndCapture", lane.stream => Handle, &mut graph => *mut Handle);
        Ok(())
    }

    /// Returns the graph, ready to run.
    pub fn end_capture(&self, lane: Lane) -> Result<Handle> {
        let (mut graph, mut ready) = (null_mut(), null_mut());
        driver!(self, "cuStreamEndCapture", lane.stream => Handle, &mut graph => *mut Handle);
        driver!(self, "cuGraphInstantiateWithFlags", &mut ready => *mut Handle, graph => Handle, 0 => u64);
        driver!(self, "cuGraphDestroy", graph => Handle);
        driver!(self, "cuGraphUpload", ready => Handle, lane.stream => Handle);
        self.wait(lane).map(|()| ready)
    }

    pub fn launch(&self, lane: Lane, graph: Handle) -> Result<()> {
        driver!(self, "cuGraphLaunch", graph => Handle, lane.stream => Handle);
        Ok(())
    }

    pub fn destroy(&self, graph: Handle) -> Result<()> {
        driver!(self, "cuGraphExecDestroy", graph => Handle);
        Ok(())
    }
}
