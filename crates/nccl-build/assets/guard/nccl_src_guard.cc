#include "comm.h"

#include "nccl_src_guard.h"
#include "nccl_src_tables.h"

#include <algorithm>
#include <string>

namespace {

// The arch of the code that a GPU will run, or 0 if there is none.
int codeArch(int gpu) {
  for (ncclSrcImage const* image = ncclSrcImages; image->arch != 0; image++) {
    if (image->firstGpu <= gpu && gpu <= image->lastGpu) return image->arch;
  }
  return 0;
}

// A Hopper GPU that runs sm_80 PTX has no FP8 or NVLS code, though NCCL assumes it has.
bool hasBody(ncclComm* comm, int minArch) {
  if (minArch == ncclSrcLeftOut) return false;
  for (int gpu : {comm->minCompCap, comm->maxCompCap}) {
    int arch = codeArch(gpu);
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

bool reduces(ncclFunc_t call) {
  return call == ncclFuncAllReduce || call == ncclFuncReduce || call == ncclFuncReduceScatter;
}

// Whatever else a call can use, it always has this one.
int ringFunction(ncclFunc_t call, int devOp, ncclDataType_t type) {
  if (!reduces(call) && call != ncclFuncAllGather && call != ncclFuncBroadcast) {
    return ncclDevFuncId_P2p();
  }
  return ncclDevFuncId(call, devOp, type, NCCL_ALGO_RING, NCCL_PROTO_SIMPLE);
}

char const* callName(ncclFunc_t call) {
  switch (call) {
    case ncclFuncAllReduce: return "all_reduce";
    case ncclFuncReduce: return "reduce";
    case ncclFuncReduceScatter: return "reduce_scatter";
    case ncclFuncAllGather: return "all_gather";
    case ncclFuncBroadcast: return "broadcast";
    case ncclFuncAlltoAll: return "all_to_all";
    case ncclFuncGather: return "gather";
    case ncclFuncScatter: return "scatter";
    default: return "send_recv";
  }
}

std::string term(ncclFunc_t call, ncclRedOp_t op, ncclDataType_t type) {
  static char const* const ops[] = {"sum", "prod", "max", "min", "avg"};
  static char const* const types[] = {"i8",  "u8",  "i32", "u32",  "i64",    "u64",
                                      "f16", "f32", "f64", "bf16", "f8e4m3", "f8e5m2"};
  static_assert(sizeof ops / sizeof *ops == ncclNumOps, "an op has no name");
  static_assert(sizeof types / sizeof *types == ncclNumTypes, "a type has no name");
  std::string text = callName(call);
  if (!reduces(call)) return text;
  return text + ":" + (op < ncclNumOps ? ops[op] : "premul_sum") + ":" + types[type];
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

ncclResult_t ncclSrcCheckCall(ncclComm* comm, ncclFunc_t call, ncclRedOp_t op, int devOp,
                              ncclDataType_t type) {
  int id = ringFunction(call, devOp, type);
  if (canRun(comm, id)) return ncclSuccess;
  if (id >= 0 && ncclSrcFunctionMinArch[id] != ncclSrcLeftOut) {
    WARN("This NCCL was built for older GPUs and has no kernel for %s on this one. "
         "Add %d to NCCL_SRC_ARCHS and rebuild.", term(call, op, type).c_str(), comm->maxCompCap);
  } else {
    WARN("This NCCL was built without the kernel for this call. Add %s to NCCL_SRC_KERNELS "
         "and rebuild. It holds: %s", term(call, op, type).c_str(), ncclSrcSelection);
  }
  return ncclInvalidUsage;
}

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
  if (codeArch(comm->compCap) == 0) {
    WARN("This NCCL has no code for this GPU. Add %d to NCCL_SRC_ARCHS and rebuild.", comm->compCap);
  }
}
