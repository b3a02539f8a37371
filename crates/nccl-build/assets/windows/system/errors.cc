// Windows' errors as values of errno. One that NCCL does not look for keeps its number, as a negative one.
#include <cstring>

#include "descriptors.h"

namespace {
constexpr std::pair<DWORD, int> known[] = {
    {WSAEWOULDBLOCK, EWOULDBLOCK},   {WSAEINTR, EINTR},           {WSAECONNREFUSED, ECONNREFUSED},
    {WSAECONNRESET, ECONNRESET},     {WSAECONNABORTED, ECONNRESET}, {WSAETIMEDOUT, ETIMEDOUT},
    {WSAEHOSTUNREACH, EHOSTUNREACH}, {WSAENETUNREACH, ENETUNREACH}, {WSAENETDOWN, ENETDOWN},
};
}

int ncclWin::posixError(DWORD error) {
  for (auto pair : known) {
    if (pair.first == error) return pair.second;
  }
  return -int(error);
}

extern "C" char* ncclWinErrorText(int number) {
  DWORD error = number < 0 ? -number : 0;
  for (auto pair : known) {
    if (!error && pair.second == number) error = pair.first;
  }
  if (!error) return strerror(number);
  thread_local char text[256];
  DWORD flags = FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS | FORMAT_MESSAGE_MAX_WIDTH_MASK;
  DWORD length = FormatMessageA(flags, nullptr, error, 0, text, sizeof text - 32, nullptr);
  snprintf(text + length, 32, "(Windows error %u)", unsigned(error));
  return text;
}
