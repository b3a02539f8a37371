// Scales twos by three in a communicator of one rank. The port launches that kernel with code of its own.
#include <nccl.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#define CHECK(call) \
  if ((call) != 0) return printf("%s failed: %s\n", #call, ncclGetLastError(NULL)), 1

enum { COUNT = 100003, BYTES = 8 * (COUNT + 1) };

static const struct {
  ncclDataType_t type;
  size_t size;
  uint64_t two, three, six;
} types[] = {
    {ncclInt8, 1, 2, 3, 6},
    {ncclUint8, 1, 2, 3, 6},
    {ncclInt32, 4, 2, 3, 6},
    {ncclUint32, 4, 2, 3, 6},
    {ncclInt64, 8, 2, 3ull << 40, 6ull << 40},
    {ncclUint64, 8, 2, 3ull << 40, 6ull << 40},
    {ncclFloat16, 2, 0x4000, 0x4200, 0x4600},
    {ncclBfloat16, 2, 0x4000, 0x4040, 0x40c0},
    {ncclFloat32, 4, 0x40000000, 0x40400000, 0x40c00000},
    {ncclFloat64, 8, 0x4000ull << 48, 0x4008ull << 48, 0x4018ull << 48},
};

// The bytes after the last element must keep their mark.
static char* fill(char* buffer, uint64_t bits, size_t size) {
  memset(buffer, 0x55, BYTES);
  for (size_t i = 0; i < COUNT; i++) memcpy(buffer + i * size, &bits, size);
  return buffer;
}

int main(void) {
  static char found[BYTES], expected[BYTES];
  ncclComm_t comm;
  void *input, *output, *on_gpu;
  int right = 0;
  CHECK(ncclCommInitAll(&comm, 1, NULL));
  CHECK(cudaMalloc(&input, BYTES) || cudaMalloc(&output, BYTES) || cudaMalloc(&on_gpu, 8));
  for (size_t i = 0; i < sizeof types / sizeof *types; i++) {
    uint64_t three = types[i].three;
    CHECK(cudaMemcpy(on_gpu, &three, 8, cudaMemcpyDefault));
    CHECK(cudaMemcpy(input, fill(found, types[i].two, types[i].size), BYTES, cudaMemcpyDefault));
    for (int is_on_gpu = 0; is_on_gpu < 2; is_on_gpu++) {
      ncclRedOp_t op;
      ncclScalarResidence_t where = is_on_gpu ? ncclScalarDevice : ncclScalarHostImmediate;
      CHECK(cudaMemcpy(output, fill(found, 0, types[i].size), BYTES, cudaMemcpyDefault));
      CHECK(ncclRedOpCreatePreMulSum(&op, is_on_gpu ? on_gpu : &three, types[i].type, where, comm));
      CHECK(ncclReduce(input, output, COUNT, types[i].type, op, 0, comm, NULL));
      CHECK(cudaMemcpy(found, output, BYTES, cudaMemcpyDefault));
      right += !memcmp(found, fill(expected, types[i].six, types[i].size), BYTES);
    }
  }
  CHECK(ncclCommDestroy(comm));
  printf("%d reductions are right\n", right);
}
