// Gives a loaded NCCL the name libnccl.so too. A program that then opens that name, as cudarc does, gets this library
// and not a second one from elsewhere. alias.so has no code: it has that soname, and depends on libnccl.so.2.
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

__attribute__((constructor)) static void ncclSrcLoadAlias() {
  Dl_info self;
  if (!dladdr((void*)ncclSrcLoadAlias, &self) || !self.dli_fname) return;
  char const* slash = strrchr(self.dli_fname, '/');
  char path[4096];
  if (!slash) return;
  int length = snprintf(path, sizeof path, "%.*s/nccl-src/alias.so", int(slash - self.dli_fname), self.dli_fname);
  if (length < int(sizeof path) && access(path, R_OK) == 0 && !dlopen(path, RTLD_LAZY)) dlerror();
}
