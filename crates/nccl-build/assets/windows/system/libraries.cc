// dlopen and its kin.
#include <cstring>

#include "descriptors.h"

namespace {
thread_local char lastError[1024];

void* noted(void* found, char const* name) {
  DWORD error = GetLastError();
  // NCCL looks for these words.
  char const* why = found || error == ERROR_MOD_NOT_FOUND ? "No such file or directory" : ncclWinErrorText(-int(error));
  if (!found) snprintf(lastError, sizeof lastError, "%s: %s", name, why);
  return found;
}
}  // namespace

extern "C" {

// A bare name is not looked for in the current folder or on PATH, where a stranger's library could lie.
void* ncclWinOpenLibrary(char const* name, int) {
  if (!name) return GetModuleHandleA(nullptr);
  if (strcmp(name, "libnvidia-ml.so.1") == 0) name = "nvml.dll";
  char path[MAX_PATH];
  bool isPath = strpbrk(name, "/\\") && _fullpath(path, name, sizeof path);
  DWORD search = LOAD_LIBRARY_SEARCH_DEFAULT_DIRS | (isPath ? LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR : 0);
  return noted(LoadLibraryExA(isPath ? path : name, nullptr, search), name);
}

void* ncclWinFindSymbol(HMODULE library, char const* name) { return noted((void*)GetProcAddress(library, name), name); }

int ncclWinLibraryPath(HMODULE library, int, link_map** found) {
  thread_local char path[MAX_PATH];
  thread_local link_map map = {path};
  *found = &map;
  return GetModuleFileNameA(library, path, sizeof path) ? 0 : -1;
}

int ncclWinCloseLibrary(HMODULE library) { return FreeLibrary(library) ? 0 : -1; }

char* ncclWinLibraryError() { return lastError; }

}  // extern "C"
