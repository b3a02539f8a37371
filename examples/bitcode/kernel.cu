// Calls NCCL's device API through its C wrappers, which libnccl_device.bc and libnccl_device.ltoir define.

#ifdef __clang__
// NCCL's headers name this intrinsic, which clang 20 lacks. The bitcode holds the code that uses it.
template <typename = void>
__device__ void __stwt(uint4*, uint4);
#else
// nvcc takes NCCL's C++ as usual, and only the wrappers by their C names.
#include "nccl_device.h"
#undef NCCL_IR_EXTERN_C
#define NCCL_IR_EXTERN_C extern "C"
#endif

#include "nccl_device_wrapper.h"

// Each thread writes to this rank's window, and after a barrier reads what another wrote.
extern "C" __global__ void reverse(ncclDevComm comm, ncclWindow_t window, int* out) {
  ncclCoopAny block;
  ncclCoopAnyInitCta(&block);
  int thread = ncclCoopThreadRank(&block), threads = ncclCoopSize(&block);
  ncclTeam team = {comm.lsaSize, comm.lsaRank, 1};
  int* shared = static_cast<int*>(ncclGetPeerPointerTeam(window, 0, team, team.rank));
  shared[thread] = 3 * thread + 1;

  alignas(ncclLsaBarrierSession_C) char storage[sizeof(ncclLsaBarrierSession_C)];
  auto* barrier = reinterpret_cast<ncclLsaBarrierSession_C*>(storage);
  ncclLsaBarrierSessionInit(barrier, block, comm, team, comm.lsaBarrier, 0);
  ncclLsaBarrierSessionSync(barrier, block, cuda::memory_order_acq_rel);
  out[thread] = shared[threads - 1 - thread];
}
