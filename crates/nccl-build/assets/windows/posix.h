// The part of POSIX and Linux that NCCL's host code uses. It is included before each source, and system/ implements it.
// Only the uses that NCCL has are served. Numbers and structs that reach Winsock are Winsock's own.
#pragma once

#include "system/types.h"

#define NCCL_WIN(name) __asm__("ncclWin" #name)

// The C runtime has these too. They must get our names before its headers use them.
extern "C" {
struct _iobuf;
struct tm;
char* getenv(char const*) NCCL_WIN(GetEnv);
char* strerror(int) NCCL_WIN(ErrorText);
_iobuf* fopen(char const*, char const*) NCCL_WIN(OpenStream);
size_t strftime(char*, size_t, char const*, tm const*) NCCL_WIN(FormatTime);
int open(char const*, int, ...) NCCL_WIN(Open);
int mkstemp(char*) NCCL_WIN(OpenNew);
int unlink(char const*) NCCL_WIN(Unlink);
int dup2(int, int) NCCL_WIN(Duplicate);
int close(int) NCCL_WIN(Close);
}

#include <dirent.h>
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>

typedef int socklen_t;
typedef unsigned int uint;
typedef uint8_t __u8;
typedef uint16_t __u16, __be16;
typedef uint32_t __u32, __be32;
typedef uint64_t __u64, __be64;

struct in_addr {
  uint32_t s_addr;
};
struct alignas(2) in6_addr {
  uint8_t s6_addr[16];
};
struct sockaddr {
  uint16_t sa_family;
  char sa_data[14];
};
struct sockaddr_in {
  uint16_t sin_family, sin_port;
  in_addr sin_addr;
  char sin_zero[8];
};
struct sockaddr_in6 {
  uint16_t sin6_family, sin6_port;
  uint32_t sin6_flowinfo;
  in6_addr sin6_addr;
  uint32_t sin6_scope_id;
};
struct addrinfo {
  int ai_flags, ai_family, ai_socktype, ai_protocol;
  size_t ai_addrlen;
  char* ai_canonname;
  sockaddr* ai_addr;
  addrinfo* ai_next;
};
#define pollfd ncclWinPolled

enum : int {
  AF_UNSPEC = 0,
  AF_INET = 2,
  AF_INET6 = 23,
  SOCK_STREAM = 1,
  IPPROTO_TCP = 6,
  TCP_NODELAY = 1,
  SOL_SOCKET = 0xffff,
  SO_REUSEADDR = 4,
  SO_SNDBUF = 0x1001,
  SO_RCVBUF = 0x1002,
  SO_ERROR = 0x1007,
  SHUT_RDWR = 2,
  NI_NUMERICHOST = 2,
  NI_NUMERICSERV = 8,
  NI_MAXHOST = 1025,
  NI_MAXSERV = 32,
  IFNAMSIZ = 16,
  POLLERR = 1,
  POLLHUP = 2,
  POLLOUT = 0x10,
  POLLIN = 0x300,
  // Windows has no such errors, or needs no such flags.
  EHOSTDOWN = 1000,
  ENONET,
  MSG_NOSIGNAL = 0,
  EPOLL_CLOEXEC = 0,
  PROT_READ = 0,
  PROT_WRITE = 0,
  MAP_SHARED = 0,
  RTLD_NOW = 0,
  RTLD_LOCAL = 0,
  RTLD_DI_LINKMAP = 0,
};
enum ncclWinPageSize { _SC_PAGESIZE };
enum ncclWinThreadId { SYS_gettid };
#define MAP_FAILED ((void*)-1)
#define RLIM_INFINITY (~0ull)
#define CPU_SETSIZE 1024

