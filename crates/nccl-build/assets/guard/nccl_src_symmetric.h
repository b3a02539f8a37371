// Keeps NCCL away from symmetric kernels that were left out, or have no body for a GPU.
#ifndef NCCL_SRC_SYMMETRIC_H_
#define NCCL_SRC_SYMMETRIC_H_

#include "comm.h"

// Asks the tables about each kernel of `mask`.
uint32_t ncclSrcFindSymmetric(ncclComm* comm, uint32_t mask, int devOp, ncclDataType_t type);

// Each word has a question in its upper half, and a bit for each kernel with that answer in its lower.
// A word is true by itself, so threads need no lock.
struct ncclSrcAnswers {
  uint64_t canRun, cannotRun;
};
extern ncclSrcAnswers ncclSrcSymmetricAnswers[64] __attribute__((visibility("hidden")));

// Returns the kernels of `mask` that can run. NCCL asks twice in each call, also for ordinary memory.
inline uint32_t ncclSrcMaskSymmetric(ncclComm* comm, uint32_t mask, int devOp, ncclDataType_t type) {
  uint32_t call = devOp * 32 + type;
  uint64_t question = uint64_t((call * 1024 + comm->minCompCap) * 1024 + comm->maxCompCap) << 32;
  ncclSrcAnswers& kept = ncclSrcSymmetricAnswers[(devOp * 12u + type) % 64];
  uint64_t can = __atomic_load_n(&kept.canRun, __ATOMIC_RELAXED) ^ question;
  uint64_t cannot = __atomic_load_n(&kept.cannotRun, __ATOMIC_RELAXED) ^ question;
  bool isSameQuestion = (can | cannot) >> 32 == 0;
  if (__builtin_expect(isSameQuestion && (mask & ~(can | cannot)) == 0, true)) return mask & can;

  if (!isSameQuestion) can = cannot = 0;
  uint32_t found = ncclSrcFindSymmetric(comm, mask, devOp, type);
  __atomic_store_n(&kept.canRun, question | can | found, __ATOMIC_RELAXED);
  __atomic_store_n(&kept.cannotRun, question | cannot | (mask & ~found), __ATOMIC_RELAXED);
  return found;
}

#endif
