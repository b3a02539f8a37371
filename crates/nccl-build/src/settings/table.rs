//! Every variable that the engine reads, with its flag, its setter and its effect.

/// What a setting can change.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    /// The library. The setting is in the cache key, and a prebuilt library must agree with it.
    Output,
    /// The library too, but it may be meant for other software. A prebuilt library that differs gets a warning.
    SharedOutput,
    /// Which tool runs. The tool's identity is in the cache key where it can reach the output.
    Tool,
    /// How the work is done, and never what comes out.
    Process,
}

/// One setting.
#[derive(Clone, Copy, Debug)]
pub struct Setting {
    /// Its variable.
    pub variable: &'static str,
    /// Its flag in `cargo nccl`, or nothing.
    pub flag: &'static str,
    /// Its method on `Build`, or nothing.
    pub setter: &'static str,
    /// What it can change.
    pub effect: Effect,
}

macro_rules! settings {
    ($($name:ident = $variable:literal, $flag:literal, $setter:literal, $effect:ident;)+) => {
        $(pub(crate) const $name: &Setting =
            &Setting { variable: $variable, flag: $flag, setter: $setter, effect: Effect::$effect };)+
        /// Every setting.
        pub const SETTINGS: &[&Setting] = &[$($name),+];
    };
}

settings! {
    ARCHS = "NCCL_SRC_ARCHS", "--arch", "archs", Output;
    CMAKE_ARCHS = "CUDAARCHS", "", "", Output;
    CANDLE_ARCHS = "CUDA_COMPUTE_CAP", "", "", Output;
    TORCH_ARCHS = "TORCH_CUDA_ARCH_LIST", "", "", Output;
    GENCODE = "NVCC_GENCODE", "", "", Output;
    KERNELS = "NCCL_SRC_KERNELS", "--kernels", "kernels", Output;
    BUILD_SYSTEM = "NCCL_SRC_BUILD_SYSTEM", "--build-system", "build_system", Output;
    OPTIONS = "NCCL_SRC_OPTIONS", "--option", "option", Output;
    STOCK = "NCCL_SRC_STOCK", "--stock", "stock", Output;
    FAST_COMPILE = "NCCL_SRC_FAST_COMPILE", "--fast-compile", "fast_compile", Output;
    DEBUG_INFO = "NCCL_SRC_DEBUG_INFO", "--debug-info", "debug_info", Output;
    PORTABLE = "NCCL_SRC_PORTABLE", "--portable", "portable", Output;
    VERSION = "NCCL_SRC_VERSION", "--release", "release", Output;
    ARCHIVE = "NCCL_SRC_ARCHIVE", "--archive", "archive", Output;
    SHA256 = "NCCL_SRC_SHA256", "--sha256", "sha256", Output;
    SOURCE_DIR = "NCCL_SRC_DIR", "--source-dir", "source_dir", Output;
    GIT = "NCCL_SRC_GIT", "--git", "git", Output;
    REV = "NCCL_SRC_REV", "--rev", "rev", Output;
    PICKS = "NCCL_SRC_PICKS", "--pick", "pick", Output;
    FOR = "NCCL_SRC_FOR", "--for", "in_place_of", Output;
    KERNELS_FROM = "NCCL_SRC_KERNELS_FROM", "--kernels-from", "kernels_from", Output;
    LABEL = "NCCL_SRC_LABEL", "--label", "label", Output;
    LTOIR = "NCCL_SRC_LTOIR", "--ltoir", "ltoir", Output;
    EXTRAS = "NCCL_SRC_EXTRAS", "--extra", "extra", Output;
    PATCHES = "NCCL_SRC_PATCHES", "--patches", "patch", Output;
    TOOLCHAIN = "NCCL_SRC_TOOLCHAIN", "", "", Output;

    CXXFLAGS = "CXXFLAGS", "", "cxxflag", SharedOutput;
    CPPFLAGS = "CPPFLAGS", "", "", SharedOutput;
    LDFLAGS = "LDFLAGS", "", "ldflag", SharedOutput;
    NVCC_PREPEND_FLAGS = "NVCC_PREPEND_FLAGS", "", "", SharedOutput;
    NVCC_APPEND_FLAGS = "NVCC_APPEND_FLAGS", "", "nvccflag", SharedOutput;
    CUDAFLAGS = "CUDAFLAGS", "", "", SharedOutput;
    PASS_ENV = "NCCL_SRC_PASS_ENV", "", "", SharedOutput;

    NVCC = "NVCC", "", "nvcc", Tool;
    CUDACXX = "CUDACXX", "", "", Tool;
    CUDA_HOME = "CUDA_HOME", "", "", Tool;
    CUDA_PATH = "CUDA_PATH", "", "", Tool;
    CUDA_ROOT = "CUDA_ROOT", "", "", Tool;
    CMAKE_CUDA_ROOT = "CUDAToolkit_ROOT", "", "", Tool;
    CUDA_INC = "CUDA_INC", "", "", Tool;
    CUDA_LIB = "CUDA_LIB", "", "", Tool;
    CUDART_DIR = "NCCL_SRC_CUDART_DIR", "", "", Tool;
    CXX = "CXX", "", "cxx", Tool;
    CCBIN = "NVCC_CCBIN", "", "", Tool;
    CMAKE_CCBIN = "CUDAHOSTCXX", "", "", Tool;
    CLANG = "NCCL_SRC_CLANG", "", "", Tool;
    CMAKE = "CMAKE", "", "", Tool;
    GENERATOR = "CMAKE_GENERATOR", "", "", Tool;
    LAUNCHER = "NCCL_SRC_LAUNCHER", "--launcher", "launcher", Tool;
    CMAKE_CUDA_LAUNCHER = "CMAKE_CUDA_COMPILER_LAUNCHER", "", "", Tool;
    TOOLCHAINS_DIR = "NCCL_SRC_TOOLCHAINS_DIR", "", "", Tool;

    PREBUILT = "NCCL_SRC_PREBUILT", "", "prebuilt", Process;
    HEADERS_ONLY = "NCCL_SRC_HEADERS_ONLY", "", "headers_only", Process;
    OFFLINE = "NCCL_SRC_OFFLINE", "--offline", "offline", Process;
    CARGO_OFFLINE = "CARGO_NET_OFFLINE", "", "", Process;
    DOWNLOAD_TIMEOUT = "NCCL_SRC_DOWNLOAD_TIMEOUT", "", "", Process;
    CACHE = "NCCL_SRC_CACHE", "--cache", "cache", Process;
    CACHE_SIZE = "NCCL_SRC_CACHE_SIZE", "", "", Process;
    MAX_JOBS = "MAX_JOBS", "", "", Process;
    CMAKE_JOBS = "CMAKE_BUILD_PARALLEL_LEVEL", "", "", Process;
    DOCS_RS = "DOCS_RS", "", "", Process;
    DEV_DEFAULTS = "NCCL_SRC_DEV_DEFAULTS", "", "", Process;
}
