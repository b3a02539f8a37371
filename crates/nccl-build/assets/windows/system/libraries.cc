// dlopen and its kin.
#include <cstring>

#include "descriptors.h"
#include "text.h"

using namespace ncclWin;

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
  wchar_t path[4096];
  bool isPath = strpbrk(name, "/\\") && _wfullpath(path, wide(name).c_str(), std::size(path));
  DWORD search = LOAD_LIBRARY_SEARCH_DEFAULT_DIRS | (isPath ? LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR : 0);
  return noted(LoadLibraryExW(isPath ? path : wide(name).c_str(), nullptr, search), name);
}

void* ncclWinFindSymbol(HMODULE library, char const* name) { return noted((void*)GetProcAddress(library, name), name); }

int ncclWinLibraryPath(HMODULE library, int, link_map** found) {
  thread_local char text[3 * 4096];
  thread_local link_map map = {text};
  wchar_t path[4096];
  if (!GetModuleFileNameW(library, path, std::size(path))) return -1;
  strcpy(text, narrow(path).c_str());
  return *found = &map, 0;
}

int ncclWinCloseLibrary(HMODULE library) { return FreeLibrary(library) ? 0 : -1; }

char* ncclWinLibraryError() { return lastError; }

}  // extern "C"
