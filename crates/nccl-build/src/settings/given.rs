//! What the setters of `Build` have said.

use std::ffi::OsString;

use crate::model::{Kernels, PatchRecord};
use crate::prelude::*;

#[derive(Clone, Debug, Default)]
pub(crate) struct Given {
    /// By the name of the variable that each wins over.
    pub values: BTreeMap<&'static str, OsString>,
    pub kernels: Option<Kernels>,
    pub needs: Option<Kernels>,
    pub static_library: bool,
    pub bitcode: bool,
    pub no_library: bool,
    pub extras: Vec<String>,
    pub target: Option<String>,
    pub options: Vec<String>,
    pub patches: Vec<PathBuf>,
    pub picks: Vec<String>,
    /// By the variable whose flags they follow.
    pub flags: BTreeMap<&'static str, Vec<String>>,
    pub vendor_dir: Option<PathBuf>,
    pub compile_commands: Option<PathBuf>,
    pub jobs: Option<usize>,
    pub carried: Carried,
}

/// What a build keeps of the library that it takes the place of. The user's own is added to it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Carried {
    pub picks: Vec<String>,
    pub patches: Vec<PatchRecord>,
    pub options: BTreeMap<String, String>,
    pub cuda: Option<(u32, u32)>,
}
