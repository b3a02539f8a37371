# Defines NCCL::nccl, and NCCL::nccl_static where the static library was built.
get_filename_component(_nccl_root "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
set(NCCL_VERSION "@VERSION@")
set(NCCL_INCLUDE_DIRS "${_nccl_root}/include")
set(NCCL_LIBRARIES NCCL::nccl)

# nccl.h includes the CUDA runtime's headers. Nothing else of the toolkit is needed.
find_path(NCCL_CUDA_INCLUDE_DIR cuda_runtime.h
  HINTS ${CUDAToolkit_INCLUDE_DIRS} ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES} ${CUDAToolkit_ROOT}
    ENV CUDAToolkit_ROOT ENV CUDA_HOME ENV CUDA_PATH ENV NCCL_CUDA_INCLUDE_DIR ENV CONDA_PREFIX
  PATHS /usr/local/cuda /opt/cuda
  PATH_SUFFIXES include "targets/${CMAKE_SYSTEM_PROCESSOR}-linux/include" targets/sbsa-linux/include)
set(_nccl_includes "${NCCL_INCLUDE_DIRS}")
if(NCCL_CUDA_INCLUDE_DIR)
  list(APPEND _nccl_includes "${NCCL_CUDA_INCLUDE_DIR}")
elseif(NOT ${CMAKE_FIND_PACKAGE_NAME}_FIND_QUIETLY)
  # Not an error, since the project may add that folder itself.
  message(WARNING "nccl.h includes cuda_runtime.h, which was not found. Set CUDAToolkit_ROOT or CUDA_HOME "
    "to a CUDA toolkit, as `cargo nccl env` does.")
endif()

if(NOT TARGET NCCL::nccl)
  add_library(NCCL::nccl SHARED IMPORTED)
  set_target_properties(NCCL::nccl PROPERTIES
    IMPORTED_LOCATION "${_nccl_root}/@LIBRARY@"
    IMPORTED_SONAME "libnccl.so.@MAJOR@"
    INTERFACE_LINK_LIBRARIES "@SHARED_LIST@"
    INTERFACE_INCLUDE_DIRECTORIES "${_nccl_includes}")
  if(MINGW)
    set_target_properties(NCCL::nccl PROPERTIES IMPORTED_IMPLIB "${_nccl_root}/lib/libnccl.dll.a")
  elseif(WIN32)
    set_target_properties(NCCL::nccl PROPERTIES IMPORTED_IMPLIB "${_nccl_root}/lib/nccl.lib")
  endif()
endif()
if(NOT TARGET NCCL::nccl_static AND EXISTS "${_nccl_root}/lib/libnccl_static.a")
  add_library(NCCL::nccl_static STATIC IMPORTED)
  set_target_properties(NCCL::nccl_static PROPERTIES
    IMPORTED_LOCATION "${_nccl_root}/lib/libnccl_static.a"
    INTERFACE_INCLUDE_DIRECTORIES "${_nccl_includes}"
    INTERFACE_LINK_LIBRARIES "@STATIC_LIST@")
endif()
unset(_nccl_includes)
unset(_nccl_root)
