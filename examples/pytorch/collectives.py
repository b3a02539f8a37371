"""Two ranks of torch.distributed, on one GPU or two. Prints which NCCL they loaded.

Needs the kernels `all_reduce:sum:f32 all_gather broadcast`.
"""

from __future__ import annotations

import os
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
import torch.multiprocessing as mp

RANKS = 2


def run_rank(rank: int, store: str) -> None:
    if torch.cuda.device_count() < RANKS:
        # NCCL lets ranks share a GPU only if it takes them for different hosts.
        os.environ.update(NCCL_HOSTID=f"rank-{rank}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
    device = torch.device("cuda", rank % torch.cuda.device_count())
    torch.cuda.set_device(device)
    dist.init_process_group("nccl", f"file://{store}", rank=rank, world_size=RANKS, device_id=device)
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
    maps = Path("/proc/self/maps").read_text().splitlines()
    libraries = sorted({line[line.index("/") :] for line in maps if "/libnccl.so" in line})
    print(f"rank {rank}: results are right, from {' and '.join(libraries)}")
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        mp.spawn(run_rank, args=(f"{folder}/store",), nprocs=RANKS)
