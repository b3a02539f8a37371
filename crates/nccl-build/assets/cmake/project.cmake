# Runs inside NCCL's project() call. NCCL's CMake port then declares its sources,
# headers and definitions, and targets.cmake builds the libraries from them.
include("${CMAKE_CURRENT_LIST_DIR}/../settings.cmake")
list(PREPEND CMAKE_MODULE_PATH "${NCCL_SRC_GLUE}/cmake")
cmake_language(DEFER CALL include "${NCCL_SRC_GLUE}/cmake/targets.cmake")
