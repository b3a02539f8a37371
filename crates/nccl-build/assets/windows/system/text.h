// NCCL's paths and settings are UTF-8, since a code page cannot hold every name. Windows takes UTF-16.
#pragma once

#include <windows.h>

#include <string>

namespace ncclWin {

inline std::wstring wide(std::string const& text) {
  std::wstring result(text.size(), 0);
  result.resize(MultiByteToWideChar(CP_UTF8, 0, text.data(), text.size(), result.data(), result.size()));
  return result;
}

inline std::string narrow(std::wstring const& text) {
  std::string result(3 * text.size(), 0);
  result.resize(WideCharToMultiByte(CP_UTF8, 0, text.data(), text.size(), result.data(), result.size(), nullptr, nullptr));
  return result;
}

}  // namespace ncclWin
