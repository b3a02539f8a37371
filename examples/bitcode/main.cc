// Runs kernel.cubin with a window and a barrier from the host library, and checks its output.
#include <nccl.h>
#include <nccl_device.h>

#include <cstdio>

#define CHECK(call)                                              \
  if (int status = (call)) {                                     \
    std::printf("%s failed with %d: %s\n", #call, status, ncclGetLastError(nullptr)); \
    return 1;                                                    \
  }

int main(int argc, char** argv) {
  constexpr int threads = 256;
  ncclComm_t comm;
  CHECK(ncclCommInitAll(&comm, 1, nullptr));

  void* memory;
  ncclWindow_t window;
  CHECK(ncclMemAlloc(&memory, NCCL_WIN_REQUIRED_ALIGNMENT));
  CHECK(ncclCommWindowRegister(comm, memory, NCCL_WIN_REQUIRED_ALIGNMENT, &window, NCCL_WIN_COLL_SYMMETRIC));
  ncclDevCommRequirements requirements = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
  requirements.lsaBarrierCount = 1;
  ncclDevComm device_comm;
  CHECK(ncclDevCommCreate(comm, &requirements, &device_comm));

  cudaLibrary_t library;
  cudaKernel_t kernel;
  CHECK(cudaLibraryLoadFromFile(&library, argc > 1 ? argv[1] : "kernel.cubin", {}, {}, 0, {}, {}, 0));
  CHECK(cudaLibraryGetKernel(&kernel, library, "reverse"));
  int *out, result[threads], in_window[threads];
  CHECK(cudaMalloc(&out, sizeof result));
  void* arguments[] = {&device_comm, &window, &out};
  CHECK(cudaLaunchKernel(reinterpret_cast<void*>(kernel), 1, threads, arguments));
  CHECK(cudaMemcpy(result, out, sizeof result, cudaMemcpyDeviceToHost));
  CHECK(cudaMemcpy(in_window, memory, sizeof in_window, cudaMemcpyDeviceToHost));

  for (int i = 0; i < threads; i++) {
    CHECK(in_window[i] != 3 * i + 1 || result[i] != in_window[threads - 1 - i]);
  }
  std::printf("right values from %d threads\n", threads);
  CHECK(ncclDevCommDestroy(comm, &device_comm));
  CHECK(ncclCommWindowDeregister(comm, window));
  return ncclCommDestroy(comm);
}
