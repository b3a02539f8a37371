// One rank of two: joins a communicator, connects its rings and trees, and leaves. Rank 0 writes the id to a file.
#include <nccl.h>
#include <stdio.h>
#include <stdlib.h>
#include <windows.h>

#define CHECK(call) \
  if ((call) != ncclSuccess) return printf("%s failed: %s\n", #call, ncclGetLastError(NULL)), 1

int main(int count, char** arguments) {
  int rank = atoi(arguments[1]);
  ncclUniqueId id;
  FILE* file;
  if (rank == 0) {
    CHECK(ncclGetUniqueId(&id));
    file = fopen("id.partial", "wb");
    fwrite(&id, sizeof id, 1, file);
    fclose(file);
    rename("id.partial", "id");
  } else {
    while (!(file = fopen("id", "rb"))) Sleep(20);
    fread(&id, sizeof id, 1, file);
  }
  ncclComm_t comm;
  CHECK(ncclCommInitRank(&comm, 2, id, rank));
  CHECK(ncclCommDestroy(comm));
  printf("rank %d connected\n", rank);
}
