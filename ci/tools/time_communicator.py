"""Time the creation of a first communicator, and show the GPU memory that it takes.

usage: time_communicator.py LIBRARY.so...

Each trial is a new process with one rank, whose CUDA context exists before the clock starts.
"""

from __future__ import annotations

import ctypes
import multiprocessing
import statistics
import sys
import time

TRIALS = 5


def check(status: int) -> None:
    if status != 0:
        raise RuntimeError(f"a call into CUDA or NCCL returned {status}")


def free_mib(cuda: ctypes.CDLL) -> float:
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    check(cuda.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total)))
    return free.value / 2**20


def trial(library: str) -> tuple[float, float]:
    cuda, nccl = ctypes.CDLL("libcuda.so.1"), ctypes.CDLL(library)
    context, communicator = ctypes.c_void_p(), ctypes.c_void_p()
    check(cuda.cuInit(0))
    check(cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0))
    check(cuda.cuCtxSetCurrent(context))
    before, started = free_mib(cuda), time.perf_counter()
    check(nccl.ncclCommInitAll(ctypes.byref(communicator), 1, None))
    cost = time.perf_counter() - started, before - free_mib(cuda)
    check(nccl.ncclCommDestroy(communicator))
    return cost


def main() -> None:
    libraries = sys.argv[1:] or sys.exit(__doc__)
    with multiprocessing.Pool(1, maxtasksperchild=1) as pool:
        rounds = [pool.map(trial, libraries, chunksize=1) for _ in range(TRIALS)]
    for library, costs in zip(libraries, zip(*rounds)):
        seconds, mib = map(statistics.median, zip(*costs))
        print(f"{library}: {seconds:.2f} s, {mib:.0f} MiB")


if __name__ == "__main__":
    main()
