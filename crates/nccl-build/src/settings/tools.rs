//! The settings that say which tools to use.

use super::reader::{Named, Reader};
use super::{compilers, environment, environment::ToolEnvironment, table};
use crate::{model::Target, prelude::*};

pub(crate) struct ToolSettings {
    pub search_path: Vec<PathBuf>,
    /// `LD_LIBRARY_PATH`.
    pub loader_path: Vec<PathBuf>,
    pub nvcc: Option<Named>,
    pub toolchain: Option<String>,
    pub cuda_home: Option<Named>,
    pub conda_prefix: Option<PathBuf>,
    pub virtual_env: Option<PathBuf>,
    pub cuda_inc: Option<Named>,
    pub cuda_lib: Option<Named>,
    pub cudart_dir: Option<Named>,
    pub windows_cudart_dir: Option<Named>,
    /// For Linux. In a build for Windows, only nvcc uses it.
    pub cxx: Option<Named>,
    pub mingw: Option<Named>,
    /// The compiler that was named for nvcc alone.
    pub nvccs_cxx: Option<Named>,
    /// The `ccache` of `CXX="ccache g++"`.
    pub cxx_wrapper: Option<Named>,
    pub clang: Option<Named>,
    pub cmake: Option<Named>,
    pub generator: Option<String>,
    pub launcher: Option<Named>,
    pub toolchains_dir: Option<PathBuf>,
    pub temporary_dir: Option<PathBuf>,
    pub environment: ToolEnvironment,
}

pub(super) fn read(reader: &mut Reader<'_>, target: &Target, user_cache_dir: Option<&Path>) -> ToolSettings {
    let [mut cxx, cxx_wrapper] = compilers::compiler(reader, target);
    let nvccs_cxx = compilers::nvccs_compiler(reader, target);
    let mut cudart_dir = reader.folder(table::CUDART_DIR);
    let usual_toolchains = user_cache_dir.map(|folder| folder.join("toolchains"));
    let homes = [table::CUDA_HOME, table::CUDA_PATH, table::CUDA_ROOT, table::CMAKE_CUDA_ROOT];
    let folders = |name| std::env::split_paths(reader.unwatched(name).unwrap_or_default());
    ToolSettings {
        search_path: folders("PATH").filter(|dir| dir.is_absolute()).collect(),
        loader_path: folders("LD_LIBRARY_PATH").collect(),
        nvcc: reader.program(table::NVCC).or_else(|| reader.program(table::CUDACXX)),
        toolchain: reader.text(table::TOOLCHAIN),
        cuda_home: homes.into_iter().find_map(|setting| reader.folder(setting)),
        conda_prefix: reader.unwatched("CONDA_PREFIX").map(PathBuf::from),
        virtual_env: reader.unwatched("VIRTUAL_ENV").map(PathBuf::from),
        cuda_inc: reader.folder(table::CUDA_INC),
        cuda_lib: reader.folder(table::CUDA_LIB),
        windows_cudart_dir: cudart_dir.take_if(|_| target.is_windows()),
        cudart_dir,
        mingw: cxx.take_if(|_| target.is_windows()),
        cxx: cxx.or(nvccs_cxx.clone()),
        nvccs_cxx,
        cxx_wrapper,
        clang: reader.program(table::CLANG),
        cmake: reader.program(table::CMAKE),
        generator: reader.text(table::GENERATOR),
        launcher: reader.program(table::LAUNCHER).or_else(|| reader.program(table::CMAKE_CUDA_LAUNCHER)),
        toolchains_dir: reader.path(table::TOOLCHAINS_DIR).or(usual_toolchains),
        temporary_dir: reader.unwatched("TMPDIR").map(PathBuf::from),
        environment: environment::read(reader),
    }
}
