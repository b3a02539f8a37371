// The GPU code that Linux's nvcc has made. The build writes the list of modules.
#pragma once

#include <initializer_list>

namespace ncclWin {

struct Kernel {
  // Host code knows the kernel by this address.
  void (*handle)();
  char const* mangledName;
};

// Hands a module to the CUDA runtime, as nvcc's own host code does. It lasts until the DLL is unloaded.
class Module {
  struct {
    int mark, version;
    void const *fatbin, *unused;
  } wrapper;
  void** registered;

 public:
  Module(void const* fatbin, std::initializer_list<Kernel> kernels);
  ~Module();
};

// The handle of the kernel whose mangled name has this part, if there is one.
void const* kernelNamed(char const* part);

}  // namespace ncclWin
