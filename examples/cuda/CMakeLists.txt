# Asked for 3.25, Debian 12's CMake fails on a toolkit that has no nvToolsExt.
cmake_minimum_required(VERSION 3.24)
project(main CXX CUDA)
find_package(CUDAToolkit REQUIRED)
find_package(NCCL 2.29 REQUIRED)

add_executable(main main.cu)
target_link_libraries(main NCCL::nccl CUDA::cudart)
