# Runs inside NCCL's project() call. NCCL's CMake port then declares its sources,
# headers and definitions, and describe.cmake writes them down.
list(PREPEND CMAKE_MODULE_PATH "${CMAKE_CURRENT_LIST_DIR}")
set(NCCL_SRC_DESCRIBE "${CMAKE_CURRENT_LIST_DIR}/describe.cmake")
cmake_language(DEFER CALL include "${NCCL_SRC_DESCRIBE}")
