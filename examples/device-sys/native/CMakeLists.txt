cmake_minimum_required(VERSION 3.25)
project(version C)

find_package(NCCL 2.28 REQUIRED)
add_library(version STATIC version.c)
target_link_libraries(version PRIVATE NCCL::nccl)
install(TARGETS version DESTINATION lib)
