#include "kernels.h"

#include <cstring>
#include <vector>

extern "C" {
void** __cudaRegisterFatBinary(void* wrapper);
void __cudaRegisterFunction(void** module, void const* handle, char const* function, char const* name, int threadLimit, void*,
                            void*, void*, void*, void*);
void __cudaRegisterFatBinaryEnd(void** module);
void __cudaUnregisterFatBinary(void** module);
}

namespace ncclWin {
namespace {
std::vector<Kernel>& all() {
  static std::vector<Kernel> kernels;
  return kernels;
}
}  // namespace

Module::Module(void const* fatbin, std::initializer_list<Kernel> kernels)
    : wrapper{0x466243b1, 1, fatbin, nullptr}, registered(__cudaRegisterFatBinary(&wrapper)) {
  for (Kernel const& kernel : kernels) {
    char const* name = kernel.mangledName;
    __cudaRegisterFunction(registered, (void const*)kernel.handle, name, name, -1, nullptr, nullptr, nullptr, nullptr, nullptr);
    all().push_back(kernel);
  }
  __cudaRegisterFatBinaryEnd(registered);
}

Module::~Module() { __cudaUnregisterFatBinary(registered); }

void const* kernelNamed(char const* part) {
  for (Kernel const& kernel : all()) {
    if (strstr(kernel.mangledName, part)) return (void const*)kernel.handle;
  }
  return nullptr;
}

}  // namespace ncclWin
