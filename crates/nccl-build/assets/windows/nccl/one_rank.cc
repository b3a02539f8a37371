// A reduction in a communicator of one rank. It is a copy, unless the input must be scaled.
#include "../system/kernels.h"
#include "alloc.h"
#include "collectives.h"
#include "device.h"

namespace {
// As Linux mangles it. NCCL has no such kernel for FP8.
char const* mangled(ncclDataType_t type) {
  switch (type) {
    case ncclInt8: return "a";
    case ncclUint8: return "h";
    case ncclInt32: return "i";
    case ncclUint32: return "j";
    case ncclInt64: return "l";
    case ncclUint64: return "m";
    case ncclFloat16: return "6__half";
    case ncclBfloat16: return "13__nv_bfloat16";
    case ncclFloat32: return "f";
    case ncclFloat64: return "d";
    default: return "?";
  }
}
}  // namespace

ncclResult_t ncclLaunchOneRank(void* output, void const* input, size_t count, ncclDevRedOpFull op, ncclDataType_t type,
                               cudaStream_t stream) {
  size_t bytes = count * ncclTypeSize(type);
  if (op.op != ncclDevPreMulSum) {
    return output == input ? ncclSuccess : ncclCudaMemcpyAsync((char*)output, (char*)input, bytes, stream);
  }
  char name[64];
  snprintf(name, sizeof name, "oneRankReduceI13FuncPreMulSumI%sE", mangled(type));
  void const* kernel = ncclWin::kernelNamed(name);
  if (!kernel) return ncclInvalidArgument;
  constexpr size_t bytesPerBlock = 16 << 10, mostBlocks = 32, threads = 512;
  void* parameters[] = {&output, &input, &count, &op.scalarArg, &op.scalarArgIsPtr};
  unsigned blocks = std::min(divUp(bytes, bytesPerBlock), size_t(mostBlocks));
  CUDACHECK(cudaLaunchKernel(kernel, blocks, threads, parameters, 0, stream));
  return ncclSuccess;
}
