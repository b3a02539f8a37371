include("${CMAKE_CURRENT_LIST_DIR}/NCCLConfigVersion.cmake")
