cmake_minimum_required(VERSION 3.25)
project(version C)
find_package(NCCL 2.29 REQUIRED)

add_executable(version version.c)
target_link_libraries(version NCCL::nccl)

if(TARGET NCCL::nccl_static)
  add_executable(version_static version.c)
  target_link_libraries(version_static NCCL::nccl_static)
endif()
