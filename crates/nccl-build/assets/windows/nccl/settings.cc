// Turns off what Windows cannot have, and refuses a setting that asks for it.
#include "checks.h"
#include "os.h"
#include "param.h"

int64_t ncclLoadParamOnLinux(char const* name, int64_t usual, int64_t unread, int64_t* cache, int8_t* noCache);
ncclResult_t ncclOsInitializeOnLinux();

namespace {
struct Fixed {
  char const* name;
  int64_t value;
  // With this one, NCCL decides by itself.
  int64_t automatic;
  char const* absent;
};

constexpr Fixed fixed[] = {
    {"NCCL_CUMEM_ENABLE", 0, -2, "cuMem"},
    {"NCCL_CUMEM_HOST_ENABLE", 0, -1, "cuMem"},
    {"NCCL_WIN_ENABLE", 0, 0, "cuMem windows"},
    {"NCCL_NVLS_ENABLE", 0, 2, "NVLS"},
    {"NCCL_MNNVL_ENABLE", 0, 2, "NVLink between nodes"},
    {"NCCL_GIN_ENABLE", 0, 0, "GIN"},
    {"NCCL_RAS_ENABLE", 0, 0, "RAS"},
    {"NCCL_GDRCOPY_ENABLE", 0, 0, "GDRCopy"},
    {"NCCL_DMABUF_ENABLE", 0, 0, "DMA-BUF"},
    {"NCCL_NVTX_DISABLE", 1, 1, "NVTX"},
    // A rank would use the mutex of another process's proxy.
    {"NCCL_PXN_DISABLE", 1, 1, "PXN"},
};
}  // namespace

int64_t ncclLoadParam(char const* name, int64_t usual, int64_t unread, int64_t* cache, int8_t* noCache) {
  for (Fixed const& each : fixed) {
    if (strcmp(each.name, name) != 0) continue;
    COMPILER_ATOMIC_STORE(cache, each.value, std::memory_order_relaxed);
    return each.value;
  }
  return ncclLoadParamOnLinux(name, usual, unread, cache, noCache);
}

ncclResult_t ncclOsInitialize() {
  for (Fixed const& each : fixed) {
    char const* text = ncclGetEnv(each.name);
    int64_t value = text && *text ? strtoll(text, nullptr, 0) : each.value;
    if (value == each.value || value == each.automatic) continue;
    WARN("%s is %s, but NCCL for Windows has no %s. Unset it", each.name, text, each.absent);
    return ncclInvalidUsage;
  }
  // NCCL cannot see how near two GPUs are on PCIe. At this level, CUDA and NVML alone say whether P2P works.
  if (!ncclGetEnv("NCCL_P2P_LEVEL")) _putenv_s("NCCL_P2P_LEVEL", "SYS");
  INFO(NCCL_INIT, "NCCL for Windows has no InfiniBand, GIN, RAS, NVLS, PXN, cuMem or windows");
  return ncclOsInitializeOnLinux();
}

void ncclOsAlignedFree(void* memory) { _aligned_free(memory); }
