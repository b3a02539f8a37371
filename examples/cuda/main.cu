// Holds a kernel, and calls both NCCL and the CUDA runtime. It needs no GPU to run.
#include <nccl.h>

#include <cstdio>

__global__ void twice(float* values) { values[threadIdx.x] *= 2; }

int main() {
  int nccl = 0, cuda = 0;
  if (ncclGetVersion(&nccl) != ncclSuccess) return 1;
  // Without a driver this fails, but the runtime has been loaded all the same.
  cudaRuntimeGetVersion(&cuda);
  std::printf("NCCL %d\n", nccl);
}
