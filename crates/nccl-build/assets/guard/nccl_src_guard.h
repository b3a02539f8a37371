// Keeps NCCL's tuner away from algorithms that were left out. Every answer depends
// only on values that all ranks share, so all ranks decide alike.
#ifndef NCCL_SRC_GUARD_H_
#define NCCL_SRC_GUARD_H_

#include "comm.h"
#include "nccl_src_symmetric.h"

// A fork may hold a copy of our patch that calls this. nccl_src_entry.h does the check.
inline ncclResult_t ncclSrcCheckCall(ncclComm*, ncclFunc_t, ncclRedOp_t, int, ncclDataType_t) {
  return ncclSuccess;
}

// Whether a call has its function for an algorithm. All of NVLS and CollNet use the protocol Simple.
bool ncclSrcHolds(ncclComm* comm, ncclFunc_t call, int devOp, ncclDataType_t type, int algorithm);
bool ncclSrcCanRun(ncclComm* comm, ncclTaskColl const* task, int algorithm, int protocol);

// Strikes what cannot run from the tuner's table. Fails if that leaves nothing.
ncclResult_t ncclSrcMaskCosts(ncclComm* comm, ncclTaskColl const* task,
                              float (*costs)[NCCL_NUM_PROTOCOLS]);

// The last check before a function id goes to the GPU.
ncclResult_t ncclSrcCheckFunction(ncclComm* comm, int functionId);

// Warns of settings that this build cannot serve.
void ncclSrcWarnAtInit(ncclComm* comm);

#endif
