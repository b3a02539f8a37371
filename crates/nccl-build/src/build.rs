//! The builder by which a program says what it wants.

use std::{ffi::OsString, sync::Arc};

use crate::compile::request::{Checks, Finding};
use crate::event::{Event, Observer};
use crate::model::{BuildSystem, Kernels};
use crate::settings::{Given, Settings, Variables, table};
use crate::store::{Cache, Toolchains};
use crate::tools::{Toolkit, search};
use crate::{artifacts::Artifacts, build_script, context::Context, doctor, doctor::Candidate, pipeline};
use crate::{plan::Plan, prelude::*, replacement, settings, settings::table::Setting};

/// Options for building NCCL. One that is not set comes from the variable named next to it.
///
/// ```no_run
/// // In build.rs:
/// let out_dir = std::path::PathBuf::from(std::env::var_os("OUT_DIR").unwrap());
/// let build = nccl_build::Build::for_build_script().archs("90").patch("patches/site.patch");
/// build.try_build(out_dir.join("nccl"))?.print_cargo_metadata()?;
/// # Ok::<(), nccl_build::Error>(())
/// ```
///
/// ```
/// let build = nccl_build::Build::new().archs("h100").label("site1");
/// assert!(format!("{build:?}").contains("site1"));
/// ```
#[derive(Clone)]
#[must_use]
pub struct Build {
    given: Given,
    variables: Variables,
    in_build_script: bool,
    observer: Observer,
}

impl Default for Build {
    fn default() -> Self {
        Self::new()
    }
}

/// It shows what the setters were given, less the variables and addresses, which may hold secrets.
impl fmt::Debug for Build {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut given = self.given.clone();
        let urls = given.values.values_mut().filter(|value| value.to_text().contains("://"));
        urls.for_each(|url| *url = "(a URL)".into());
        f.debug_struct("Build").field("given", &given).finish_non_exhaustive()
    }
}

