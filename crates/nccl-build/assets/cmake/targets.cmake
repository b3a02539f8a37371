# Builds what NVIDIA's Makefile builds, from the source lists of the CMake port.
#
# The port's library targets are read and never built: they compile host code twice,
# rerun two generators that race, and differ from the Makefile in flags and linking.

foreach(target IN ITEMS nccl nccl_device nccl_header)
  if(NOT TARGET ${target})
    message(FATAL_ERROR "nccl-src error: this NCCL's CMake port has no target '${target}'")
  endif()
endforeach()

set(out "${CMAKE_BINARY_DIR}/nccl-src")
set(launcher "${Python3_EXECUTABLE}" -E -S "${NCCL_SRC_GLUE}/launcher/launch.py")
set(CMAKE_CXX_COMPILER_LAUNCHER ${launcher})
set(CMAKE_CUDA_COMPILER_LAUNCHER ${launcher})
set(CMAKE_CXX_LINKER_LAUNCHER ${launcher})
# Under Make they would go in a file, where launch.py cannot make them relative.
set(CMAKE_CUDA_USE_RESPONSE_FILE_FOR_INCLUDES OFF)
set(CMAKE_CUDA_ARCHITECTURES OFF)
set(CMAKE_CUDA_RUNTIME_LIBRARY None)
set(CMAKE_CXX_EXTENSIONS OFF)
# The register limit depends on the kind of kernel.
string(REGEX REPLACE "-Xptxas -maxrregcount=[0-9]+" "" CMAKE_CUDA_FLAGS "${CMAKE_CUDA_FLAGS}")

function(nccl_src_port_sources result target)
  get_target_property(sources ${target} SOURCES)
  get_target_property(base ${target} SOURCE_DIR)
  list(FILTER sources EXCLUDE REGEX "^\\$<|/$")
  # Its weak stubs can win over the static CUDA runtime, which always matches here.
  list(FILTER sources EXCLUDE REGEX "enhcompat\\.cc$")
  list(TRANSFORM sources PREPEND "${base}/" REGEX "^[^/]")
  set(${result} "${sources}" PARENT_SCOPE)
endfunction()

function(nccl_src_inherit target port_target)
  target_include_directories(${target} PRIVATE
    "${NCCL_SRC_GLUE}/guard" "$<TARGET_PROPERTY:${port_target},INCLUDE_DIRECTORIES>")
  target_compile_definitions(${target} PRIVATE
    "$<TARGET_PROPERTY:${port_target},COMPILE_DEFINITIONS>")
  add_dependencies(${target} nccl_header)
endfunction()

function(nccl_src_python result script)
  execute_process(
    COMMAND "${Python3_EXECUTABLE}" -E -S -B "${NCCL_SRC_GLUE}/python/${script}" ${ARGN}
    OUTPUT_VARIABLE output OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  string(REPLACE "\n" ";" output "${output}")
  set(${result} "${output}" PARENT_SCOPE)
endfunction()

file(WRITE "${out}/units/costs.tsv" "")

# Device code. Units arrive longest first, and Ninja starts them in this order.
nccl_src_port_sources(port_device_sources nccl_device)
nccl_src_python(units device_units.py
  "${NCCL_SRC_GLUE}/selection.json" "${out}/units" ${port_device_sources})
set(objects "")
set(relocatable_objects "")
set(table_sources "")
foreach(unit IN LISTS units)
  string(REPLACE " " ";" fields "${unit}")
  list(POP_FRONT fields kind source)
  if(kind STREQUAL "host")
    list(APPEND table_sources "${source}")
    continue()
  endif()
  # A target per unit, so that no object's name depends on the other units.
  get_filename_component(target "${source}" NAME_WE)
  add_library(${target} OBJECT "${source}")
  nccl_src_inherit(${target} nccl_device)
  string(TOUPPER "${kind}" kind)
  target_compile_options(${target} PRIVATE ${NCCL_SRC_${kind}_FLAGS})
  list(APPEND objects "$<TARGET_OBJECTS:${target}>")
  if(kind STREQUAL "COLLECTIVE")
    list(APPEND relocatable_objects "$<TARGET_OBJECTS:${target}>")
  endif()
  list(APPEND device_targets ${target})
endforeach()

set(device_link "${out}/device_link.o")
add_custom_command(OUTPUT "${device_link}"
  COMMAND ${launcher} "${CMAKE_CUDA_COMPILER}" "-ccbin=${CMAKE_CUDA_HOST_COMPILER}"
    ${NCCL_SRC_DEVICE_LINK_FLAGS} -dlink ${relocatable_objects} -o "${device_link}"
  # On the symmetric kernels too, or Ninja would start those long compiles last.
  DEPENDS ${objects}
  COMMENT "Linking device code" COMMAND_EXPAND_LISTS VERBATIM)
add_custom_target(nccl_src_device_link DEPENDS "${device_link}")
add_dependencies(nccl_src_device_link ${device_targets})

# Host code, compiled once for both libraries.
nccl_src_port_sources(host_sources nccl)
nccl_src_python(host_sources host_units.py
  "${NCCL_SRC_GLUE}/selection.json" "${CMAKE_SOURCE_DIR}/src" "${out}/units" ${host_sources})
list(APPEND host_sources "${NCCL_SRC_GLUE}/guard/nccl_src_guard.cc")

function(nccl_src_host_objects target port_target)
  add_library(${target} OBJECT ${ARGN})
  nccl_src_inherit(${target} ${port_target})
  target_include_directories(${target} PRIVATE "${CMAKE_SOURCE_DIR}/src")
  set(objects ${objects} "$<TARGET_OBJECTS:${target}>" PARENT_SCOPE)
endfunction()

nccl_src_host_objects(nccl_src_host nccl ${host_sources})
nccl_src_host_objects(nccl_src_tables nccl_device ${table_sources})

add_library(nccl_src_shared SHARED ${objects} "${device_link}")
target_link_libraries(nccl_src_shared PRIVATE CUDA::cudart_static pthread rt dl ${EXTRA_LIBS})
target_link_options(nccl_src_shared PRIVATE "LINKER:--no-undefined"
  "LINKER:-soname,libnccl.so.${PROJECT_VERSION_MAJOR}")
if(EXISTS "${CMAKE_SOURCE_DIR}/src/libnccl.map")
  target_link_options(nccl_src_shared PRIVATE
    "LINKER:--version-script=${CMAKE_SOURCE_DIR}/src/libnccl.map")
endif()
add_library(nccl_src_static STATIC ${objects} "${device_link}")
add_dependencies(nccl_src_shared nccl_src_device_link)
add_dependencies(nccl_src_static nccl_src_device_link)

add_executable(nccl_src_ras "${CMAKE_SOURCE_DIR}/src/ras/client.cc")
nccl_src_inherit(nccl_src_ras nccl)

set_target_properties(nccl_src_shared nccl_src_static nccl_src_ras PROPERTIES
  LINKER_LANGUAGE CXX NO_SONAME ON SKIP_BUILD_RPATH ON
  LIBRARY_OUTPUT_DIRECTORY "${out}/linked"
  ARCHIVE_OUTPUT_DIRECTORY "${out}/linked"
  RUNTIME_OUTPUT_DIRECTORY "${out}/linked")
add_custom_target(nccl_src)
add_dependencies(nccl_src nccl_src_shared nccl_src_ras)
if(NCCL_SRC_STATIC)
  add_dependencies(nccl_src nccl_src_static)
endif()
