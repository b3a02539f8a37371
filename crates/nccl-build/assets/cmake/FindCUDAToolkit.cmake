# Hands the port the toolkit that nccl-build chose. CMake's own module may choose
# another, needs a libcudart.so that pip's wheels lack, and in 3.25 stops on CUDA 13.
set(CUDAToolkit_FOUND TRUE)
set(CUDAToolkit_VERSION "${NCCL_SRC_CUDA_VERSION}")
string(REPLACE "." ";" _parts "${CUDAToolkit_VERSION}")
list(GET _parts 0 CUDAToolkit_VERSION_MAJOR)
list(GET _parts 1 CUDAToolkit_VERSION_MINOR)
set(CUDAToolkit_INCLUDE_DIRS "${NCCL_SRC_CUDA_INCLUDE}")
set(CUDAToolkit_LIBRARY_DIR "${NCCL_SRC_CUDA_LIB}")

foreach(_name IN ITEMS cudart cudart_static)
  if(NOT TARGET CUDA::${_name})
    add_library(CUDA::${_name} STATIC IMPORTED)
    set_target_properties(CUDA::${_name} PROPERTIES
      IMPORTED_LOCATION "${NCCL_SRC_CUDA_LIB}/libcudart_static.a")
  endif()
endforeach()
