# nccl-build tries nvcc itself, and says more about a failure.
set(CMAKE_CUDA_COMPILER_WORKS TRUE)
