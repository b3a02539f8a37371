# Writes what the port would compile, and how, for the engine: a name, `=` and a list on each line.
#
# The port's library targets are read and never built: they compile host code twice,
# rerun two generators that race, and differ from the Makefile in flags and linking.

foreach(target IN ITEMS nccl nccl_device nccl_header ncclras)
  if(NOT TARGET ${target})
    message(FATAL_ERROR "nccl-src error: this NCCL's CMake port has no target '${target}'")
  endif()
endforeach()

set(text "")
foreach(target IN ITEMS nccl ncclras)
  get_property(libraries TARGET ${target} PROPERTY LINK_LIBRARIES)
  string(APPEND text "${target} libraries=${libraries}\n"
    "${target} link options=$<TARGET_PROPERTY:${target},LINK_FLAGS>;$<TARGET_PROPERTY:${target},LINK_OPTIONS>\n"
    "${target} link folders=$<TARGET_PROPERTY:${target},LINK_DIRECTORIES>\n")
endforeach()
foreach(name IN ITEMS AR CXX_FLAGS CXX_STANDARD CUDA_FLAGS CUDA_STANDARD EXE_LINKER_FLAGS
    SHARED_LINKER_FLAGS STATIC_LINKER_FLAGS PROJECT_VERSION_MAJOR)
  string(APPEND text "${name}=${CMAKE_${name}}\n")
endforeach()

foreach(target IN ITEMS nccl nccl_device ncclras)
  get_target_property(sources ${target} SOURCES)
  get_target_property(base ${target} SOURCE_DIR)
  list(FILTER sources EXCLUDE REGEX "^\\$<|/$")
  list(TRANSFORM sources PREPEND "${base}/" REGEX "^[^/]")
  string(APPEND text "${target} sources=${sources}\n"
    "${target} includes=$<TARGET_PROPERTY:${target},INCLUDE_DIRECTORIES>\n"
    "${target} options=$<TARGET_PROPERTY:${target},COMPILE_FLAGS>;$<TARGET_PROPERTY:${target},COMPILE_OPTIONS>\n"
    "${target} definitions=$<TARGET_PROPERTY:${target},COMPILE_DEFINITIONS>\n")

  foreach(source IN LISTS sources)
    foreach(name IN ITEMS INCLUDE_DIRECTORIES COMPILE_FLAGS COMPILE_OPTIONS COMPILE_DEFINITIONS)
      get_property(${name} SOURCE "${source}" TARGET_DIRECTORY ${target} PROPERTY ${name})
    endforeach()
    if("${INCLUDE_DIRECTORIES}${COMPILE_FLAGS}${COMPILE_OPTIONS}${COMPILE_DEFINITIONS}" STREQUAL "")
      continue()
    elseif(target STREQUAL "nccl_device")
      message(FATAL_ERROR "nccl-src error: ${source} has flags of its own, but device sources are "
        "regrouped. Set them on the target nccl_device")
    endif()
    string(APPEND text "${source} includes=${INCLUDE_DIRECTORIES}\n"
      "${source} options=${COMPILE_FLAGS};${COMPILE_OPTIONS}\n"
      "${source} definitions=${COMPILE_DEFINITIONS}\n")
  endforeach()
endforeach()
file(GENERATE OUTPUT "${CMAKE_BINARY_DIR}/port.txt" CONTENT "${text}")
