// Runs the scatter and gather of each NVLS function on one GPU, checks them, and prints their times.
//
// NVLS scatters into a GPU's own memory and gathers from it; the switch works in between. Here each
// gather reads the queue that the scatter writes, so the output must equal the input. The threads
// that would talk to the switch get no work. Link this with a libnccl_static.a.
#include <cuda_runtime.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <random>
#include <vector>

#include "device.h"

void ncclDevKernel_Generic(ncclDevKernelArgs4K const);

namespace {

// NCCL's defaults on Hopper.
constexpr int kChannels = 16;
constexpr size_t kChunkBytes = 128 << 10;
// Only the first warps of reduce-scatter and all-gather copy.
constexpr int kCopyWarps = 8;
constexpr size_t kLargestBytes = 64 << 20;
constexpr size_t kBufferBytes = kLargestBytes + (1 << 20);
constexpr int kLaunches = 21;

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  fprintf(stderr, "error: %s\n", cudaGetErrorString(status));
  exit(1);
}

template <typename T>
T* allocate(size_t count) {
  void* memory;
  check(cudaMalloc(&memory, count * sizeof(T)));
  check(cudaMemset(memory, 0, count * sizeof(T)));
  return static_cast<T*>(memory);
}

template <typename T>
T* upload(T const* values, size_t count = 1) {
  T* memory = allocate<T>(count);
  check(cudaMemcpy(memory, values, count * sizeof(T), cudaMemcpyHostToDevice));
  return memory;
}

ncclDevChannelPeer* peerThatEchoes() {
  ncclConnInfo queue = {};
  queue.buffs[NCCL_PROTO_SIMPLE] = allocate<char>(NCCL_STEPS * kChunkBytes);
  queue.head = allocate<uint64_t>(1);
  queue.tail = allocate<uint64_t>(1);
  queue.stepSize = kChunkBytes;
  ncclDevChannelPeer peer = {};
  peer.send[1] = peer.recv[1] = queue;
  return upload(&peer);
}

// Channel c + kChannels shares the queues of channel c, to gather what a reduce-scatter scatters.
ncclKernelComm* communicator(int peers) {
  ncclKernelCommAndChannels all = {};
  all.comm.nRanks = peers;
  all.comm.buffSizes[NCCL_PROTO_SIMPLE] = 4 << 20;
  all.comm.abortFlag = allocate<uint32_t>(1);
  for (int c = 0; c < kChannels; c++) {
    std::vector<ncclDevChannelPeer*> table(peers);
    std::generate(table.begin(), table.end(), peerThatEchoes);
    ncclDevChannel& channel = all.channels[c];
    channel.peers = upload(table.data(), table.size());
    channel.nvls.nHeads = peers;
    channel.nvls.out = channel.nvls.headRank = channel.nvls.treeUp = -1;
    for (int p = 0; p < NCCL_MAX_NVLS_ARITY; p++) channel.nvls.up[p] = p < peers ? p : -1;
    all.channels[c + kChannels] = channel;
  }
  return &upload(&all)->comm;
}

struct Path {
  char const* name;
  ncclFunc_t call;
  int algorithm;
  bool oneNode;
};

constexpr Path kPaths[] = {
    {"all_reduce", ncclFuncAllReduce, NCCL_ALGO_NVLS, true},
    {"all_reduce_nodes", ncclFuncAllReduce, NCCL_ALGO_NVLS, false},
    {"all_reduce_tree", ncclFuncAllReduce, NCCL_ALGO_NVLS_TREE, false},
    {"reduce_scatter+all_gather", ncclFuncReduceScatter, NCCL_ALGO_NVLS, true},
};

struct Case {
  Path path;
  int op, type, peers;
  size_t bytes;
  char *input, *output;
};

size_t elementBytes(int type) {
  if (type == ncclFloat16 || type == ncclBfloat16) return 2;
  return type == ncclInt64 || type == ncclUint64 || type == ncclFloat64 ? 8 : 4;
}

ncclDevWorkColl describe(Case const& test, int firstChannel, size_t element) {
  bool allReduce = test.path.call == ncclFuncAllReduce;
  ncclDevWorkColl work = {};
  work.channelLo = firstChannel;
  work.channelHi = firstChannel + kChannels - 1;
  work.nWarps = allReduce ? NCCL_MAX_NTHREADS / WARP_SIZE : kCopyWarps;
  work.oneNode = test.path.oneNode;
  work.sendbuff = test.input;
  work.recvbuff = test.output;
  if (test.path.algorithm == NCCL_ALGO_NVLS && !test.path.oneNode) {
    work.collnet.count = test.bytes / element;
    work.collnet.chunkCount = kChunkBytes / element;
  } else {
    size_t count = test.bytes / kChannels / element / (allReduce ? 1 : test.peers);
    work.cbd.countLo = work.cbd.countMid = work.cbd.countHi = count;
    work.cbd.chunkGrainsLo = work.cbd.chunkGrainsMid = work.cbd.chunkGrainsHi =
        kChunkBytes / ncclProtoGrainSize(NCCL_PROTO_SIMPLE);
  }
  return work;
}

