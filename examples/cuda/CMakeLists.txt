cmake_minimum_required(VERSION 3.25)
project(main CXX CUDA)
find_package(CUDAToolkit REQUIRED)
find_package(NCCL 2.29 REQUIRED)

add_executable(main main.cu)
target_link_libraries(main NCCL::nccl CUDA::cudart)
