// Stands in for nccl_src_guard.h where a fork holds a copy of the patch that includes it, and the guard
// cannot steer. No single algorithm is then left out.
#define ncclSrcCheckCall(...) ncclSuccess
#define ncclSrcCanRun(...) true
#define ncclSrcMaskCosts(...) ncclSuccess
#define ncclSrcCheckFunction(...) ncclSuccess
#define ncclSrcMaskSymmetric(comm, mask, ...) (mask)
#define ncclSrcWarnAtInit(...) (void)0
