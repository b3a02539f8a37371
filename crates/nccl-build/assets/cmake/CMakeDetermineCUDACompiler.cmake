# Tells CMake what nccl-build knows of nvcc. CMake compiles no CUDA here, and its own
# probes would take longer than all else that comes before the first compile.
set(CMAKE_CUDA_COMPILER_ID NVIDIA)
set(CMAKE_CUDA_COMPILER_VERSION "${NCCL_SRC_CUDA_VERSION}")
set(CMAKE_CUDA_COMPILER_TOOLKIT_VERSION "${NCCL_SRC_CUDA_VERSION}")
set(CMAKE_CUDA_COMPILER_TOOLKIT_ROOT "${NCCL_SRC_CUDA}")
# No real default, so that CMake always names the standard that the port asks for.
set(CMAKE_CUDA_STANDARD_COMPUTED_DEFAULT 03)
set(CMAKE_CUDA_EXTENSIONS_COMPUTED_DEFAULT OFF)
configure_file("${CMAKE_ROOT}/Modules/CMakeCUDACompiler.cmake.in"
  "${CMAKE_PLATFORM_INFO_DIR}/CMakeCUDACompiler.cmake" @ONLY)
# These come with the C++ compiler, which CMake may look at later.
file(APPEND "${CMAKE_PLATFORM_INFO_DIR}/CMakeCUDACompiler.cmake"
  "unset(CMAKE_AR)\nunset(CMAKE_RANLIB)\nunset(CMAKE_LINKER)\n")
set(CMAKE_CUDA_COMPILER_ENV_VAR CUDACXX)
