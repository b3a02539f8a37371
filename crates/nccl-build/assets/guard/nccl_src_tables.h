// What this build of NCCL holds.
#ifndef NCCL_SRC_TABLES_H_
#define NCCL_SRC_TABLES_H_

// One -gencode flag. Compute capabilities are written as 90 for 9.0.
struct ncclSrcImage {
  int firstGpu, lastGpu;  // The GPUs that can run it.
  int arch;               // The value of __CUDA_ARCH__ / 10 in it.
};

// The engine's compile/guard.rs defines these, in nccl_src_held.h.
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

// tables.py defines the rest, for the CMake build alone.
constexpr int ncclSrcLeftOut = 1 << 30;
// The GPUs on which the FP8 multimem kernels have a body. Ends with zero.
extern int const ncclSrcFp8MultimemGpus[];
// The lowest arch that has a body, or ncclSrcLeftOut, by function id and by kernel index.
extern int const ncclSrcFunctionMinArch[];
extern int const ncclSrcSymmetricMinArch[];

#endif
