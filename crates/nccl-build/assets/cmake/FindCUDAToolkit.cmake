# Hands the port the toolkit that nccl-build chose. CMake's own module may choose
# another, needs a libcudart.so that pip's wheels lack, and in 3.25 stops on CUDA 13.
set(CUDAToolkit_FOUND TRUE)
set(CUDAToolkit_VERSION "${NCCL_SRC_CUDA_VERSION}")
string(REPLACE "." ";" _parts "${CUDAToolkit_VERSION}")
list(GET _parts 0 CUDAToolkit_VERSION_MAJOR)
list(GET _parts 1 CUDAToolkit_VERSION_MINOR)
set(CUDAToolkit_INCLUDE_DIRS "${NCCL_SRC_CUDA}/include")
set(CUDAToolkit_LIBRARY_DIR "${NCCL_SRC_CUDA}/lib64")
set(CUDAToolkit_BIN_DIR "${NCCL_SRC_CUDA}/bin")

function(_nccl_src_import name path)
  if(NOT TARGET CUDA::${name})
    add_library(CUDA::${name} UNKNOWN IMPORTED)
    set_target_properties(CUDA::${name} PROPERTIES IMPORTED_LOCATION "${path}"
      INTERFACE_INCLUDE_DIRECTORIES "${CUDAToolkit_INCLUDE_DIRS}" SYSTEM OFF)
  endif()
endfunction()

# The runtime is static, as in the Makefile.
_nccl_src_import(cudart "${CUDAToolkit_LIBRARY_DIR}/libcudart_static.a")
_nccl_src_import(cuda_driver "${CUDAToolkit_LIBRARY_DIR}/stubs/libcuda.so")
_nccl_src_import(nvml "${CUDAToolkit_LIBRARY_DIR}/stubs/libnvidia-ml.so")
file(GLOB _libraries "${CUDAToolkit_LIBRARY_DIR}/lib*.so" "${CUDAToolkit_LIBRARY_DIR}/lib*.a")
foreach(_path IN LISTS _libraries)
  string(REGEX REPLACE ".*/lib([^/.]+)[^/]*$" "\\1" _name "${_path}")
  _nccl_src_import(${_name} "${_path}")
endforeach()
