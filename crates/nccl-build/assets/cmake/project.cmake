# Runs inside NCCL's project() call. NCCL's CMake port then declares its sources,
# headers and definitions, and describe.cmake writes them down.
list(PREPEND CMAKE_MODULE_PATH "${CMAKE_CURRENT_LIST_DIR}")
set(NCCL_SRC_DESCRIBE "${CMAKE_CURRENT_LIST_DIR}/describe.cmake")
cmake_language(DEFER CALL include "${NCCL_SRC_DESCRIBE}")

# CMake takes any flag here, but lets a script read only the definitions. The others become options.
function(add_definitions)
  set(flags "")
  foreach(word IN LISTS ARGN)
    if(word MATCHES "^-D[A-Za-z_][A-Za-z0-9_]*(=.*)?$")
      _add_definitions("${word}")
    else()
      string(APPEND flags " ${word}")
    endif()
  endforeach()
  if(flags)
    add_compile_options("SHELL:${flags}")
    get_directory_property(earlier_targets BUILDSYSTEM_TARGETS)
    set_property(TARGET ${earlier_targets} APPEND PROPERTY COMPILE_OPTIONS "SHELL:${flags}")
  endif()
endfunction()
