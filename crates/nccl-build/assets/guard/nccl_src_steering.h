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

__attribute__((noinline)) static ncclResult_t strikeMissing(ncclComm* comm, ncclTaskColl const* task,
                                                            float (*costs)[NCCL_NUM_PROTOCOLS]) {
  int struck = NCCL_ALGO_UNDEF;
  // A call that the entry check lets through has all its other algorithms.
  for (int algorithm : {NCCL_ALGO_COLLNET_DIRECT, NCCL_ALGO_COLLNET_CHAIN, NCCL_ALGO_NVLS, NCCL_ALGO_NVLS_TREE}) {
    for (int protocol = 0; protocol < NCCL_NUM_PROTOCOLS; protocol++) {
      if (costs[algorithm][protocol] < 0 || ncclSrcCanRun(comm, task, algorithm, protocol)) continue;
      costs[algorithm][protocol] = NCCL_ALGO_PROTO_IGNORE;
      struck = algorithm;
    }
  }
  if (struck == NCCL_ALGO_UNDEF) return ncclSuccess;
  for (int algorithm = 0; algorithm < NCCL_NUM_ALGORITHMS; algorithm++) {
    for (float cost : costs[algorithm]) {
      if (cost >= 0) return ncclSuccess;
    }
  }
  WARN("This NCCL was built without the %s algorithm, and the settings allow no other. Unset "
       "NCCL_ALGO, or add %s to NCCL_SRC_KERNELS and rebuild.", ncclAlgoStr[struck],
       isCollNet(struck) ? "+collnet" : "+nvls");
  return ncclInvalidUsage;
}

__attribute__((noinline)) static ncclResult_t checkFunctionInFull(ncclComm* comm, int functionId) {
  if (canRun(comm, functionId)) return ncclSuccess;
  WARN("NCCL chose device function %d, which this build left out. Rebuild with "
       "NCCL_SRC_KERNELS=all. It holds: %s", functionId, ncclSrcSelection);
  return ncclInvalidUsage;
}

}  // namespace ncclSrc

bool ncclSrcHolds(ncclComm* comm, ncclFunc_t call, int devOp, ncclDataType_t type, int algorithm) {
  return ncclSrc::canRun(comm, ncclDevFuncId(call, devOp, type, algorithm, NCCL_PROTO_SIMPLE));
}

bool ncclSrcCanRun(ncclComm* comm, ncclTaskColl const* task, int algorithm, int protocol) {
  return ncclSrc::canRun(comm, ncclDevFuncId(task->func, task->opDev.op, task->datatype, algorithm, protocol));
}

ncclResult_t ncclSrcMaskCosts(ncclComm* comm, ncclTaskColl const* task,
                              float (*costs)[NCCL_NUM_PROTOCOLS]) {
  bool mayOfferMissing = comm->nvlsSupport || comm->config.collnetEnable;
  return __builtin_expect(mayOfferMissing, false) ? ncclSrc::strikeMissing(comm, task, costs) : ncclSuccess;
}

ncclResult_t ncclSrcCheckFunction(ncclComm* comm, int functionId) {
  bool runsOnAnyGpu = functionId >= 0 && ncclSrcFunctionMinArch(functionId) == 0;
  return __builtin_expect(runsOnAnyGpu, true) ? ncclSuccess : ncclSrc::checkFunctionInFull(comm, functionId);
}

void ncclSrcWarnAtInit(ncclComm* comm) {
  if (comm->config.collnetEnable == 1 && !ncclSrc::holdsCollNet()) {
    WARN("CollNet is enabled, but this NCCL was built without its kernels and will use other "
         "algorithms. Add +collnet to NCCL_SRC_KERNELS and rebuild.");
  }
}
