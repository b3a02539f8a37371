#include <nccl.h>

int loaded_nccl_version(void) {
  int version = 0;
  ncclGetVersion(&version);
  return version;
}
