// Enough of CUDA and NVML for NCCL to make a communicator with no GPU. Its memory is the host's, and it runs no kernel.
// GPU in the environment says which of two GPUs this process has. Any function that is not here does nothing.
#include <cuda_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ANSWER(place, value) \
  { return *place = value, cudaSuccess; }

static int gpu(void) { return atoi(getenv("GPU")); }
static int nothing(void) { return 0; }
static void* memory(size_t size) { return memset(aligned_alloc(4096, (size + 4095) & ~4095), 0, size); }

cudaError_t cudaDriverGetVersion(int* version) ANSWER(version, CUDART_VERSION)
cudaError_t cudaGetDevice(int* device) ANSWER(device, 0)
cudaError_t cudaGetDeviceCount(int* count) ANSWER(count, 1)
cudaError_t cudaMalloc(void** place, size_t size) ANSWER(place, memory(size))
cudaError_t cudaHostAlloc(void** place, size_t size, unsigned flags) ANSWER(place, memory(size))
cudaError_t cudaHostGetDevicePointer(void** place, void* host, unsigned flags) ANSWER(place, host)
cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes* all, void const* kernel)
    ANSWER(all, ((struct cudaFuncAttributes){.ptxVersion = 90, .binaryVersion = 90}))
cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp* all, int device) ANSWER(all, ((struct cudaDeviceProp){.major = 9}))
cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus* status) ANSWER(status, 0)
cudaError_t cudaGetDriverEntryPointByVersion(char const* name, void** function, unsigned version, unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult* status)
    ANSWER(status, (*function = nothing, 0))
cudaError_t cudaDeviceGetAttribute(int* value, enum cudaDeviceAttr which, int device)
    ANSWER(value, which == cudaDevAttrComputeCapabilityMajor ? 9 : which == cudaDevAttrMaxSharedMemoryPerBlockOptin ? 227 << 10 : 0)

cudaError_t cudaDeviceGetPCIBusId(char* text, int size, int device) {
  // The domain makes the id need more than 32 bits.
  return snprintf(text, size, "8000:0%d:00.0", gpu() + 1), cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, void const* from, size_t size, enum cudaMemcpyKind kind, cudaStream_t stream) {
  return memcpy(to, from, size), cudaSuccess;
}

int nvmlDeviceGetCount_v2(unsigned* count) ANSWER(count, 2)
int nvmlDeviceGetHandleByIndex(unsigned index, size_t* device) ANSWER(device, index + 1)
int nvmlDeviceGetHandleByPciBusId(char const* id, size_t* device) ANSWER(device, id[strlen("8000:0")] - '0')
int nvmlDeviceGetIndex(size_t device, unsigned* index) ANSWER(index, device - 1)
int nvmlDeviceGetCudaComputeCapability(size_t device, int* major, int* minor) ANSWER(major, (*minor = 0, 9))
int nvmlDeviceGetP2PStatus(size_t one, size_t other, int kind, int* status) ANSWER(status, 5)
int nvmlDeviceGetNvLinkCapability(size_t device, unsigned link, int kind, unsigned* has) ANSWER(has, 0)
