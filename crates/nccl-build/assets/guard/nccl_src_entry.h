// The guard's checks for any release. This ends the file that defines ncclEnqueueCheck, and the engine's
// compile/guard.rs puts calls to it at the start of NCCL's functions. It is C++11, as old releases are, and
// reaches what only some releases have through templates that drop out where it is missing.
#include "nccl_src_symmetric.h"
#include "nccl_src_tables.h"

#include <stdlib.h>
#include <string.h>

#include <algorithm>
#include <string>
#include <vector>

// Whether this thread's `groupComms` may hold any. The end of each group reads it.
__thread bool ncclSrcHasRemembered = false;
ncclSrcAnswers ncclSrcSymmetricAnswers[64];

namespace ncclSrc {

// The communicators that this thread's open group has used, and whether the guard refused a call in it.
static thread_local std::vector<ncclComm*> groupComms;
static thread_local bool groupWasRefused = false;

static bool hasFp8Multimem(int gpu) {
  for (int const* listed = ncclSrcFp8MultimemGpus; *listed != 0; listed++) {
    if (*listed == gpu) return true;
  }
  return false;
}

// A Hopper GPU that runs sm_80 PTX has no FP8 or NVLS code, though NCCL assumes it has.
static bool hasBody(ncclComm* comm, int minArch) {
  if (minArch == ncclSrcLeftOut) return false;
  if (minArch == ncclSrcFp8Multimem) return hasFp8Multimem(comm->minCompCap) && hasFp8Multimem(comm->maxCompCap);
  for (int gpu : {comm->minCompCap, comm->maxCompCap}) {
    int arch = ncclSrcCodeArch(gpu);
    // With no code at all the launch fails, and CUDA says why.
    if (arch != 0 && arch < minArch) return false;
  }
  return true;
}

// The term of the selection language that a call needs, or nothing if this build can serve it.
// A call, op or type that we have never heard of was not left out.
static std::string missingTerm(ncclInfo const* info, bool* isForGpu) {
  static char const* const ops[] = {"sum", "prod", "max", "min", "avg", "premul_sum"};
  static char const* const types[] = {"i8",  "u8",  "i32", "u32",  "i64",    "u64",
                                      "f16", "f32", "f64", "bf16", "f8e4m3", "f8e5m2"};
  static char const* const reductions[] = {"all_reduce", "reduce", "reduce_scatter"};
  int const firstFp8 = 10, knownTypes = 12, userOp = 5;
  if (info->coll == ncclFuncSend || info->coll == ncclFuncRecv) return ncclSrcCopies[2] ? "" : "send_recv";
  if (info->count == 0) return "";
  if (info->coll == ncclFuncAllGather) return ncclSrcCopies[0] ? "" : "all_gather";
  if (info->coll == ncclFuncBroadcast) return ncclSrcCopies[1] ? "" : "broadcast";
  int row = info->coll == ncclFuncAllReduce ? 0 : info->coll == ncclFuncReduce ? 1 : 2;
  if (row == 2 && info->coll != ncclFuncReduceScatter) {
    // By name, since older releases have no number for these.
    if (ncclSrcCopies[2]) return "";
    if (!strcmp(info->opName, "AlltoAll")) return "all_to_all";
    return !strcmp(info->opName, "Gather") ? "gather" : !strcmp(info->opName, "Scatter") ? "scatter" : "";
  }
  int type = info->datatype, op = info->op;
  bool isUserOp = op >= int(ncclNumOps);
  if (type < 0 || type >= std::min<int>(ncclNumTypes, knownTypes) || op < 0 || (op >= userOp && !isUserOp)) {
    return "";
  }
  if (isUserOp) op = userOp;
  if (ncclSrcReductions[row][op] >> type & 1) {
    // A Hopper GPU that runs sm_80 PTX has no FP8 code, though NCCL assumes it has.
    for (int gpu : {info->comm->minCompCap, info->comm->maxCompCap}) {
      int code = ncclSrcCodeArch(gpu);
      *isForGpu |= type >= firstFp8 && gpu >= 90 && code != 0 && code < 90;
    }
    if (!*isForGpu) return "";
  }
  return std::string(reductions[row]) + ":" + ops[op] + ":" + types[type];
}

// The usual call, told apart in a few instructions: a small collective takes only microseconds in all.
// Its communicator need not be remembered: it blocks, and NCCL lists it in the open group if it has tasks.
static bool isPlainlyHeld(ncclInfo const* info) {
  ncclComm const* comm = info->comm;
  if (comm->minCompCap != comm->maxCompCap || ncclSrcCodeArch(comm->compCap) != comm->compCap) return false;
  if (!comm->config.blocking) return false;
  if (info->coll == ncclFuncAllGather) return ncclSrcCopies[0];
  if (info->coll == ncclFuncBroadcast) return ncclSrcCopies[1];
  int row = info->coll == ncclFuncAllReduce ? 0 : info->coll == ncclFuncReduceScatter ? 2 : -1;
  unsigned op = info->op, type = info->datatype;
  return row >= 0 && op < 5 && type < 12 && ncclSrcReductions[row][op] >> type & 1;
}

template <class Comm>
static auto switchOffLl128(Comm* comm, int) -> decltype(comm->bandwidths[0][0][NCCL_PROTO_LL128] = 0, true) {
  for (auto& call : comm->bandwidths) {
    for (auto& algorithm : call) {
      if (algorithm[NCCL_PROTO_LL128] != 0) algorithm[NCCL_PROTO_LL128] = 0;
    }
  }
  return true;
}
template <class Comm>
static bool switchOffLl128(Comm*, ...) {
  return false;
}

// Whether some GPU of the communicator may run code from before sm_90, counting only GPUs from `firstGpu` on.
// It goes by what all ranks know, so that they all decide alike.
static bool mayRunOlderCode(ncclComm* comm, int firstGpu) {
  for (int gpu = std::max(comm->minCompCap, firstGpu); gpu <= comm->maxCompCap; gpu++) {
    // Between the oldest and the newest, only a generation's first GPU can differ from those.
    bool mayExist = gpu == comm->minCompCap || gpu == comm->maxCompCap || gpu % 10 == 0;
    int code = mayExist ? ncclSrcCodeArch(gpu) : 0;
    if (code != 0 && code < 90) return true;
  }
  return false;
}

// NCCL sizes shared memory and work batches for the GPU, but they must fit the code that it runs.
static bool fitToCode(ncclComm* comm) {
  int code = ncclSrcCodeArch(comm->compCap);
  if (code != 0 && code != comm->compCap && comm->cudaArch != 10 * code) comm->cudaArch = 10 * code;
  // From sm_90, LL128 needs a fence that older code lacks.
  return !mayRunOlderCode(comm, 90) || switchOffLl128(comm, 0);
}

// A first send or receive marks its connector as seen, and a failed group drops the request to connect it.
template <class Comm>
static auto forgetConnectors(Comm* comm, int) -> decltype(void(comm->channels[0].peers[0]->send[1].hasSeen)) {
  for (int rank = 0; rank < comm->nRanks; rank++) {
    for (int channel = 0; channel < MAXCHANNELS && channel < 64; channel++) {
      if (!((comm->connectSend[rank] | comm->connectRecv[rank]) >> channel & 1)) continue;
      auto peer = comm->channels[channel].peers[rank];
      if (!peer->send[1].connected) peer->send[1].hasSeen = 0;
      if (!peer->recv[1].connected) peer->recv[1].hasSeen = 0;
    }
  }
}
template <class Comm>
static void forgetConnectors(Comm*, ...) {}

// These tasks would stay queued, and run with the next group. A first copy-engine or RMA call would then
// skip its set-up.
#define NCCL_SRC_DRAIN(function, queue)                                                \
  template <class Comm>                                                                \
  static auto function(Comm* comm, int)->decltype(void(comm->queue)) {                 \
    while (!ncclIntruQueueEmpty(&comm->queue)) free(ncclIntruQueueDequeue(&comm->queue)); \
  }                                                                                    \
  template <class Comm>                                                                \
  static void function(Comm*, ...) {}
NCCL_SRC_DRAIN(forgetCopyEngineSetUp, ceInitTaskQueue)
NCCL_SRC_DRAIN(forgetRmaSetUp, rmaCeInitTaskQueue)
NCCL_SRC_DRAIN(forgetWindows, devrState.regTaskQueue)
NCCL_SRC_DRAIN(forgetDeviceComms, devrState.commCreateTaskQueue)
NCCL_SRC_DRAIN(forgetSuspends, suspendTaskQueue)
NCCL_SRC_DRAIN(forgetResumes, resumeTaskQueue)
#undef NCCL_SRC_DRAIN

static void remember(ncclComm* comm) {
  ncclSrcHasRemembered = true;
  if (std::find(groupComms.begin(), groupComms.end(), comm) == groupComms.end()) groupComms.push_back(comm);
}

// A communicator can join a group with such a task alone. Releases that have those keep a list for each kind.
template <class Comm, size_t Kinds>
static void rememberJoined(Comm* (&heads)[Kinds], int) {
  for (size_t kind = 0; kind < Kinds; kind++) {
    for (Comm* comm = heads[kind]; comm != nullptr; comm = comm->groupNext[kind]) remember(comm);
  }
}
template <class Head>
static void rememberJoined(Head&, ...) {}

// Apart, so that the usual call runs through little code.
__attribute__((noinline)) static ncclResult_t checkInFull(ncclInfo* info) {
  ncclComm* comm = info->comm;
  if (ncclGroupDepth > 0) remember(comm);
  bool isForGpu = !fitToCode(comm);
  std::string term = isForGpu ? info->opName : missingTerm(info, &isForGpu);
#ifdef NCCL_SRC_NO_ENTRY_CHECK  // Lets a test reach the trap behind this check.
  term.clear();
#endif
  if (term.empty()) return ncclSuccess;
  if (isForGpu) {
    WARN("This NCCL was built for older GPUs and has no kernel for %s on this one. "
         "Add %d to NCCL_SRC_ARCHS and rebuild.", term.c_str(), comm->maxCompCap);
  } else {
    WARN("This NCCL was built without the kernel for this call. Add %s to NCCL_SRC_KERNELS "
         "and rebuild. It holds: %s", term.c_str(), ncclSrcSelection);
  }
  groupWasRefused = ncclGroupDepth > 0;
  return ncclGroupErrCheck(ncclInvalidUsage);
}

static void undoFailedGroup() {
  rememberJoined(ncclGroupCommHead, 0);
  auto isUnwell = [](ncclComm* comm) { return __atomic_load_n(&comm->asyncResult, __ATOMIC_ACQUIRE) != ncclSuccess; };
  groupComms.erase(std::remove_if(groupComms.begin(), groupComms.end(), isUnwell), groupComms.end());
  for (ncclComm* comm : groupComms) {
    forgetConnectors(comm, 0);
    forgetCopyEngineSetUp(comm, 0);
    forgetRmaSetUp(comm, 0);
    forgetWindows(comm, 0);
    forgetDeviceComms(comm, 0);
    forgetSuspends(comm, 0);
    forgetResumes(comm, 0);
  }
}

}  // namespace ncclSrc

