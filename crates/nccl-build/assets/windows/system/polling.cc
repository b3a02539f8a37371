// poll and epoll. Only the thread that made a set of epoll uses it.
#include <vector>

#include "descriptors.h"

namespace ncclWin {
namespace {

struct Set : Open {
  std::map<int, epoll_event> members;
  // The one that was reported last, so that a busy member does not starve those after it.
  int last = -1;
};

}  // namespace

extern "C" {

int ncclWinPoll(ncclWinPolled* wanted, size_t count, int milliseconds) {
  std::vector<WSAPOLLFD> polled;
  std::vector<std::pair<ncclWinPolled*, std::shared_ptr<Socket>>> owners;
  auto watch = [&](ncclWinPolled* owner, int descriptor) {
    auto socket = std::dynamic_pointer_cast<Socket>(find(descriptor));
    if (!socket) return;
    polled.push_back({socket->handle, short(owner->events & (POLLIN | POLLOUT)), 0});
    owners.emplace_back(owner, socket);
  };
  for (ncclWinPolled* each = wanted; each != wanted + count; each++) {
    each->revents = 0;
    if (each->fd < 0) continue;
    watch(each, each->fd);
    if (auto set = std::dynamic_pointer_cast<Set>(find(each->fd))) {
      for (auto& member : set->members) {
        if (member.second.events & EPOLLIN) watch(each, member.first);
      }
    }
  }
  if (polled.empty()) return Sleep(milliseconds), 0;
  if (WSAPoll(polled.data(), polled.size(), milliseconds) < 0) return fail();
  int ready = 0;
  for (size_t i = 0; i < polled.size(); i++) {
    ncclWinPolled* owner = owners[i].first;
    ready += polled[i].revents && !owner->revents;
    // Linux also calls a socket ready whose next call would end or fail at once.
    owner->revents |= polled[i].revents | (polled[i].revents & (POLLHUP | POLLERR) ? polled[i].events : 0);
  }
  return ready;
}

int ncclWinCreateSet(int) { return add(std::make_shared<Set>()); }

int ncclWinChangeSet(int descriptor, int change, int member, epoll_event* event) {
  auto set = as<Set>(descriptor);
  if (!set) return -1;
  if (change == EPOLL_CTL_DEL) return set->members.erase(member), 0;
  if (!as<Socket>(member)) return -1;
  set->members[member] = *event;
  return 0;
}

int ncclWinWaitForSet(int descriptor, epoll_event* event, int, int milliseconds) {
  auto set = as<Set>(descriptor);
  if (!set) return -1;
  std::vector<ncclWinPolled> polled;
  for (bool isAfterLast : {true, false}) {
    for (auto& member : set->members) {
      if ((member.first > set->last) == isAfterLast && member.second.events & EPOLLIN) polled.push_back({member.first, POLLIN, 0});
    }
  }
  if (ncclWinPoll(polled.data(), polled.size(), milliseconds) < 0) return -1;
  for (auto& each : polled) {
    if (!each.revents) continue;
    epoll_event& member = set->members[set->last = each.fd];
    *event = member;
    if (member.events & EPOLLONESHOT) member.events = 0;
    return 1;
  }
  return 0;
}

}  // extern "C"
}  // namespace ncclWin
