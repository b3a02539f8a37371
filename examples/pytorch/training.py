"""Common training workloads on two ranks: training.py [WORKLOAD...]. Prints which NCCL they loaded.

The preset `pytorch` serves them all.
"""

from __future__ import annotations

import copy
import os
import sys
import tempfile

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from collectives import RANKS, join_group, library_in_use
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.tensor import Shard, distribute_tensor
from torch.distributed.tensor.parallel import loss_parallel


class WithSpareLayer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.used, self.spare = nn.Linear(8, 8), nn.Linear(8, 8)

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        return self.used(batch)


def backward_beside_one_process(model: nn.Module, wrapped: nn.Module) -> torch.Tensor:
    """Give each rank its share of a batch. Return the first gradient of `model` on the whole batch."""
    batch = torch.randn(RANKS, 4, 8, device="cuda")
    wrapped(batch[dist.get_rank()]).square().mean().backward()
    model(batch).square().mean().backward()
    return next(model.parameters()).grad


def ddp() -> None:
    model = WithSpareLayer().cuda()
    wrapped = nn.parallel.DistributedDataParallel(copy.deepcopy(model), find_unused_parameters=True)
    expected = backward_beside_one_process(model, wrapped)
    torch.testing.assert_close(wrapped.module.used.weight.grad, expected)


def fsdp() -> None:
    model = nn.Linear(8, 8).cuda()
    wrapped = fully_shard(copy.deepcopy(model))
    expected = backward_beside_one_process(model, wrapped)
    torch.testing.assert_close(wrapped.weight.grad.full_tensor(), expected)

    model.zero_grad()
    wrapped = FullyShardedDataParallel(copy.deepcopy(model))
    backward_beside_one_process(model, wrapped)
    torch.testing.assert_close(
        wrapped.clip_grad_norm_(1), nn.utils.clip_grad_norm_(model.parameters(), 1)
    )


def parallel_loss() -> None:
    logits, labels = torch.randn(4, 16, device="cuda"), torch.arange(4, device="cuda")
    sharded = distribute_tensor(logits, init_device_mesh("cuda", (RANKS,)), [Shard(1)])
    with loss_parallel():
        loss = nn.functional.cross_entropy(sharded, labels)
    torch.testing.assert_close(loss.to_local(), nn.functional.cross_entropy(logits, labels))


def reduce() -> None:
    loss = torch.tensor(dist.get_rank() + 1.0, device="cuda")
    dist.reduce(loss, dst=0)
    assert dist.get_rank() != 0 or loss.item() == 3


def trainer() -> None:
    from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

    model = GPT2LMHeadModel(GPT2Config(vocab_size=32, n_positions=8, n_embd=16, n_layer=1, n_head=2))
    before = model.lm_head.weight.detach().clone()
    data = [{"input_ids": row, "labels": row} for row in torch.randint(32, (64, 8))]
    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            folder, max_steps=3, logging_steps=1, report_to=[], save_strategy="no"
        )
        Trainer(model, arguments, train_dataset=data).train()
    # The ranks saw different data, so their weights agree only if the gradients were reduced.
    weights = [torch.empty_like(model.lm_head.weight) for _ in range(RANKS)]
    dist.all_gather(weights, model.lm_head.weight.detach())
    assert torch.equal(*weights) and not torch.equal(weights[0].cpu(), before)


WORKLOADS = {run.__name__: run for run in (ddp, fsdp, parallel_loss, reduce, trainer)}


def run_rank(rank: int, store: str, names: list[str]) -> None:
    device = join_group(rank, store)
    # What torchrun would set, and Transformers reads.
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(device.index), WORLD_SIZE=str(RANKS))
    for name in names:
        torch.manual_seed(0)
        WORKLOADS[name]()
        print(f"rank {rank}: {name} is right, from {library_in_use()}", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        mp.spawn(run_rank, args=(f"{folder}/store", sys.argv[1:] or list(WORKLOADS)), nprocs=RANKS)
