// For tests only. Built with winegcc, this stands in for a DLL of CUDA, and passes each call on to Linux's library.
// LIBRARY names that library, and functions.h has FORWARD(name) for each function.
#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <windows.h>

// Nearly all of CUDA's parameters are integers and pointers, so one signature serves.
typedef uint64_t Word;
#define PARAMETERS \
  Word a, Word b, Word c, Word d, Word e, Word f, Word g, Word h, Word i, Word j, Word k, Word l
#define ARGUMENTS a, b, c, d, e, f, g, h, i, j, k, l
typedef Word (*Function)(PARAMETERS);

// CUDA's cudaErrorNotSupported.
static int not_supported(void) { return 801; }

static void* find(char const* name) {
  // A driver in TCC mode has no memory pools.
  if (getenv("PLAY_TCC") && strstr(name, "Pool")) return not_supported;
  void* library = dlopen(LIBRARY, RTLD_NOW);
  void* function = library ? dlsym(library, name) : NULL;
  if (!function) fprintf(stderr, "relay: %s\n", dlerror()), abort();
  return function;
}

// The driver's functions are handed out by address, and each needs an entry of its own.
static Function handed[128];
#define ENTRY(n) \
  static Word WINAPI entry##n(PARAMETERS) { return handed[0x##n](ARGUMENTS); }
#define NAME(n) entry##n,
#define SIXTEEN(DO, n) \
  DO(n##0) DO(n##1) DO(n##2) DO(n##3) DO(n##4) DO(n##5) DO(n##6) DO(n##7) \
  DO(n##8) DO(n##9) DO(n##a) DO(n##b) DO(n##c) DO(n##d) DO(n##e) DO(n##f)
#define ALL(DO) SIXTEEN(DO, 0) SIXTEEN(DO, 1) SIXTEEN(DO, 2) SIXTEEN(DO, 3) SIXTEEN(DO, 4) SIXTEEN(DO, 5) SIXTEEN(DO, 6) SIXTEEN(DO, 7)
ALL(ENTRY)
static void* const entries[] = {ALL(NAME)};

static void* entry_for(Function function) {
  static int used;
  int place = __atomic_fetch_add(&used, 1, __ATOMIC_RELAXED);
  if (place == sizeof handed / sizeof *handed) abort();
  handed[place] = function;
  return entries[place];
}

// CUDA calls back on a thread of its own, where Windows code cannot run. One of Wine's does it meanwhile.
struct Callback {
  void(WINAPI* function)(void*);
  void* data;
};
static struct Callback const* pending;
static sem_t posted, done;

static DWORD WINAPI serve_callbacks(void* unused) {
  for (;;) {
    if (sem_wait(&posted) != 0) continue;
    pending->function(pending->data);
    sem_post(&done);
  }
}

static void start_serving(void) {
  sem_init(&posted, 0, 0);
  sem_init(&done, 0, 0);
  CreateThread(NULL, 8 << 20, serve_callbacks, NULL, 0, NULL);
}

static void call_back(void* callback) {
  static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
  pthread_mutex_lock(&turn);
  pending = callback;
  sem_post(&posted);
  while (sem_wait(&done) != 0) {
  }
  pthread_mutex_unlock(&turn);
}

// It is never freed, since a graph may replay it.
static Word callback_for(Word function, Word data) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, start_serving);
  struct Callback* callback = malloc(sizeof *callback);
  *callback = (struct Callback){(void*)function, (void*)data};
  return (Word)callback;
}

// Windows passes a struct of these sizes by address, and Linux by value.
struct Shape {
  unsigned x, y, z;
};
struct Handle {
  char bytes[64];
};

static inline __attribute__((always_inline)) Word relay(char const* name, Function* known, PARAMETERS) {
  Function real = *known ? *known : (*known = find(name));
  if (!strcmp(name, "cudaLaunchKernel")) {
    return ((Word(*)(Word, struct Shape, struct Shape, Word, Word, Word))(void*)real)(a, *(struct Shape*)b, *(struct Shape*)c, d, e, f);
  } else if (!strcmp(name, "cudaIpcOpenMemHandle")) {
    return ((Word(*)(Word, struct Handle, Word))(void*)real)(a, *(struct Handle*)b, c);
  } else if (!strcmp(name, "cudaLaunchHostFunc")) {
    c = callback_for(b, c), b = (Word)call_back;
  } else if (!strcmp(name, "cudaUserObjectCreate")) {
    b = callback_for(c, b), c = (Word)call_back;
  }
  Word result = real(ARGUMENTS);
  if (!strcmp(name, "cudaGetDriverEntryPointByVersion") && (int)result == 0 && *(Function*)b) {
    *(void**)b = entry_for(*(Function*)b);
  }
  return result;
}

#define FORWARD(name)                            \
  Word WINAPI relay_##name(PARAMETERS) {         \
    static Function known;                       \
    return relay(#name, &known, ARGUMENTS);      \
  }
#include "functions.h"
