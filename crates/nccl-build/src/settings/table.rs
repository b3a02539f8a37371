//! Every variable that the engine reads, with its flag and its setter.

/// With its flag in `cargo nccl` and its method on `Build`, each of which may be empty.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Setting {
    pub variable: &'static str,
    pub flag: &'static str,
    pub setter: &'static str,
}

macro_rules! settings {
    ($($name:ident = $variable:literal, $flag:literal, $setter:literal;)+) => {
        $(pub(crate) const $name: &Setting = &Setting { variable: $variable, flag: $flag, setter: $setter };)+
        /// Every setting.
        pub const SETTINGS: &[&Setting] = &[$($name),+];
    };
}

settings! {
    ARCHS = "NCCL_SRC_ARCHS", "--arch", "archs";
    CMAKE_ARCHS = "CUDAARCHS", "", "";
    CANDLE_ARCHS = "CUDA_COMPUTE_CAP", "", "";
    TORCH_ARCHS = "TORCH_CUDA_ARCH_LIST", "", "";
    GENCODE = "NVCC_GENCODE", "", "";
    KERNELS = "NCCL_SRC_KERNELS", "--kernels", "kernels";
    BUILD_SYSTEM = "NCCL_SRC_BUILD_SYSTEM", "--build-system", "build_system";
    OPTIONS = "NCCL_SRC_OPTIONS", "--option", "option";
    STOCK = "NCCL_SRC_STOCK", "--stock", "stock";
    FAST_COMPILE = "NCCL_SRC_FAST_COMPILE", "--fast-compile", "fast_compile";
    DEBUG_INFO = "NCCL_SRC_DEBUG_INFO", "--debug-info", "debug_info";
    PORTABLE = "NCCL_SRC_PORTABLE", "--portable", "portable";
    VERSION = "NCCL_SRC_VERSION", "--release", "release";
    ARCHIVE = "NCCL_SRC_ARCHIVE", "--archive", "archive";
    SHA256 = "NCCL_SRC_SHA256", "--sha256", "sha256";
    SOURCE_DIR = "NCCL_SRC_DIR", "--source-dir", "source_dir";
    GIT = "NCCL_SRC_GIT", "--git", "git";
    REV = "NCCL_SRC_REV", "--rev", "rev";
    PICKS = "NCCL_SRC_PICKS", "--pick", "pick";
    FOR = "NCCL_SRC_FOR", "--for", "in_place_of";
    KERNELS_FROM = "NCCL_SRC_KERNELS_FROM", "--kernels-from", "kernels_from";
    LABEL = "NCCL_SRC_LABEL", "--label", "label";
    LTOIR = "NCCL_SRC_LTOIR", "--ltoir", "ltoir";
    EXTRAS = "NCCL_SRC_EXTRAS", "--extra", "extra";
    PATCHES = "NCCL_SRC_PATCHES", "--patches", "patch";
    TOOLCHAIN = "NCCL_SRC_TOOLCHAIN", "", "";

    CXXFLAGS = "CXXFLAGS", "", "cxxflag";
    CPPFLAGS = "CPPFLAGS", "", "";
    LDFLAGS = "LDFLAGS", "", "ldflag";
    NVCC_PREPEND_FLAGS = "NVCC_PREPEND_FLAGS", "", "";
    NVCC_APPEND_FLAGS = "NVCC_APPEND_FLAGS", "", "nvccflag";
    CUDAFLAGS = "CUDAFLAGS", "", "";
    PASS_ENV = "NCCL_SRC_PASS_ENV", "", "";

    NVCC = "NVCC", "", "nvcc";
    CUDACXX = "CUDACXX", "", "";
    CUDA_HOME = "CUDA_HOME", "", "";
    CUDA_PATH = "CUDA_PATH", "", "";
    CUDA_ROOT = "CUDA_ROOT", "", "";
    CMAKE_CUDA_ROOT = "CUDAToolkit_ROOT", "", "";
    CUDA_INC = "CUDA_INC", "", "";
    CUDA_LIB = "CUDA_LIB", "", "";
    CUDART_DIR = "NCCL_SRC_CUDART_DIR", "", "";
    CXX = "CXX", "", "cxx";
    CCBIN = "NVCC_CCBIN", "", "";
    CMAKE_CCBIN = "CUDAHOSTCXX", "", "";
    CLANG = "NCCL_SRC_CLANG", "", "";
    CMAKE = "CMAKE", "", "";
    GENERATOR = "CMAKE_GENERATOR", "", "";
    LAUNCHER = "NCCL_SRC_LAUNCHER", "--launcher", "launcher";
    CMAKE_CUDA_LAUNCHER = "CMAKE_CUDA_COMPILER_LAUNCHER", "", "";
    TOOLCHAINS_DIR = "NCCL_SRC_TOOLCHAINS_DIR", "", "";

    PREBUILT = "NCCL_SRC_PREBUILT", "", "prebuilt";
    HEADERS_ONLY = "NCCL_SRC_HEADERS_ONLY", "", "headers_only";
    OFFLINE = "NCCL_SRC_OFFLINE", "--offline", "offline";
    CARGO_OFFLINE = "CARGO_NET_OFFLINE", "", "";
    DOWNLOAD_TIMEOUT = "NCCL_SRC_DOWNLOAD_TIMEOUT", "", "";
    CACHE = "NCCL_SRC_CACHE", "--cache", "cache";
    CACHE_SIZE = "NCCL_SRC_CACHE_SIZE", "", "";
    MAX_JOBS = "MAX_JOBS", "", "";
    CMAKE_JOBS = "CMAKE_BUILD_PARALLEL_LEVEL", "", "";
    DOCS_RS = "DOCS_RS", "", "";
    DEV_DEFAULTS = "NCCL_SRC_DEV_DEFAULTS", "", "";
}
