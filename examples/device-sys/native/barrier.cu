// A kernel in which the ranks of one node wait for each other, through NCCL's device API.
#include <nccl.h>
#include <nccl_device.h>

__global__ void barrier(ncclDevComm comm) {
  ncclLsaBarrierSession<ncclCoopCta> session(ncclCoopCta(), comm, ncclTeamTagLsa(), blockIdx.x);
  session.sync(ncclCoopCta(), cuda::memory_order_relaxed);
}

extern "C" int launch_barrier(ncclDevComm const* comm, cudaStream_t stream) {
  barrier<<<1, 32, 0, stream>>>(*comm);
  return cudaGetLastError();
}
