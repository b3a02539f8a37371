//! The command line's arguments, and the `Build` that they describe.

use std::{
    ffi::OsString,
    num::NonZeroUsize,
    path::{Path, PathBuf},
};

use clap::{Args, Parser, Subcommand};
use nccl_build::{Build, BuildSystem, Error, Kernels, internal::Result};

use crate::{output::Output, project};

pub const DEFAULT_VENDOR_DIR: &str = "vendor";
const DEFAULT_PREFIX: &str = "target/nccl";

/// Build NVIDIA's NCCL from source
#[derive(Parser)]
#[command(
    version,
    bin_name = "cargo nccl",
    after_help = "\
Examples:
  cargo nccl toolchain install 13.0
  cargo nccl build --for .venv --pick COMMIT --prefix ./nccl
  cargo nccl build --arch 90 --kernels llm --prefix ./nccl
  eval \"$(cargo nccl env ./nccl)\""
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Print the result as JSON
    #[arg(long, global = true, help_heading = "Output")]
    pub json: bool,
    /// Print only results, warnings and errors
    #[arg(long, short, global = true, help_heading = "Output")]
    pub quiet: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Build NCCL into a prefix, and print its path
    Build(BuildCommand),
    /// Show what `build` would do, and compile nothing
    Plan(BuildArgs),
    /// Make a git checkout of the source with its picks, stopped at the first conflict
    Checkout(CheckoutArgs),
    /// Put the checked source archive in a folder, for offline builds
    Vendor(VendorArgs),
    /// Check the tools and settings, and report every problem with its fix
    Doctor(BuildArgs),
    /// Print the kernel selection that a program needs, from a run of it or from its logs
    Trace(TraceArgs),
    /// Install CUDA, CMake, Ninja, clang or the portable compiler in your cache folder
    #[command(subcommand)]
    Toolchain(ToolchainAction),
    /// Print the variables by which other tools find a prefix and a CUDA toolkit
    Env(PrefixArg),
    /// Show how a prefix, bundle, wheel or libnccl.so was built, and check its files
    Inspect(PrefixArg),
    /// Check on this machine's GPUs that a library is right, and as fast as another
    Verify(VerifyArgs),
    /// Write a prefix as a bundle for NCCL_SRC_PREBUILT, or as a Python wheel
    Pack(PackArgs),
    /// List or prune the build cache
    Cache(CacheArgs),
}

#[derive(Args)]
pub struct BuildCommand {
    /// Also write a compilation database that names the files of --source-dir, for clangd
    #[arg(long, value_name = "FILE")]
    pub compile_commands: Option<PathBuf>,
    #[command(flatten)]
    pub build: BuildArgs,
}

