// A GPU in TCC mode has no memory pools. NCCL then gets a null one, whose memory comes from cudaMalloc.
#include <cuda_runtime_api.h>

extern "C" {

decltype(cudaMemPoolCreate) __real_cudaMemPoolCreate;
decltype(cudaMemPoolSetAttribute) __real_cudaMemPoolSetAttribute;
decltype(cudaMallocFromPoolAsync) __real_cudaMallocFromPoolAsync;

cudaError_t __wrap_cudaMemPoolCreate(cudaMemPool_t* pool, cudaMemPoolProps const* properties) {
  cudaError_t result = __real_cudaMemPoolCreate(pool, properties);
  if (result != cudaErrorNotSupported) return result;
  (void)cudaGetLastError();
  return *pool = nullptr, cudaSuccess;
}

cudaError_t __wrap_cudaMemPoolSetAttribute(cudaMemPool_t pool, cudaMemPoolAttr which, void* value) {
  return pool ? __real_cudaMemPoolSetAttribute(pool, which, value) : cudaSuccess;
}

// NCCL gives this memory back with cudaFree, which takes both kinds.
cudaError_t __wrap_cudaMallocFromPoolAsync(void** place, size_t size, cudaMemPool_t pool, cudaStream_t stream) {
  return pool ? __real_cudaMallocFromPoolAsync(place, size, pool, stream) : cudaMalloc(place, size);
}

}  // extern "C"
