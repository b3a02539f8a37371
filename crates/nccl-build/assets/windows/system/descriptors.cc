#include "descriptors.h"

#include <mutex>
#include <shared_mutex>
#include <vector>

namespace ncclWin {
namespace {

// Above those of the C runtime.
constexpr int first = 1 << 14;

struct Table {
  std::shared_timed_mutex mutex;
  std::vector<std::shared_ptr<Open>> slots;
};

// It is never destroyed, as NCCL's threads may outlive the program's destructors.
Table& table() {
  static Table* made = new Table;
  return *made;
}

int replace(int descriptor, std::shared_ptr<Open> open) {
  if (!find(descriptor)) return errno = EBADF, -1;
  std::lock_guard<std::shared_timed_mutex> lock(table().mutex);
  table().slots[descriptor - first].swap(open);
  return 0;
}

}  // namespace

int add(std::shared_ptr<Open> open) {
  std::lock_guard<std::shared_timed_mutex> lock(table().mutex);
  auto& slots = table().slots;
  size_t free = 0;
  while (free < slots.size() && slots[free]) free++;
  if (free == slots.size()) slots.emplace_back();
  slots[free] = std::move(open);
  return first + free;
}

std::shared_ptr<Open> find(int descriptor) {
  std::shared_lock<std::shared_timed_mutex> lock(table().mutex);
  size_t slot = size_t(descriptor) - first;
  return slot < table().slots.size() ? table().slots[slot] : nullptr;
}

extern "C" int ncclWinClose(int descriptor) { return replace(descriptor, nullptr); }

extern "C" int ncclWinDuplicate(int from, int to) {
  auto open = as<Open>(from);
  return open && replace(to, open) == 0 ? to : -1;
}

}  // namespace ncclWin