// The kernel's argument, as enqueue.cc lays it out: a batch for each block, then their work.
struct Arguments {
  ncclDevKernelArgs header;
  ncclDevWorkBatch batches[2 * kChannels];
  ncclDevWorkColl work[2];
  char rest[sizeof(ncclDevKernelArgs4K)];
};

float medianMicroseconds(ncclKernelComm* comm, Case const& test) {
  int blocks = test.path.call == ncclFuncAllReduce ? kChannels : 2 * kChannels;
  int functions[] = {
      ncclDevFuncId(test.path.call, test.op, test.type, test.path.algorithm, NCCL_PROTO_SIMPLE),
      ncclDevFuncId(ncclFuncAllGather, 0, 0, NCCL_ALGO_NVLS, NCCL_PROTO_SIMPLE)};
  Arguments arguments = {};
  arguments.header.comm = comm;
  arguments.header.channelMask = (1ull << blocks) - 1;
  arguments.work[0] = describe(test, 0, elementBytes(test.type));
  arguments.work[1] = describe(test, kChannels, 1);
  for (int block = 0; block < blocks; block++) {
    ncclDevWorkBatch& batch = arguments.batches[block];
    batch.workType = ncclDevWorkTypeColl;
    batch.funcId = functions[block / kChannels];
    batch.offsetBase = offsetof(Arguments, work);
    batch.offsetBitset = 1 << block / kChannels;
  }

  auto* kernel = reinterpret_cast<void*>(ncclDevKernel_Generic);
  int sharedBytes = ncclShmemDynamicSize(900);
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, sharedBytes));
  void* pointers[] = {&arguments};
  cudaEvent_t marks[kLaunches + 1];
  for (int i = 0; i <= kLaunches; i++) {
    check(cudaEventCreate(&marks[i]));
    check(cudaLaunchKernel(kernel, blocks, NCCL_MAX_NTHREADS, pointers, sharedBytes, nullptr));
    check(cudaEventRecord(marks[i]));
  }
  check(cudaDeviceSynchronize());
  float times[kLaunches];
  for (int i = 0; i < kLaunches; i++) check(cudaEventElapsedTime(&times[i], marks[i], marks[i + 1]));
  for (cudaEvent_t mark : marks) check(cudaEventDestroy(mark));
  std::sort(times, times + kLaunches);
  return times[kLaunches / 2] * 1000;
}

class Buffers {
 public:
  Buffers() : expected_(kBufferBytes) {
    std::generate(expected_.begin(), expected_.end(), std::minstd_rand());
    input = upload(expected_.data(), kBufferBytes);
    output = allocate<char>(kBufferBytes);
    check(cudaMallocHost(&seen_, kBufferBytes));
  }

  // Exactly these bytes were copied, and none next to them.
  bool holdsCopy(size_t start, size_t bytes) {
    size_t end = start + bytes;
    check(cudaMemcpy(seen_, output, end + 4096, cudaMemcpyDeviceToHost));
    check(cudaMemset(output, 0, kBufferBytes));
    auto untouched = [&](size_t from, size_t to) {
      return std::all_of(seen_ + from, seen_ + to, [](char byte) { return byte == 0; });
    };
    return untouched(0, start) && untouched(end, end + 4096) &&
           memcmp(seen_ + start, expected_.data() + start, bytes) == 0;
  }

  char *input, *output;

 private:
  std::vector<char> expected_;
  char* seen_;
};

bool runSizes(ncclKernelComm* comm, Buffers& buffers, Case test) {
  struct Size {
    char const* name;
    size_t bytes, start;
  };
  Size const sizes[] = {{"256KiB", 256 << 10, 0},
                        {"4MiB", 4 << 20, 0},
                        {"4MiB-unaligned", (4 << 20) + 3 * 4096, elementBytes(test.type)},
                        {"64MiB", kLargestBytes, 0}};
  bool allRight = true;
  for (Size size : sizes) {
    test.bytes = size.bytes;
    test.input = buffers.input + size.start;
    test.output = buffers.output + size.start;
    float time = medianMicroseconds(comm, test);
    bool right = buffers.holdsCopy(size.start, size.bytes);
    printf("%s op%d-type%d %d %s %.2f %s\n", test.path.name, test.op, test.type, test.peers, size.name,
           time, right ? "right" : "WRONG");
    allRight &= right;
  }
  return allRight;
}

}  // namespace

int main() {
  Buffers buffers;
  bool allRight = true;
  for (int peers : {4, 8, NCCL_MAX_NVLS_ARITY}) {
    ncclKernelComm* comm = communicator(peers);
    for (int op : {ncclDevSum, ncclDevMinMax}) {
      for (int type = 0; type < ncclNumTypes; type++) {
        bool sharesUnsignedCode = op == ncclDevSum && (type == ncclInt32 || type == ncclInt64);
        if (!ncclNvlsSupported(op, type) || sharesUnsignedCode) continue;
        for (Path path : kPaths) allRight &= runSizes(comm, buffers, {path, op, type, peers});
      }
    }
  }
  return !allRight;
}
