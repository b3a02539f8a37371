//! The few driver calls that the checks need, loaded at run time so that building needs no driver.

use std::ffi::c_void;

use libloading::Library;

use crate::Result;

const COMPUTE_CAPABILITY_MAJOR: i32 = 75;

pub struct Cuda(Library);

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
        // SAFETY: loading the driver runs nothing that depends on this program.
        let cuda = Self(unsafe { Library::new("libcuda.so.1") }.map_err(|error| error.to_string())?);
        driver!(cuda, "cuInit", 0 => u32);
        Ok(cuda)
    }

    pub fn device_count(&self) -> Result<usize> {
        let mut count = 0;
        driver!(self, "cuDeviceGetCount", &mut count => *mut i32);
        if count > 0 { Ok(count as usize) } else { Err("the driver lists none".into()) }
    }

    /// Makes a GPU current, and returns whether it can reduce FP8.
    pub fn use_device(&self, ordinal: usize) -> Result<bool> {
        let (mut device, mut major, mut context) = (0, 0, std::ptr::null_mut());
        driver!(self, "cuDeviceGet", &mut device => *mut i32, ordinal as i32 => i32);
        driver!(self, "cuDevicePrimaryCtxRetain", &mut context => *mut *mut c_void, device => i32);
        driver!(self, "cuCtxSetCurrent", context => *mut c_void);
        driver!(self, "cuDeviceGetAttribute", &mut major => *mut i32, COMPUTE_CAPABILITY_MAJOR => i32, device => i32);
        Ok(major >= 9)
    }

    /// Memory that lasts until the process ends.
    pub fn allocate(&self, bytes: usize) -> Result<u64> {
        let mut address = 0;
        driver!(self, "cuMemAlloc_v2", &mut address => *mut u64, bytes => usize);
        Ok(address)
    }

    pub fn upload(&self, address: u64, bytes: &[u8]) -> Result<()> {
        driver!(self, "cuMemcpyHtoD_v2", address => u64, bytes.as_ptr() => *const u8, bytes.len() => usize);
        Ok(())
    }

    /// Waits for the GPU first.
    pub fn download(&self, address: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        driver!(self, "cuCtxSynchronize");
        driver!(self, "cuMemcpyDtoH_v2", bytes.as_mut_ptr() => *mut u8, address => u64, length => usize);
        Ok(bytes)
    }
}
