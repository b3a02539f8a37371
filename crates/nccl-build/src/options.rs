use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    sync::Arc,
};

use crate::{Artifacts, Event, Kernels, Plan, build_script, context::Context, error::Result, pipeline};

/// Options for building NCCL. One that is not set comes from the variable named beside it.
#[derive(Clone)]
#[must_use]
pub struct Build {
    pub(crate) context: Context,
    pub(crate) options: Options,
}

#[derive(Clone, Default)]
pub(crate) struct Options {
    pub archs: Option<String>,
    pub kernels: Option<Kernels>,
    pub fast_compile: Option<bool>,
    pub debug_info: Option<bool>,
    pub static_library: bool,
    pub bitcode: bool,
    pub target: Option<String>,
    pub release: Option<String>,
    pub archive: Option<OsString>,
    pub sha256: Option<String>,
    pub source_dir: Option<PathBuf>,
    pub patches: Vec<PathBuf>,
    pub vendor_dir: Option<PathBuf>,
    pub prebuilt: Option<OsString>,
    pub offline: Option<bool>,
    pub cache: Option<PathBuf>,
    pub launcher: Option<OsString>,
    pub jobs: Option<usize>,
}

impl Default for Build {
    fn default() -> Self {
        Self::new()
    }
}

macro_rules! setters {
    ($($(#[$doc:meta])* $name:ident: $type:ty;)+) => {$(
        $(#[$doc])*
        pub fn $name(mut self, $name: $type) -> Self {
            self.options.$name = $name.into();
            self
        }
    )+};
}

macro_rules! converting_setters {
    ($($(#[$doc:meta])* $name:ident: $type:ty;)+) => {$(
        $(#[$doc])*
        pub fn $name(mut self, $name: impl Into<$type>) -> Self {
            self.options.$name = Some($name.into());
            self
        }
    )+};
}

impl Build {
    /// A build that prints nothing.
    pub fn new() -> Self {
        Self { context: Context::from_process(), options: Options::default() }
    }

    /// A build for `build.rs`. It follows Cargo's target and jobserver, and tells
    /// Cargo about warnings and about all that should make the script run again.
    pub fn for_build_script() -> Self {
        let mut build = Self::new().on_event(build_script::report);
        build.context.in_build_script = true;
        build
    }

    setters! {
        /// What to compile (`NCCL_SRC_KERNELS`).
        kernels: Kernels;
        /// Less optimised device code, for development (`NCCL_SRC_FAST_COMPILE`).
        fast_compile: bool;
        /// Host debug info and device line numbers (`NCCL_SRC_DEBUG_INFO`).
        debug_info: bool;
        /// Also builds `libnccl_static.a`, and makes the link metadata name it.
        static_library: bool;
        /// Also builds `libnccl_device.bc`.
        bitcode: bool;
        /// Opens no socket (`NCCL_SRC_OFFLINE`, `CARGO_NET_OFFLINE`).
        offline: bool;
        /// The most compilers to run at once. Free memory may lower it.
        jobs: usize;
    }

    converting_setters! {
        /// GPU architectures, such as `80,90` or `9.0+PTX` (`NCCL_SRC_ARCHS`).
        archs: String;
        /// The Rust target triple to build for.
        target: String;
        /// A known release, such as `2.29.7` (`NCCL_SRC_VERSION`).
        release: String;
        /// The path or URL of a source archive (`NCCL_SRC_ARCHIVE`).
        archive: OsString;
        /// The checksum of the archive or of the prebuilt bundle (`NCCL_SRC_SHA256`).
        sha256: String;
        /// A source tree, which is never written to (`NCCL_SRC_DIR`).
        source_dir: PathBuf;
        /// A folder to look for the source archive in, before the cache and the network.
        vendor_dir: PathBuf;
        /// A bundle (path or URL) or prefix to use instead of compiling (`NCCL_SRC_PREBUILT`).
        prebuilt: OsString;
        /// The cache folder, or `off` (`NCCL_SRC_CACHE`).
        cache: PathBuf;
        /// A compiler cache such as `sccache` (`NCCL_SRC_LAUNCHER`).
        launcher: OsString;
    }

    /// Adds a patch file, or a folder of them, to apply after ours (`NCCL_SRC_PATCHES`).
    pub fn patch(mut self, path: impl Into<PathBuf>) -> Self {
        self.options.patches.push(path.into());
        self
    }

    /// Calls `observer` with each [`Event`], in place of the observer before it.
    pub fn on_event(mut self, observer: impl Fn(Event<'_>) + Send + Sync + 'static) -> Self {
        self.context.observer = Arc::new(observer);
        self
    }

    /// Decides what would be built, and compiles none of it.
    pub fn plan(&self) -> Result<Plan> {
        pipeline::plan(self)
    }

    /// Builds NCCL, or takes it from the cache, and installs it in `prefix`.
    /// Files there that an earlier build did not install are left alone.
    pub fn try_build(&self, prefix: impl AsRef<Path>) -> Result<Artifacts> {
        pipeline::build(self, &self.context.absolute(prefix.as_ref())?)
    }
}
