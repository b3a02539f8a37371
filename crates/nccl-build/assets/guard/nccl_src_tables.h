// What this build of NCCL holds.
#ifndef NCCL_SRC_TABLES_H_
#define NCCL_SRC_TABLES_H_

// One -gencode flag. Compute capabilities are written as 90 for 9.0.
struct ncclSrcImage {
  int firstGpu, lastGpu;  // The GPUs that can run it.
  int arch;               // The value of __CUDA_ARCH__ / 10 in it.
};

// The engine defines all of these: in nccl_src_inventory.h, or next to NCCL's generated tables.
extern char const ncclSrcSelection[];
// Best match first, as the driver chooses. Ends with zeros.
extern ncclSrcImage const ncclSrcImages[];
// For all-reduce, reduce and reduce-scatter, by op in nccl.h's order and then user-made: a bit for each type.
extern unsigned const ncclSrcReductions[3][6];
// For all-gather, broadcast, and all that runs as send and receive.
extern bool const ncclSrcCopies[3];

// The arch of the code that a GPU will run, or 0 if there is none.
inline int ncclSrcCodeArch(int gpu) {
  for (ncclSrcImage const* image = ncclSrcImages; image->arch != 0; image++) {
    if (image->firstGpu <= gpu && gpu <= image->lastGpu) return image->arch;
  }
  return 0;
}

constexpr int ncclSrcLeftOut = 1 << 30;
// In place of an arch, for a kernel that has a body just on the GPUs of ncclSrcFp8MultimemGpus.
constexpr int ncclSrcFp8Multimem = -1;
// Ends with zero.
extern int const ncclSrcFp8MultimemGpus[];
// The lowest arch that has a body, or ncclSrcLeftOut.
int ncclSrcFunctionMinArch(int functionId);
int ncclSrcSymmetricMinArch(int kernelId, int devOp, int type);

#endif
