// With no /sys, NCCL takes the far end of each NVLink for a switch. NVML knows which of them are GPUs.
#include "core.h"
#include "nvmlwrap.h"
#include "graph/xml.h"

ncclResult_t ncclTopoFillGpuOnLinux(ncclXml* xml, char const* busId, ncclXmlNode** gpu);

ncclResult_t ncclTopoFillGpu(ncclXml* xml, char const* busId, ncclXmlNode** gpu) {
  NCCLCHECK(ncclTopoFillGpuOnLinux(xml, busId, gpu));
  for (int index = 0; *gpu && index < (*gpu)->nSubs; index++) {
    ncclXmlNode* link = (*gpu)->subs[index];
    char const* target = nullptr;
    if (strcmp(link->name, "nvlink") == 0) NCCLCHECK(xmlGetAttr(link, "target", &target));
    nvmlDevice_t peer;
    ncclResult_t found = ncclSystemError;
    if (target) NOWARN(found = ncclNvmlDeviceGetHandleByPciBusId(target, &peer), NCCL_GRAPH);
    if (found == ncclSuccess) NCCLCHECK(xmlSetAttr(link, "tclass", "0x030200"));
  }
  return ncclSuccess;
}