macro_rules! switches {
    ($($(#[$doc:meta])* $name:ident => $setting:ident;)+) => {$(
        $(#[$doc])*
        pub fn $name(self, $name: bool) -> Self {
            self.set(table::$setting, $name.to_string())
        }
    )+};
}

macro_rules! values {
    ($($(#[$doc:meta])* $name:ident: $type:ty => $setting:ident;)+) => {$(
        $(#[$doc])*
        pub fn $name(self, $name: impl Into<$type>) -> Self {
            self.set(table::$setting, $name.into())
        }
    )+};
}

macro_rules! givens {
    ($given:ident: $($(#[$doc:meta])* $name:ident($parameter:ident: $type:ty) => $change:expr;)+) => {$(
        $(#[$doc])*
        pub fn $name(mut self, $parameter: $type) -> Self {
            let $given = &mut self.given;
            $change;
            self
        }
    )+};
}

impl Build {
    /// A build that prints nothing. In a build script it follows Cargo's target and jobserver.
    pub fn new() -> Self {
        let variables = std::env::vars_os().collect();
        let in_build_script = settings::is_build_script(&variables);
        Self { given: Given::default(), variables, in_build_script, observer: Arc::new(|_| {}) }
    }

    /// A build for `build.rs`. It also shows its progress and warnings, and tells Cargo about
    /// all that should make the script run again.
    pub fn for_build_script() -> Self {
        Self { in_build_script: true, ..Self::new() }.on_event(build_script::observer())
    }

    fn set(mut self, setting: &Setting, value: impl Into<OsString>) -> Self {
        self.given.values.insert(setting.variable, value.into());
        self
    }

    switches! {
        /// Upstream and your patches, by the source's Makefile, with nothing of ours (`NCCL_SRC_STOCK`).
        stock => STOCK;
        /// Less optimised device code, for development (`NCCL_SRC_FAST_COMPILE`).
        fast_compile => FAST_COMPILE;
        /// Host debug info and device line numbers (`NCCL_SRC_DEBUG_INFO`).
        debug_info => DEBUG_INFO;
        /// A library that loads on glibc 2.28 and later (`NCCL_SRC_PORTABLE`).
        portable => PORTABLE;
        /// Also builds `libnccl_device.ltoir` (`NCCL_SRC_LTOIR`).
        ltoir => LTOIR;
        /// Compiles nothing and needs no CUDA. Linking then fails (`NCCL_SRC_HEADERS_ONLY`).
        headers_only => HEADERS_ONLY;
        /// Opens no socket (`NCCL_SRC_OFFLINE`, `CARGO_NET_OFFLINE`).
        offline => OFFLINE;
    }

    values! {
        /// GPU architectures, such as `80,90` or `9.0+PTX` (`NCCL_SRC_ARCHS`).
        archs: String => ARCHS;
        /// A release, such as `2.29.7` (`NCCL_SRC_VERSION`).
        release: String => VERSION;
        /// The path or URL of a source archive (`NCCL_SRC_ARCHIVE`).
        archive: OsString => ARCHIVE;
        /// The checksum of the source or of the prebuilt bundle (`NCCL_SRC_SHA256`).
        sha256: String => SHA256;
        /// A source tree, which is never written to (`NCCL_SRC_DIR`).
        source_dir: PathBuf => SOURCE_DIR;
        /// The URL or path of a git repository to take the source from (`NCCL_SRC_GIT`).
        git: String => GIT;
        /// A tag, branch, commit or `refs/pull/N/head` of that repository (`NCCL_SRC_REV`).
        rev: String => REV;
        /// An environment, wheel, prefix or library whose NCCL this build takes the place of (`NCCL_SRC_FOR`).
        in_place_of: PathBuf => FOR;
        /// A library of the same release to take unchanged device code from (`NCCL_SRC_KERNELS_FROM`).
        kernels_from: PathBuf => KERNELS_FROM;
        /// Text that joins the version that NCCL logs (`NCCL_SRC_LABEL`).
        label: String => LABEL;
        /// A bundle (path or URL) or prefix to use instead of compiling (`NCCL_SRC_PREBUILT`).
        prebuilt: OsString => PREBUILT;
        /// The cache folder, or `off` (`NCCL_SRC_CACHE`).
        cache: PathBuf => CACHE;
        /// A compiler cache such as `sccache` (`NCCL_SRC_LAUNCHER`).
        launcher: OsString => LAUNCHER;
        /// The CUDA compiler (`NVCC`).
        nvcc: PathBuf => NVCC;
        /// The C++ compiler (`CXX`).
        cxx: PathBuf => CXX;
    }

    /// The build files that say what is compiled, in place of the automatic choice (`NCCL_SRC_BUILD_SYSTEM`).
    pub fn build_system(self, build_system: BuildSystem) -> Self {
        self.set(table::BUILD_SYSTEM, build_system.to_string())
    }

    /// Adds calls that the library must serve, whatever is selected. The term `declared` stands for them.
    pub fn needs(mut self, needs: Kernels) -> Self {
        self.given.needs = Some(self.given.needs.unwrap_or_else(Kernels::none).joined(&needs));
        self
    }

    givens! { given:
        /// What to compile (`NCCL_SRC_KERNELS`).
        kernels(kernels: Kernels) => given.kernels = Some(kernels);
        /// Also builds `libnccl_static.a`, and makes the link metadata name it.
        static_library(static_library: bool) => given.static_library = static_library;
        /// Also builds `libnccl_device.bc`.
        bitcode(bitcode: bool) => given.bitcode = bitcode;
        /// Builds only the headers, and the device files and extras that are asked for.
        no_library(no_library: bool) => given.no_library = no_library;
        /// Also builds this folder of the source, such as a plugin's, as well as those in `NCCL_SRC_EXTRAS`.
        extra(folder: impl Into<String>) => given.extras.push(folder.into());
        /// The most compilers to run at once. Free memory may lower it.
        jobs(jobs: usize) => given.jobs = Some(jobs);
        /// The Rust target triple to build for.
        target(target: impl Into<String>) => given.target = Some(target.into());
        /// A folder to look for the source archive in, before the cache and the network.
        vendor_dir(folder: impl Into<PathBuf>) => given.vendor_dir = Some(folder.into());
        /// Adds a patch file, or a folder of them (`NCCL_SRC_PATCHES`).
        patch(path: impl Into<PathBuf>) => given.patches.push(path.into());
        /// Adds a commit, a range or a pull request to cherry-pick on top of the repository's commit (`NCCL_SRC_PICKS`).
        pick(rev: impl Into<String>) => given.picks.push(rev.into());
        /// Adds a flag for host code, after those in `CXXFLAGS`.
        cxxflag(flag: impl Into<String>) => given.flags.entry("CXXFLAGS").or_default().push(flag.into());
        /// Adds a flag for linking, after those in `LDFLAGS`.
        ldflag(flag: impl Into<String>) => given.flags.entry("LDFLAGS").or_default().push(flag.into());
        /// Adds a flag for nvcc, after those in `NVCC_APPEND_FLAGS`.
        nvccflag(flag: impl Into<String>) => given.flags.entry("NVCC_APPEND_FLAGS").or_default().push(flag.into());
        /// Also writes a compilation database that names the files of the source folder.
        compile_commands(path: impl Into<PathBuf>) => given.compile_commands = Some(path.into());
    }

    /// Sets an option of NCCL's Makefile, such as `TRACE` to `1`, as well as those in `NCCL_SRC_OPTIONS`.
    pub fn option(mut self, name: impl AsRef<str>, value: impl AsRef<str>) -> Self {
        self.given.options.push(format!("{}={}", name.as_ref(), value.as_ref()));
        self
    }

    /// Acts as though the environment had this variable. Setters still win.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.variables.insert(name.into(), value.into());
        self
    }

    /// Calls `observer` with each [`Event`], in place of the observer before it.
    pub fn on_event(mut self, observer: impl Fn(Event<'_>) + Send + Sync + 'static) -> Self {
        self.observer = Arc::new(observer);
        self
    }

    /// With the defaults that a library gives.
    pub(crate) fn context(&self) -> Context {
        let read = |given: &_, variables: &_| self.context_of(given, variables);
        replacement::with_defaults(&self.given, &self.variables, &read).announced()
    }

    fn context_of(&self, given: &Given, variables: &Variables) -> Context {
        Context::new(Settings::read(given, variables, self.in_build_script), &self.observer)
    }

    fn bare_context(&self) -> Context {
        self.context_of(&self.given, &self.variables).announced()
    }

    /// Decides what would be built, and compiles none of it. It runs the source's build files and generators.
    pub fn plan(&self) -> Result<Plan> {
        let context = self.context();
        pipeline::plan(&context).map_err(|error| context.blame(error))
    }

    /// Builds NCCL, or takes it from the cache, and installs it in `prefix`.
    /// Files there that an earlier build did not install are left alone.
    pub fn try_build(&self, prefix: impl AsRef<Path>) -> Result<Artifacts> {
        let prefix = prefix.as_ref();
        let in_home = prefix.strip_prefix("~").ok().and_then(|rest| Some(std::env::home_dir()?.join(rest)));
        let prefix = in_home.map_or_else(|| std::path::absolute(prefix).cannot("resolve", prefix), Ok)?;
        let context = self.context();
        pipeline::build(&context, &prefix).map_err(|error| context.blame(error))
    }
}

/// What cargo-nccl needs beyond the public API. It may change in any release.
#[doc(hidden)]
impl Build {
    /// Runs every check that does not rest on a failed one, and says what the build would give.
    pub fn doctor(&self) -> (Vec<Finding>, Result<Candidate>) {
        let mut checks = Checks { context: &self.context(), findings: Vec::new(), build_system: None };
        let candidate = doctor::run(&mut checks);
        (checks.findings, candidate)
    }

    /// Puts the checked source archive in each folder and in the cache. Returns its last path, and its checksum.
    pub fn vendor(&self, folders: &[&Path]) -> Result<(PathBuf, String)> {
        pipeline::source::vendor(&self.context(), folders)
    }

    /// Makes a git checkout of the source with its picks. Returns the error for the conflict at which it stopped.
    pub fn checkout(&self, folder: &Path) -> Result<Option<Error>> {
        pipeline::source::checkout(&self.context(), folder)
    }

    pub fn is_offline(&self) -> bool {
        self.context_of(&self.given, &self.variables).settings.source.offline
    }

    /// `None` if the cache is off.
    pub fn open_cache(&self) -> Option<Cache> {
        Cache::of(&self.bare_context().settings)
    }

    pub fn toolchains(&self) -> Toolchains {
        search::managed(&self.bare_context())
    }

    /// The CUDA toolkit that a build would use: its folder, links to its parts in the usual layout, and its major.
    pub fn toolkit(&self) -> Result<(PathBuf, PathBuf, u32)> {
        let context = self.bare_context();
        let toolkit = Toolkit::find(&context)?;
        Ok((toolkit.root.clone(), toolkit.parts().lay_out(&context)?, toolkit.version[0]))
    }
}