// Refuses a call that has no kernel, before NCCL touches the communicator, and names the term that adds it.
ncclResult_t ncclSrcCheckEntry(struct ncclInfo* info) {
  using namespace ncclSrc;
  if (info->comm == nullptr || info->comm->startMagic != NCCL_MAGIC) return ncclSuccess;  // NCCL reports this itself.
  return __builtin_expect(isPlainlyHeld(info), true) ? ncclSuccess : checkInFull(info);
}

// As the outermost group ends, undoes what its calls left behind if it fails.
void ncclSrcBeforeGroupEnd() {
  using namespace ncclSrc;
  if (ncclGroupError != ncclSuccess) undoFailedGroup();
  if (!groupWasRefused) groupComms.clear();
}

// NCCL marks the non-blocking communicators of a failed group as failed for good. A refusal harms none.
void ncclSrcAfterGroupEnd() {
  using namespace ncclSrc;
  for (ncclComm* comm : groupComms) {
    if (!comm->config.blocking) ncclCommSetAsyncError(comm, ncclSuccess);
  }
  groupComms.clear();
  groupWasRefused = ncclSrcHasRemembered = false;
}

// Older releases free a communicator at once, also inside an open group.
void ncclSrcForget(struct ncclComm* comm) {
  using namespace ncclSrc;
  groupComms.erase(std::remove(groupComms.begin(), groupComms.end(), comm), groupComms.end());
}

