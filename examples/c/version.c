#include <nccl.h>
#include <stdio.h>

int main(void) {
  int version = 0;
  if (ncclGetVersion(&version) != ncclSuccess) return 1;
  printf("NCCL %d\n", version);
  return version != NCCL_VERSION_CODE;
}