#[derive(Args)]
pub struct CheckoutArgs {
    /// A new or empty folder
    pub dir: PathBuf,
    #[command(flatten)]
    pub source: SourceArgs,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct TraceArgs {
    /// Logs of a run with NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=COLL, or `-` for standard input
    #[arg(long, value_name = "FILE", num_args = 1..)]
    pub log: Vec<PathBuf>,
    /// The program to run, and its arguments. Its output goes to standard error
    #[arg(last = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
}

#[derive(Args)]
#[command(after_help = "Exits with 0 if all is right, 1 if not, and 77 if there is no GPU.")]
pub struct VerifyArgs {
    #[command(flatten)]
    pub prefix: PrefixArg,
    /// Also time it against this prefix or libnccl.so.2, such as a --stock build
    #[arg(long, value_name = "PATH")]
    pub against: Option<PathBuf>,
    /// Draw the timings
    #[arg(long, value_name = "FILE.svg", requires = "against")]
    pub plot: Option<PathBuf>,
    /// The slowdown that still passes
    #[arg(long, value_name = "PERCENT", default_value_t = 1.0, requires = "against")]
    pub tolerance: f64,
    /// How many ranks to run [default: one on each GPU, and at least 2]
    #[arg(long, value_parser = clap::value_parser!(u16).range(2..))]
    pub ranks: Option<u16>,
    /// Be one rank of a job that srun, mpirun or torchrun started
    #[arg(long, conflicts_with = "ranks")]
    pub ranks_from_env: bool,
    /// Where rank 0 waits for the others [default: from the launcher]
    #[arg(long, value_name = "HOST[:PORT]", requires = "ranks_from_env")]
    pub meet_at: Option<String>,
    /// Make only the runs whose names contain this, such as `Tree`, `sockets` or `timing`
    #[arg(long, value_name = "TEXT")]
    pub only: Option<String>,
    /// Make each call in every shape in every run, which takes several times as long
    #[arg(long)]
    pub thorough: bool,
    /// Seconds without progress that count as a hang, and that a job's ranks wait for each other
    #[arg(long, default_value_t = 30, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(1..1 << 32))]
    pub timeout: u64,
}

#[derive(Args)]
pub struct BuildArgs {
    /// Where to install
    #[arg(long, value_name = "DIR", default_value = DEFAULT_PREFIX)]
    pub prefix: PathBuf,
    /// GPU architectures: 90, "8.0 9.0+PTX", hopper, native, all [env: NCCL_SRC_ARCHS]
    #[arg(long, visible_alias = "archs", value_name = "LIST", allow_hyphen_values = true)]
    arch: Vec<String>,
    /// What to compile: default, all, pytorch, llm, smoke, declared, or terms such as "llm all_reduce:max:i64 -nvls" [env: NCCL_SRC_KERNELS]
    #[arg(long, value_name = "TERMS", allow_hyphen_values = true)]
    kernels: Vec<String>,
    /// Take unchanged device code from this library, prefix, bundle, wheel or Python environment [env: NCCL_SRC_KERNELS_FROM]
    #[arg(long, value_name = "PATH")]
    kernels_from: Option<PathBuf>,
    /// Also build libnccl_static.a
    #[arg(long = "static")]
    static_library: bool,
    /// Also build libnccl_device.bc, which needs clang 20 or later
    #[arg(long)]
    bitcode: bool,
    /// Also build libnccl_device.ltoir, for nvJitLink and numba-cuda [env: NCCL_SRC_LTOIR]
    #[arg(long)]
    ltoir: bool,
    /// Also build this folder of the source, such as a plugin's; `plan` lists them [env: NCCL_SRC_EXTRAS]
    #[arg(long, value_name = "FOLDER")]
    extra: Vec<String>,
    /// Build only the headers, and the device files and extras that you ask for
    #[arg(long)]
    no_library: bool,
    /// Text that joins the version that NCCL logs, such as site1 [env: NCCL_SRC_LABEL]
    #[arg(long, value_name = "TEXT")]
    label: Option<String>,
    /// Upstream and your patches, by the source's Makefile, with nothing of ours [env: NCCL_SRC_STOCK]
    #[arg(long)]
    stock: bool,
    /// Less optimised device code, for development [env: NCCL_SRC_FAST_COMPILE]
    #[arg(long)]
    fast_compile: bool,
    /// Host debug info and device line numbers [env: NCCL_SRC_DEBUG_INFO]
    #[arg(long)]
    debug_info: bool,
    /// A library that loads on glibc 2.28 and later [env: NCCL_SRC_PORTABLE]
    #[arg(long)]
    portable: bool,
    /// What drives the compilers [default: auto] [env: NCCL_SRC_BUILD_SYSTEM]
    #[arg(long, value_name = "NAME", value_parser = ["auto", "cmake", "make"])]
    build_system: Option<String>,
    /// An option of NCCL's Makefile, such as TRACE=1 [env: NCCL_SRC_OPTIONS]
    #[arg(long, value_name = "NAME=VALUE")]
    option: Vec<String>,
    /// Cross-compile, for aarch64-unknown-linux-gnu
    #[arg(long, value_name = "TRIPLE")]
    target: Option<String>,
    /// The most compilers to run at once [default: one per core, within free memory]
    #[arg(long, short, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// A compiler cache such as sccache, which may have a cluster [env: NCCL_SRC_LAUNCHER]
    #[arg(long, value_name = "PROGRAM")]
    launcher: Option<OsString>,
    #[command(flatten)]
    pub source: SourceArgs,
    /// Your own source tree, which is never written to [env: NCCL_SRC_DIR]
    #[arg(long, value_name = "DIR", conflicts_with_all = ["archive", "git"])]
    source_dir: Option<PathBuf>,
    /// Patch files, or folders of them, separated by `:` [env: NCCL_SRC_PATCHES]
    #[arg(long, value_name = "PATHS")]
    patches: Vec<OsString>,
    #[command(flatten)]
    features: project::FeatureArgs,
}

#[derive(Args)]
#[command(next_help_heading = "Source")]
pub struct SourceArgs {
    /// Build what takes the place of the NCCL in this environment, wheel, prefix or library. `doctor` also takes a program, and checks that the build can serve it [env: NCCL_SRC_FOR]
    #[arg(long = "for", value_name = "PATH")]
    pub replaces: Option<PathBuf>,
    /// An NCCL release, such as 2.30.7 [env: NCCL_SRC_VERSION]
    #[arg(long, value_name = "VERSION")]
    release: Option<String>,
    /// The path or URL of a source archive [env: NCCL_SRC_ARCHIVE]
    #[arg(long, value_name = "PATH|URL")]
    archive: Option<OsString>,
    /// The URL or path of a git repository [env: NCCL_SRC_GIT]
    #[arg(long, value_name = "URL", conflicts_with = "archive")]
    git: Option<String>,
    /// A tag, branch, commit or refs/pull/N/head of that repository [env: NCCL_SRC_REV]
    #[arg(long, value_name = "REV")]
    rev: Option<String>,
    /// A commit, a range A..B, a pull request's number, or the URL of one of them, to cherry-pick [env: NCCL_SRC_PICKS]
    #[arg(long, value_name = "REV")]
    pick: Vec<String>,
    /// The archive's checksum [env: NCCL_SRC_SHA256]
    #[arg(long, value_name = "HEX")]
    sha256: Option<String>,
    /// Open no socket [env: NCCL_SRC_OFFLINE]
    #[arg(long)]
    offline: bool,
    /// The cache folder, or `off` [env: NCCL_SRC_CACHE]
    #[arg(long, value_name = "DIR")]
    cache: Option<PathBuf>,
}

#[derive(Args)]
pub struct VendorArgs {
    /// The folder to put it in [default: vendor, and vendor/.nccl-src, which `cargo vendor` leaves alone]
    pub dir: Option<PathBuf>,
    #[command(flatten)]
    pub source: SourceArgs,
}

#[derive(Args)]
pub struct PrefixArg {
    /// A folder that `build` filled
    #[arg(value_name = "PREFIX", default_value = DEFAULT_PREFIX)]
    path: PathBuf,
    /// The same, as `build` takes it
    #[arg(long, value_name = "DIR", conflicts_with = "path")]
    prefix: Option<PathBuf>,
}

impl PrefixArg {
    pub fn path(&self) -> &Path {
        self.prefix.as_ref().unwrap_or(&self.path)
    }
}

#[derive(Args)]
pub struct PackArgs {
    #[command(flatten)]
    pub prefix: PrefixArg,
    /// Write a wheel that takes the place of NVIDIA's nvidia-nccl-cu12 or -cu13
    #[arg(long)]
    pub wheel: bool,
    /// Write the debug info and its source apart, in an archive next to it
    #[arg(long)]
    pub split_debug: bool,
    /// The file to write (.tar.gz, .tgz or .whl), or a folder to write it in
    #[arg(long, short, value_name = "PATH", default_value = ".")]
    pub output: PathBuf,
}

#[derive(Subcommand)]
pub enum ToolchainAction {
    /// Install a toolchain. A CUDA version brings CMake and Ninja too
    Install {
        /// A CUDA version such as 13.0 or 12.9, clang, cmake or portable
        #[arg(required = true)]
        names: Vec<String>,
        /// Also get this target's CUDA runtime, for cross-compiling
        #[arg(long, value_name = "TRIPLE")]
        target: Option<String>,
        /// Also get CUDA libraries that other crates link, with CUDA 13
        #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = ["cublas", "curand", "nvrtc"])]
        with: Vec<String>,
    },
    /// Show what is installed and what can be
    List,
}

#[derive(Args)]
pub struct CacheArgs {
    #[command(subcommand)]
    pub action: Option<CacheAction>,
    /// The cache folder [env: NCCL_SRC_CACHE]
    #[arg(long, value_name = "DIR", global = true)]
    pub cache: Option<PathBuf>,
}

#[derive(Subcommand)]
pub enum CacheAction {
    /// Show what is in the cache (the default)
    List,
    /// Remove builds and objects, least recently used first. Built projects keep working
    Prune {
        /// Stop when this much is left, such as 2G
        #[arg(long, value_name = "SIZE", default_value = "0")]
        max_size: String,
        /// Remove source archives too
        #[arg(long, conflicts_with = "max_size")]
        all: bool,
    },
}

/// Calls a setter only when its flag was given, so that the variable counts otherwise.
pub fn set<T>(build: Build, setter: fn(Build, T) -> Build, value: Option<T>) -> Build {
    match value {
        Some(value) => setter(build, value),
        None => build,
    }
}

impl SourceArgs {
    pub fn to_build(&self, output: &Output) -> Result<Build> {
        let mut build = project::configured()?.on_event(output.observer()).vendor_dir(DEFAULT_VENDOR_DIR);
        build = set(build, Build::in_place_of, self.replaces.as_ref());
        build = set(build, Build::release, self.release.as_ref());
        build = set(build, Build::archive, self.archive.as_ref());
        build = set(build, Build::git, self.git.as_ref());
        build = set(build, Build::rev, self.rev.as_ref());
        build = self.pick.iter().fold(build, Build::pick);
        build = set(build, Build::sha256, self.sha256.as_ref());
        build = set(build, Build::offline, self.offline.then_some(true));
        Ok(set(build, Build::cache, self.cache.as_ref()))
    }
}

impl BuildArgs {
    pub fn to_build(&self, output: &Output) -> Result<Build> {
        let kernels = (!self.kernels.is_empty()).then(|| self.kernels.join(" ").parse::<Kernels>());
        let build = self.source.to_build(output)?;
        let features = self.features.of_nccl_src(build.is_offline(), output)?;
        let has = |name: &str| features.iter().any(|feature| feature == name);
        // NCCL_SRC_HEADERS_ONLY is for build scripts. Here a build is what was asked for.
        let mut build = build.headers_only(false).needs(Kernels::from_features(&features));
        build = build
            .static_library(self.static_library || has("static"))
            .bitcode(self.bitcode || has("bitcode"));
        build = self.extra.iter().fold(build.no_library(self.no_library), Build::extra);
        build = set(build, Build::ltoir, (self.ltoir || has("ltoir")).then_some(true));
        build = set(build, Build::label, self.label.as_ref());
        build = set(build, Build::portable, self.portable.then_some(true));
        build = match self.build_system.as_deref() {
            Some("cmake") => build.build_system(BuildSystem::CMake),
            Some("make") => build.build_system(BuildSystem::Make),
            Some(auto) => build.env("NCCL_SRC_BUILD_SYSTEM", auto),
            None => build,
        };
        for option in &self.option {
            let no_value = || {
                Error::new(
                    format!("--option `{option}` is not NAME=VALUE"),
                    format!("write it like {option}=1"),
                )
            };
            let (name, value) = option.split_once('=').ok_or_else(no_value)?;
            build = build.option(name, value);
        }
        build = set(build, Build::archs, (!self.arch.is_empty()).then(|| self.arch.join(" ")));
        build = set(build, Build::kernels, kernels.transpose()?);
        build = set(build, Build::kernels_from, self.kernels_from.as_ref());
        build = set(build, Build::stock, self.stock.then_some(true));
        build = set(build, Build::fast_compile, self.fast_compile.then_some(true));
        build = set(build, Build::debug_info, self.debug_info.then_some(true));
        build = set(build, Build::target, self.target.as_ref());
        build = set(build, Build::jobs, self.jobs.map(NonZeroUsize::get));
        build = set(build, Build::launcher, self.launcher.as_ref());
        build = set(build, Build::source_dir, self.source_dir.as_ref());
        // A file's own name may hold the separator.
        let split = |list: &OsString| match Path::new(list).exists() {
            true => vec![list.into()],
            false => std::env::split_paths(list).collect(),
        };
        Ok(self.patches.iter().flat_map(split).fold(build, Build::patch))
    }
}