extern "C" {
int socket(int, int, int) NCCL_WIN(Socket);
int bind(int, sockaddr const*, socklen_t) NCCL_WIN(Bind);
int listen(int, int) NCCL_WIN(Listen);
int accept(int, sockaddr*, socklen_t*) NCCL_WIN(Accept);
int connect(int, sockaddr const*, socklen_t) NCCL_WIN(Connect);
int send(int, void const*, int, int) NCCL_WIN(Send);
int recv(int, void*, int, int) NCCL_WIN(Receive);
int shutdown(int, int) NCCL_WIN(ShutDown);
int fcntl(int, int, int = 0) NCCL_WIN(Control);
int getsockname(int, sockaddr*, socklen_t*) NCCL_WIN(SocketName);
int getsockopt(int, int, int, void*, socklen_t*) NCCL_WIN(GetOption);
int setsockopt(int, int, int, void const*, socklen_t) NCCL_WIN(SetOption);

int poll(pollfd*, size_t, int) NCCL_WIN(Poll);
int epoll_create1(int) NCCL_WIN(CreateSet);
int epoll_ctl(int, int, int, epoll_event*) NCCL_WIN(ChangeSet);
int epoll_wait(int, epoll_event*, int, int) NCCL_WIN(WaitForSet);

int getifaddrs(ifaddrs**) NCCL_WIN(Interfaces);
void freeifaddrs(ifaddrs*) NCCL_WIN(FreeInterfaces);
unsigned if_nametoindex(char const*) NCCL_WIN(InterfaceIndex);
int gethostname(char*, size_t) NCCL_WIN(HostName);
int getaddrinfo(char const*, char const*, addrinfo const*, addrinfo**) NCCL_WIN(AddressInfo);
int getnameinfo(sockaddr const*, socklen_t, char*, unsigned, char*, unsigned, int) NCCL_WIN(NameInfo);
char const* gai_strerror(int) NCCL_WIN(ErrorText);
void freeaddrinfo(addrinfo*);
int inet_pton(int, char const*, void*);
// CUDA's headers name this, and nothing calls it. Only the newer C runtime has it.
int timespec_get(timespec*, int);

int fallocate(int, int, int64_t, int64_t) NCCL_WIN(Allocate);
void* mmap(void*, size_t, int, int, int, int64_t) NCCL_WIN(Map);
int munmap(void*, size_t) NCCL_WIN(Unmap);
int ncclWinStatus(char const*, struct ncclWinStatus*);

void* dlopen(char const*, int) NCCL_WIN(OpenLibrary);
void* dlsym(void*, char const*) NCCL_WIN(FindSymbol);
int dlinfo(void*, int, link_map**) NCCL_WIN(LibraryPath);
int dlclose(void*) NCCL_WIN(CloseLibrary);
char* dlerror() NCCL_WIN(LibraryError);

int setenv(char const*, char const*, int) NCCL_WIN(SetEnv);
passwd* getpwuid(int) NCCL_WIN(User);
ssize_t getline(char**, size_t*, FILE*) NCCL_WIN(ReadLine);
int64_t sysconf(ncclWinPageSize) NCCL_WIN(PageSize);
int64_t syscall(ncclWinThreadId) NCCL_WIN(ThreadId);
int getrlimit(int, rlimit*) NCCL_WIN(Limit);
int pthread_setattr_default_np(pthread_attr_t const*) NCCL_WIN(SetThreadDefaults);
int sched_getaffinity(int, size_t, cpu_set_t*) NCCL_WIN(GetAffinity);
int sched_setaffinity(int, size_t, cpu_set_t const*) NCCL_WIN(SetAffinity);
int sched_getcpu() NCCL_WIN(CurrentCpu);
}
#undef stat
#define stat ncclWinStatus

// NCCL asks these only of /sys and /proc, and does without them.
inline char* realpath(char const*, char*) { return errno = ENOENT, nullptr; }
inline ssize_t readlink(char const*, char*, size_t) { return errno = ENOENT, -1; }
#define opendir(path) (errno = ENOENT, (DIR*)nullptr)

// Only InfiniBand's code asks for this.
inline int posix_memalign(void**, size_t, size_t) { return ENOSYS; }

inline tm* localtime_r(time_t const* moment, tm* parts) { return localtime_s(parts, moment) == 0 ? parts : nullptr; }
// NCCL only raises its number of open files as far as it may, and Windows sets no such limit.
inline int setrlimit(int, rlimit const*) { return 0; }
inline int getuid() { return 0; }
inline void setlinebuf(FILE* stream) { setvbuf(stream, nullptr, _IONBF, 0); }
inline void* aligned_alloc(size_t alignment, size_t size) { return _aligned_malloc(size, alignment); }
inline uint16_t htons(uint16_t value) { return __builtin_bswap16(value); }
inline uint16_t ntohs(uint16_t value) { return __builtin_bswap16(value); }

inline bool IN6_IS_ADDR_LOOPBACK(in6_addr const* address) {
  static in6_addr const loopback = {{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}};
  return memcmp(address, &loopback, sizeof loopback) == 0;
}

inline void CPU_ZERO(cpu_set_t* set) { *set = {}; }
inline void CPU_SET(unsigned cpu, cpu_set_t* set) {
  if (cpu < CPU_SETSIZE) set->words[cpu / 64] |= 1ull << cpu % 64;
}
inline bool CPU_ISSET(unsigned cpu, cpu_set_t const* set) { return cpu < CPU_SETSIZE && set->words[cpu / 64] >> cpu % 64 & 1; }
inline void CPU_AND(cpu_set_t* both, cpu_set_t const* one, cpu_set_t const* other) {
  for (int i = 0; i < CPU_SETSIZE / 64; i++) both->words[i] = one->words[i] & other->words[i];
}
inline int CPU_COUNT(cpu_set_t const* set) {
  int count = 0;
  for (uint64_t word : set->words) count += __builtin_popcountll(word);
  return count;
}
