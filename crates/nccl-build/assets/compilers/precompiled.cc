// Parsing these takes most of the time of a typical host source. They are precompiled for each
// source that includes all the unconditional ones anyway.

// NCCL's headers start so, to keep the standard library's templates out of its exports.
#include <bits/c++config.h>
#undef _GLIBCXX_VISIBILITY
#define _GLIBCXX_VISIBILITY(V)

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <random>
#include <thread>
#include <cuda.h>
#include <cudaTypedefs.h>
#include <cuda_runtime.h>
#include <cuda_fp16.h>
#include <cuda_bf16.h>
#include <cuda_fp8.h>
#include <cuda/atomic>
#ifdef __x86_64__
  #include <immintrin.h>
#endif
