# For find_package(nccl), in lower case.
include("${CMAKE_CURRENT_LIST_DIR}/NCCLConfig.cmake")
