// Stands in for nccl_src_guard.h under make, where a fork holds a copy of the patch that includes it.
// The Makefile leaves out no single algorithm, so there is nothing to steer around.
#define ncclSrcCheckCall(...) ncclSuccess
#define ncclSrcCanRun(...) true
#define ncclSrcMaskCosts(...) ncclSuccess
#define ncclSrcCheckFunction(...) ncclSuccess
#define ncclSrcMaskSymmetric(comm, mask, ...) (mask)
#define ncclSrcWarnAtInit(...) (void)0
