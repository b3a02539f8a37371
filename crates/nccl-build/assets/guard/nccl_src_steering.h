// What nccl_src_guard.h declares for the tuner. It follows nccl_src_entry.h where the tuner has our fix.
#include "nccl_src_guard.h"

namespace ncclSrc {

static bool canRun(ncclComm* comm, int functionId) {
#ifdef NCCL_SRC_NO_ENTRY_CHECK
  return true;
#endif
  return functionId >= 0 && hasBody(comm, ncclSrcFunctionMinArch(functionId));
}

static bool isCollNet(int algorithm) {
  return algorithm == NCCL_ALGO_COLLNET_DIRECT || algorithm == NCCL_ALGO_COLLNET_CHAIN;
}

static bool holdsCollNet() {
  for (ncclFunc_t call : {ncclFuncAllReduce, ncclFuncReduceScatter, ncclFuncAllGather}) {
    for (int devOp = 0; devOp < ncclNumDevRedOps; devOp++) {
      for (int type = 0; type < ncclNumTypes; type++) {
        int id = ncclDevFuncId(call, devOp, type, NCCL_ALGO_COLLNET_DIRECT, NCCL_PROTO_SIMPLE);
        if (id >= 0 && ncclSrcFunctionMinArch(id) != ncclSrcLeftOut) return true;
      }
    }
  }
  return false;
}

}  // namespace ncclSrc

bool ncclSrcCanRun(ncclComm* comm, ncclTaskColl const* task, int algorithm, int protocol) {
  return ncclSrc::canRun(comm, ncclDevFuncId(task->func, task->opDev.op, task->datatype, algorithm, protocol));
}

ncclResult_t ncclSrcMaskCosts(ncclComm* comm, ncclTaskColl const* task,
                              float (*costs)[NCCL_NUM_PROTOCOLS]) {
  // NCCL takes the first of the cheapest, so only if that one is missing do the others matter.
  float const* all = costs[0];
  int best = -1;
  for (int place = 0; place < NCCL_NUM_ALGORITHMS * NCCL_NUM_PROTOCOLS; place++) {
    if (all[place] >= 0 && (best < 0 || all[place] < all[best])) best = place;
  }
  if (best < 0 || ncclSrcCanRun(comm, task, best / NCCL_NUM_PROTOCOLS, best % NCCL_NUM_PROTOCOLS)) return ncclSuccess;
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
       ncclSrc::isCollNet(struck) ? "+collnet" : "+nvls");
  return ncclInvalidUsage;
}

ncclResult_t ncclSrcCheckFunction(ncclComm* comm, int functionId) {
  if (ncclSrc::canRun(comm, functionId)) return ncclSuccess;
  WARN("NCCL chose device function %d, which this build left out. Rebuild with "
       "NCCL_SRC_KERNELS=all. It holds: %s", functionId, ncclSrcSelection);
  return ncclInvalidUsage;
}

void ncclSrcWarnAtInit(ncclComm* comm) {
  if (comm->config.collnetEnable == 1 && !ncclSrc::holdsCollNet()) {
    WARN("CollNet is enabled, but this NCCL was built without its kernels and will use other "
         "algorithms. Add +collnet to NCCL_SRC_KERNELS and rebuild.");
  }
}
