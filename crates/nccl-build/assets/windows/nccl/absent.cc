// What NCCL's other sources ask of those that are left out. Each part says that it is not there.
#include "comm.h"
#include "gin.h"
#include "ipcsocket.h"
#include "net.h"
#include "ras.h"

namespace {
ncclResult_t absent(char const* what) {
  WARN("NCCL for Windows has no %s", what);
  return ncclInvalidUsage;
}

// NCCL goes on to the next network when one does not start.
template <class Network>
constexpr Network neverStarts(char const* name) {
  Network network = {};
  network.name = name;
  network.init = [](auto...) { return ncclSystemError; };
  return network;
}
}  // namespace

ncclNet_t ncclNetIb = neverStarts<ncclNet_t>("IB");
ncclGin_t ncclGinIb = neverStarts<ncclGin_t>("GIN_IB");
ncclGin_t ncclGinIbProxy = neverStarts<ncclGin_t>("GIN_IB_PROXY");
int64_t ncclParamIbDataDirect() { return 0; }
ncclResult_t ncclGinResetSignalsAndCounters(ncclComm*, ncclDevComm_t const*) { return absent("GIN"); }

ncclResult_t ncclRasCommInit(ncclComm*, rasRankInit*) { return absent("RAS"); }
ncclResult_t ncclRasAddRanks(rasRankInit*, int) { return absent("RAS"); }
ncclResult_t ncclRasCommFini(ncclComm const*) { return ncclSuccess; }

// NVTX's own code needs windows.h. These do what it does when no profiler listens.
NCCL_PARAM(NvtxDisable, "NVTX_DISABLE", 1);
void initNvtxRegisteredEnums() {}
nvtxDomainHandle_t nvtxDomainCreateA(char const*) { return nullptr; }
nvtxStringHandle_t nvtxDomainRegisterStringA(nvtxDomainHandle_t, char const*) { return nullptr; }
int nvtxDomainRangePushEx(nvtxDomainHandle_t, nvtxEventAttributes_t const*) { return NVTX_NO_PUSH_POP_TRACKING; }
int nvtxDomainRangePop(nvtxDomainHandle_t) { return NVTX_NO_PUSH_POP_TRACKING; }
int nvtxRangePopPayload(nvtxDomainHandle_t, nvtxPayloadData_t const*, size_t) { return NVTX_NO_PUSH_POP_TRACKING; }
uint64_t nvtxPayloadSchemaRegister(nvtxDomainHandle_t, nvtxPayloadSchemaAttr_t const*) { return 0; }
void nvtxNameOsThreadA(uint32_t, char const*) {}

// Each proxy opens such a socket and polls it, though only cuMem sends anything.
ncclResult_t ncclIpcSocketInit(ncclIpcSocket* socket, int, uint64_t, volatile uint32_t*) { return socket->fd = -1, ncclSuccess; }
ncclResult_t ncclIpcSocketGetFd(ncclIpcSocket* socket, int* descriptor) { return *descriptor = socket->fd, ncclSuccess; }
ncclResult_t ncclIpcSocketClose(ncclIpcSocket*) { return ncclSuccess; }
ncclResult_t ncclIpcSocketSendFd(ncclIpcSocket*, int, int, uint64_t) { return absent("cuMem"); }
ncclResult_t ncclIpcSocketSendMsg(ncclIpcSocket*, void*, int, int, int, uint64_t) { return absent("cuMem"); }
ncclResult_t ncclIpcSocketRecvMsg(ncclIpcSocket*, void*, int, int*) { return absent("cuMem"); }
