// The environment, the clock and the threads of this process.
#include <pthread.h>

#include <atomic>
#include <ctime>
#include <mutex>
#include <set>

#include "descriptors.h"
#include "text.h"

using namespace ncclWin;

namespace {
std::atomic<size_t> stackSize{0};
}

extern "C" {

// Each C runtime has its own copy of the environment, so ours would miss what the program has set.
char* ncclWinGetEnv(char const* name) {
  static std::mutex mutex;
  static auto* values = new std::set<std::string>;
  DWORD size = GetEnvironmentVariableW(wide(name).c_str(), nullptr, 0);
  if (size == 0) return nullptr;
  std::wstring value(size, 0);
  GetEnvironmentVariableW(wide(name).c_str(), value.data(), size);
  std::lock_guard<std::mutex> lock(mutex);
  return const_cast<char*>(values->insert(narrow(value)).first->c_str());
}

int ncclWinSetEnv(char const* name, char const* value, int overwrites) {
  return (!overwrites && ncclWinGetEnv(name)) || SetEnvironmentVariableW(wide(name).c_str(), wide(value).c_str()) ? 0 : fail();
}

passwd* ncclWinUser(int) {
  static passwd user = {ncclWinGetEnv("USERPROFILE")};
  return &user;
}

int64_t ncclWinPageSize(int) {
  SYSTEM_INFO system;
  GetSystemInfo(&system);
  return system.dwPageSize;
}

int64_t ncclWinThreadId(int) { return GetCurrentThreadId(); }

int ncclWinLimit(int resource, rlimit* limit) {
  auto* program = (IMAGE_DOS_HEADER*)GetModuleHandleA(nullptr);
  uint64_t stack = ((IMAGE_NT_HEADERS*)((char*)program + program->e_lfanew))->OptionalHeader.SizeOfStackReserve;
  *limit = {resource == RLIMIT_STACK ? stack : UINT64_MAX, UINT64_MAX};
  return 0;
}

// The older C runtime lacks the short forms, which NCCL's warnings use.
size_t ncclWinFormatTime(char* text, size_t size, char const* format, tm const* moment) {
  std::string spelt;
  for (; *format; format++) {
    char letter = *format == '%' && format[1] ? *++format : 0;
    spelt += letter == 'F' ? "%Y-%m-%d" : letter == 'T' ? "%H:%M:%S" : letter ? std::string{'%', letter} : std::string{*format};
  }
  return strftime(text, size, spelt.c_str(), moment);
}

int ncclWinSetThreadDefaults(pthread_attr_t const* attributes) {
  size_t size = 0;
  int error = pthread_attr_getstacksize(attributes, &size);
  return stackSize = size, error;
}

// The linker sends std::thread here.
int __real_pthread_create(pthread_t*, pthread_attr_t const*, void* (*)(void*), void*);
int __wrap_pthread_create(pthread_t* thread, pthread_attr_t const* given, void* (*start)(void*), void* argument) {
  pthread_attr_t defaults;
  pthread_attr_init(&defaults);
  pthread_attr_setstacksize(&defaults, stackSize);
  return __real_pthread_create(thread, given ? given : &defaults, start, argument);
}

// CPUs are numbered within the thread's processor group, which has at most 64.
int ncclWinGetAffinity(int, size_t, cpu_set_t* set) {
  GROUP_AFFINITY affinity;
  if (!GetThreadGroupAffinity(GetCurrentThread(), &affinity)) return fail();
  *set = {{affinity.Mask}};
  return 0;
}

int ncclWinSetAffinity(int, size_t, cpu_set_t const* set) {
  return SetThreadAffinityMask(GetCurrentThread(), set->words[0]) ? 0 : fail();
}

int ncclWinCurrentCpu() { return GetCurrentProcessorNumber(); }

}  // extern "C"