// Takes the GPU's arch as NCCL writes it, such as 900, and puts that of the code in its place.
ncclResult_t ncclSrcCheckGpu(int* cudaArch) {
  int gpu = *cudaArch / 10, code = ncclSrcCodeArch(gpu);
  if (code == 0) {
    WARN("This NCCL has no code for this GPU. Add %d to NCCL_SRC_ARCHS and rebuild.", gpu);
    return ncclSuccess;
  }
  if (ncclShmemDynamicSize(10 * code) > ncclShmemDynamicSize(*cudaArch)) {
    WARN("This NCCL's code for sm_%d needs more shared memory than this GPU gives it. "
         "Add %d to NCCL_SRC_ARCHS and rebuild.", code, gpu);
    return ncclInvalidUsage;
  }
  *cudaArch = 10 * code;
  return ncclSuccess;
}

// Code from before sm_90 has no multicast instructions, whatever GPU runs it.
bool ncclSrcSwitchOffNvls(struct ncclComm* comm) {
  if (!ncclSrc::mayRunOlderCode(comm, 0)) return false;
  comm->nvlsSupport = comm->nvlsChannels = 0;
  return true;
}

uint32_t ncclSrcFindSymmetric(struct ncclComm* comm, uint32_t mask, int devOp, ncclDataType_t type) {
  // NCCL's lookup may warn of a kernel that does not exist, about which NCCL itself would not have asked.
  int const noWarn = ncclDebugNoWarn;
  ncclDebugNoWarn = NCCL_TUNING;
  for (uint32_t rest = mask; rest != 0; rest &= rest - 1) {
    int id = __builtin_ctz(rest);
    if (!ncclSrc::hasBody(comm, ncclSrcSymmetricMinArch(id, devOp, type))) mask &= ~(1u << id);
  }
  ncclDebugNoWarn = noWarn;
  return mask;
}
