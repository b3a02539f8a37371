// What this build of NCCL holds. tables.py writes the definitions.
#ifndef NCCL_SRC_TABLES_H_
#define NCCL_SRC_TABLES_H_

// One -gencode flag. Compute capabilities are written as 90 for 9.0.
struct ncclSrcImage {
  int firstGpu, lastGpu;  // The GPUs that can run it.
  int arch;               // The value of __CUDA_ARCH__ / 10 in it.
};

constexpr int ncclSrcLeftOut = 1 << 30;

extern char const ncclSrcSelection[];
// Best match first, as the driver chooses. Ends with zeros.
extern ncclSrcImage const ncclSrcImages[];
// The GPUs on which the FP8 multimem kernels have a body. Ends with zero.
extern int const ncclSrcFp8MultimemGpus[];
// The lowest arch that has a body, or ncclSrcLeftOut, by function id and by kernel index.
extern int const ncclSrcFunctionMinArch[];
extern int const ncclSrcSymmetricMinArch[];

#endif
