#include "comm.h"

#include "nccl_src_guard.h"
#include "nccl_src_tables.h"

namespace {

// A Hopper GPU that runs sm_80 PTX has no FP8 or NVLS code, though NCCL assumes it has.
bool hasBody(ncclComm* comm, int minArch) {
  if (minArch == ncclSrcLeftOut) return false;
  for (int gpu : {comm->minCompCap, comm->maxCompCap}) {
    int arch = ncclSrcCodeArch(gpu);
    // With no code at all the launch fails, and CUDA says why.
    if (arch != 0 && arch < minArch) return false;
  }
  return true;
}

bool canRun(ncclComm* comm, int functionId) {
  return functionId >= 0 && hasBody(comm, ncclSrcFunctionMinArch[functionId]);
}

bool hasFp8Multimem(int gpu) {
  for (int const* listed = ncclSrcFp8MultimemGpus; *listed != 0; listed++) {
    if (*listed == gpu) return true;
  }
  return false;
}

bool isCollNet(int algorithm) {
  return algorithm == NCCL_ALGO_COLLNET_DIRECT || algorithm == NCCL_ALGO_COLLNET_CHAIN;
}

bool holdsCollNet() {
  for (ncclFunc_t call : {ncclFuncAllReduce, ncclFuncReduceScatter, ncclFuncAllGather}) {
    for (int devOp = 0; devOp < ncclNumDevRedOps; devOp++) {
      for (int type = 0; type < ncclNumTypes; type++) {
        int id = ncclDevFuncId(call, devOp, type, NCCL_ALGO_COLLNET_DIRECT, NCCL_PROTO_SIMPLE);
        if (id >= 0 && ncclSrcFunctionMinArch[id] != ncclSrcLeftOut) return true;
      }
    }
  }
  return false;
}

}  // namespace

bool ncclSrcCanRun(ncclComm* comm, ncclTaskColl const* task, int algorithm, int protocol) {
  return canRun(comm, ncclDevFuncId(task->func, task->opDev.op, task->datatype, algorithm, protocol));
}

ncclResult_t ncclSrcMaskCosts(ncclComm* comm, ncclTaskColl const* task,
                              float (*costs)[NCCL_NUM_PROTOCOLS]) {
  // Grouped broadcasts borrow all-gather's tuning, and run their own functions.
  if (task->func == ncclFuncAllGather &&
      !ncclSrcCanRun(comm, task, NCCL_ALGO_RING, NCCL_PROTO_SIMPLE)) {
    return ncclSuccess;
  }
  int struck = NCCL_ALGO_UNDEF;
  bool anyLeft = false;
  for (int algorithm = 0; algorithm < NCCL_NUM_ALGORITHMS; algorithm++) {
    for (int protocol = 0; protocol < NCCL_NUM_PROTOCOLS; protocol++) {
      if (costs[algorithm][protocol] < 0) continue;
      if (ncclSrcCanRun(comm, task, algorithm, protocol)) {
        anyLeft = true;
      } else {
        costs[algorithm][protocol] = NCCL_ALGO_PROTO_IGNORE;
        struck = algorithm;
      }
    }
  }
  if (anyLeft || struck == NCCL_ALGO_UNDEF) return ncclSuccess;
  WARN("This NCCL was built without the %s algorithm, and the settings allow no other. Unset "
       "NCCL_ALGO, or add %s to NCCL_SRC_KERNELS and rebuild.", ncclAlgoStr[struck],
       isCollNet(struck) ? "+collnet" : "+nvls");
  return ncclInvalidUsage;
}

ncclResult_t ncclSrcCheckFunction(ncclComm* comm, int functionId) {
  if (canRun(comm, functionId)) return ncclSuccess;
  WARN("NCCL chose device function %d, which this build left out. Rebuild with "
       "NCCL_SRC_KERNELS=all. It holds: %s", functionId, ncclSrcSelection);
  return ncclInvalidUsage;
}

uint32_t ncclSrcMaskSymmetric(ncclComm* comm, uint32_t mask, int devOp, ncclDataType_t type) {
  bool fp8 = type == ncclFloat8e4m3 || type == ncclFloat8e5m2;
  if (fp8 && !(hasFp8Multimem(comm->minCompCap) && hasFp8Multimem(comm->maxCompCap))) {
    mask &= ~(1u << ncclSymkKernelId_AllReduce_RSxLDMC_AGxSTMC |
              1u << ncclSymkKernelId_ReduceScatter_LDMC |
              1u << ncclSymkKernelId_ReduceScatter_RailA2A_LsaLDMC);
  }
  for (int id = 0; id < ncclSymkKernelId_Count; id++) {
    if (!(mask >> id & 1)) continue;
    int index = ncclSymkGetKernelIndex(ncclSymkKernelId(id), devOp, type);
    if (index < 0 || !hasBody(comm, ncclSrcSymmetricMinArch[index])) mask &= ~(1u << id);
  }
  return mask;
}

void ncclSrcWarnAtInit(ncclComm* comm) {
  if (comm->config.collnetEnable == 1 && !holdsCollNet()) {
    WARN("CollNet is enabled, but this NCCL was built without its kernels and will use other "
         "algorithms. Add +collnet to NCCL_SRC_KERNELS and rebuild.");
  }
}
