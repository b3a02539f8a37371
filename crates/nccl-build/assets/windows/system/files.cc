// The files that NCCL expects of Linux. One in /dev/shm is a named section, which lasts while a process has it open.
#include <fcntl.h>
#include <io.h>

#include <cstring>
#include <random>

#include "descriptors.h"
#include "text.h"

namespace ncclWin {
namespace {

constexpr char sharedFolder[] = "/dev/shm/";

struct Section : Open {
  std::string name;
  // A new one has none until its size is known.
  HANDLE handle = nullptr;
  ~Section() override { handle && CloseHandle(handle); }
};

bool isIn(char const* folder, char const* path) { return strncmp(path, folder, strlen(folder)) == 0; }

}  // namespace

extern "C" {

int ncclWinOpen(char const* path, int flags, ...) {
  // NCCL passes what a failed realpath gave it.
  if (!path || !isIn(sharedFolder, path)) return errno = ENOENT, -1;
  auto section = std::make_shared<Section>();
  section->name = std::string("Local\\") + (path + strlen(sharedFolder));
  if (flags & O_CREAT) return add(section);
  section->handle = OpenFileMappingA(FILE_MAP_WRITE, false, section->name.c_str());
  return section->handle ? add(section) : fail();
}

int ncclWinOpenNew(char* path) {
  static char const letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
  std::random_device random;
  for (char* place = path + strlen(path) - strlen("XXXXXX"); *place; place++) *place = letters[random() % strlen(letters)];
  return ncclWinOpen(path, O_CREAT);
}

int ncclWinAllocate(int descriptor, int, int64_t, int64_t size) {
  auto section = as<Section>(descriptor);
  if (!section) return -1;
  SetLastError(0);
  section->handle = CreateFileMappingA(INVALID_HANDLE_VALUE, nullptr, PAGE_READWRITE, size >> 32, size, section->name.c_str());
  return section->handle && GetLastError() != ERROR_ALREADY_EXISTS ? 0 : fail();
}

void* ncclWinMap(void*, size_t size, int, int, int descriptor, int64_t offset) {
  auto section = as<Section>(descriptor);
  if (!section) return (void*)-1;
  void* view = MapViewOfFile(section->handle, FILE_MAP_WRITE, offset >> 32, offset, size);
  return view ? view : (fail(), (void*)-1);
}

int ncclWinUnmap(void* view, size_t) { return UnmapViewOfFile(view) ? 0 : fail(); }

int ncclWinUnlink(char const* path) { return isIn(sharedFolder, path) ? 0 : _wunlink(wide(path).c_str()); }

// Ranks share memory only if this gives them the same device. Each login session has names of its own.
int ncclWinStatus(char const* path, struct ncclWinStatus* status) {
  if (strcmp(path, "/dev/shm") != 0) return errno = ENOENT, -1;
  DWORD session = 0;
  if (!ProcessIdToSessionId(GetCurrentProcessId(), &session)) return fail();
  status->st_dev = session;
  return 0;
}

FILE* ncclWinOpenStream(char const* path, char const* mode) {
  if (strcmp(path, "/dev/stdout") == 0) return _fdopen(_dup(1), mode);
  if (strcmp(path, "/dev/stderr") == 0) return _fdopen(_dup(2), mode);
  // These would be folders of the current drive, which any user can make.
  for (char const* folder : {"/dev/", "/etc/", "/proc/", "/run/", "/sys/", "/usr/", "/var/"}) {
    if (isIn(folder, path)) return errno = ENOENT, nullptr;
  }
  return _wfopen(wide(path).c_str(), wide(mode).c_str());
}

// NCCL reads only its settings by lines, and they are ASCII. Windows' tools may save them as UTF-16, or with a byte order mark.
ssize_t ncclWinReadLine(char** line, size_t* size, FILE* stream) {
  std::string text;
  for (int byte = 0; byte != '\n' && (byte = getc(stream)) != EOF;) {
    if (byte != 0 && byte != '\r' && (byte < 0x80 || !text.empty())) text += char(byte);
  }
  if (text.empty()) return -1;
  free(*line);
  *line = _strdup(text.c_str());
  *size = text.size() + 1;
  return *line ? text.size() : -1;
}

}  // extern "C"
}  // namespace ncclWin
