"""Two ranks of torch.distributed, on one GPU or two. Prints which NCCL they loaded.

Needs the kernels `all_reduce:sum:f32 all_gather broadcast`.
"""

from __future__ import annotations

import ctypes
import os
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
import torch.multiprocessing as mp

RANKS = 2


def library_in_use() -> str:
    """PyTorch maps NVIDIA's library even under LD_PRELOAD, so ask the linker where calls go."""
    scope = ctypes.CDLL(None)
    if not hasattr(scope, "ncclAllReduce"):
        scope = ctypes.CDLL("libnccl.so.2")
    address = ctypes.cast(scope.ncclAllReduce, ctypes.c_void_p).value or 0
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, end = (int(number, 16) for number in line.split()[0].split("-"))
        if start <= address < end:
            return line[line.index("/") :]
    raise LookupError("ncclAllReduce is in no mapped file")


def join_group(rank: int, store: str) -> torch.device:
    if torch.cuda.device_count() < RANKS:
        # NCCL lets ranks share a GPU only if it takes them for different hosts.
        os.environ.update(NCCL_HOSTID=f"rank-{rank}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
    device = torch.device("cuda", rank % torch.cuda.device_count())
    torch.cuda.set_device(device)
    dist.init_process_group("nccl", f"file://{store}", rank=rank, world_size=RANKS, device_id=device)
    return device


def run_rank(rank: int, store: str) -> None:
    device = join_group(rank, store)
    ramp = torch.arange(1001, dtype=torch.float32, device=device)

    total = ramp * (rank + 1)
    dist.all_reduce(total)
    assert torch.equal(total, ramp * 3)

    gathered = [torch.empty_like(ramp) for _ in range(RANKS)]
    dist.all_gather(gathered, ramp + rank)
    assert all(torch.equal(part, ramp + source) for source, part in enumerate(gathered))

    message = ramp - rank
    dist.broadcast(message, src=1)
    assert torch.equal(message, ramp - 1)

    dist.barrier()
    print(f"rank {rank}: results are right, from {library_in_use()}")
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        mp.spawn(run_rank, args=(f"{folder}/store",), nprocs=RANKS)
