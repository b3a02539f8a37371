// What a POSIX descriptor stands for. NCCL keeps each in an int, which Windows' handles are not.
#pragma once

#include <winsock2.h>

#include <cerrno>
#include <map>
#include <memory>
#include <string>

#include "types.h"

namespace ncclWin {

struct Open {
  virtual ~Open() = default;
};

// Winsock's own socket never blocks, since a single call there cannot ask not to.
struct Socket : Open {
  SOCKET handle;
  bool blocks = true;
  explicit Socket(SOCKET handle) : handle(handle) {}
  ~Socket() override { closesocket(handle); }
};

int add(std::shared_ptr<Open> open);
std::shared_ptr<Open> find(int descriptor);

template <class Kind>
std::shared_ptr<Kind> as(int descriptor) {
  auto found = std::dynamic_pointer_cast<Kind>(find(descriptor));
  if (!found) errno = EBADF;
  return found;
}

// The value of errno for an error of Windows.
int posixError(DWORD error);

inline int fail(DWORD error = GetLastError()) { return errno = posixError(error), -1; }

void startWinsock();

}  // namespace ncclWin

extern "C" char* ncclWinErrorText(int number);
