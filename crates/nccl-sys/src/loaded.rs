//! Which NCCL the process really has. The dynamic loader takes the first `libnccl.so.2` it meets.

use std::{
    fmt, fs,
    path::{Path, PathBuf},
};

/// The NCCL that this process calls.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LoadedLibrary {
    /// The file that holds it: the program itself if it is linked statically. Empty without `/proc`.
    pub path: PathBuf,
    /// What `ncclGetVersion` reports, such as `22907`.
    pub version_code: i32,
}

/// The loaded NCCL is not the one that the program was built with.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct WrongLibrary {
    /// What was loaded.
    pub loaded: LoadedLibrary,
    expected: String,
}

impl fmt::Display for WrongLibrary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} (NCCL {}) was loaded, but this program was built with {}\n\
             fix: put that library {}",
            self.loaded.path.display(),
            self.loaded.version_code,
            self.expected,
            if cfg!(windows) {
                "next to the program"
            } else {
                "first in LD_LIBRARY_PATH, or link it statically"
            }
        )
    }
}

impl fmt::Debug for WrongLibrary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for WrongLibrary {}

/// The mapped file at `address`. Unlike `dladdr`'s answer, it is absolute and has no links.
#[cfg(not(windows))]
fn file_at(address: usize) -> Option<PathBuf> {
    let maps = fs::read("/proc/self/maps").ok()?;
    String::from_utf8_lossy(&maps).lines().find_map(|line| {
        let (start, end) = line.split(' ').next()?.split_once('-')?;
        let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
        range.contains(&address).then(|| Some(line[line.find('/')?..].into()))?
    })
}

#[cfg(windows)]
fn file_at(address: usize) -> Option<PathBuf> {
    use std::{ffi::OsString, os::windows::ffi::OsStringExt};
    #[link(name = "kernel32")]
    unsafe extern "system" {
        fn GetModuleHandleExW(flags: u32, address: usize, module: &mut usize) -> i32;
        fn GetModuleFileNameW(module: usize, name: *mut u16, size: u32) -> u32;
    }
    const BY_ADDRESS_AND_UNCOUNTED: u32 = 6;
    let (mut module, mut name) = (0, vec![0; 1 << 15]);
    // SAFETY: the address is only looked up, and `name` has the size that is given.
    let length = unsafe {
        (GetModuleHandleExW(BY_ADDRESS_AND_UNCOUNTED, address, &mut module) != 0)
            .then(|| GetModuleFileNameW(module, name.as_mut_ptr(), name.len() as u32))?
    };
    Some(OsString::from_wide(&name[..length as usize]).into())
}

/// Asks the loaded library for its version and finds its file. Needs no GPU.
pub fn loaded_library() -> LoadedLibrary {
    let mut version_code = 0;
    // SAFETY: the pointer is valid, and neither call needs NCCL to be initialised.
    let text_in_library = unsafe {
        crate::ncclGetVersion(&mut version_code);
        crate::ncclGetErrorString(crate::ncclSuccess)
    };
    LoadedLibrary { path: file_at(text_in_library as usize).unwrap_or_default(), version_code }
}

/// The library that nccl-src built for this program, if it is linked dynamically.
fn built_library() -> Option<PathBuf> {
    #[cfg(feature = "nccl-src")]
    if nccl_src::LINK_KIND == "dylib" {
        return Some(Path::new(nccl_src::LIB_DIR).join(if cfg!(windows) {
            "../bin/nccl.dll"
        } else {
            "libnccl.so"
        }));
    }
    None
}

fn differ(loaded: &Path, built: &Path) -> bool {
    let is_other_file = fs::canonicalize(built).is_ok_and(|built| built != loaded);
    is_other_file && matches!((fs::read(loaded), fs::read(built)), (Ok(loaded), Ok(built)) if loaded != built)
}

/// Fails if the loaded NCCL has another version than the one linked at build time.
///
/// With `nccl-src`, and while the built library is still where it was built, the
/// loaded one must also be that file or a copy of it.
pub fn check_loaded_library() -> Result<LoadedLibrary, WrongLibrary> {
    let loaded = loaded_library();
    let version_code = env!("NCCL_SYS_VERSION_CODE");
    let expected = if loaded.version_code.to_string() != version_code {
        format!("NCCL {version_code}")
    } else if let Some(built) = built_library().filter(|built| differ(&loaded.path, built)) {
        built.display().to_string()
    } else {
        return Ok(loaded);
    };
    Err(WrongLibrary { loaded, expected })
}
