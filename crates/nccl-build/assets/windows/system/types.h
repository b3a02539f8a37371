// Types that both NCCL's sources and our side of posix.h see. Windows' own headers stay out of NCCL's sources.
#pragma once

#include <stddef.h>
#include <stdint.h>

struct sockaddr;

struct ifaddrs {
  ifaddrs* ifa_next;
  char* ifa_name;
  unsigned ifa_flags;
  sockaddr* ifa_addr;
  sockaddr* ifa_netmask;
};

struct ncclWinPolled {
  int fd;
  short events, revents;
};

struct epoll_event {
  uint32_t events;
  union {
    void* ptr;
  } data;
};

struct cpu_set_t {
  uint64_t words[16];
};

struct ncclWinStatus {
  uint32_t st_dev;
};

struct passwd {
  char* pw_dir;
};

struct link_map {
  char* l_name;
};

struct rlimit {
  uint64_t rlim_cur, rlim_max;
};

enum : int {
  RLIMIT_STACK = 3,
  RLIMIT_NOFILE = 7,
  IFF_RUNNING = 1,
  MSG_DONTWAIT = 1,
  F_GETFL = 3,
  F_SETFL = 4,
  O_NONBLOCK = 0x100000,
  EPOLL_CTL_ADD = 1,
  EPOLL_CTL_DEL = 2,
  EPOLL_CTL_MOD = 3,
  EPOLLIN = 1,
  EPOLLONESHOT = 2,
};
