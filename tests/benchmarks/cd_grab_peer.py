"""CD-GraB in plain PyTorch: each rank builds its rows' gradients, gathers all, and scans them."""

from __future__ import annotations

import os
import time
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from safetensors.torch import load_file
from torch import Tensor
from torch.func import functional_call, grad, vmap

from tests.harness.cluster import PATIENCE
from tests.harness.jobs import Job
from tests.harness.reference import LOSSES, load_module


def scan(running_sum: Tensor, gradients: Tensor) -> Tensor:
    """Of gradients by rank and row. Returns, by rank and pair, whether the pair got a plus."""
    differences = gradients[:, 0::2] - gradients[:, 1::2]
    ranks, pairs, _ = differences.shape
    plus = torch.empty(ranks, pairs, dtype=torch.bool)
    for pair in range(pairs):
        for rank in range(ranks):
            plus[rank, pair] = running_sum.dot(differences[rank, pair]) <= 0
            running_sum.add_(differences[rank, pair], alpha=1 if plus[rank, pair] else -1)
    return plus


def next_order(order: Tensor, plus: Tensor) -> Tensor:
    first, second = order[0::2], order[1::2]
    return torch.cat([first.where(plus, second), second.where(plus, first).flip(0)])


def train(job: Job, rendezvous: Path, rank: int) -> list[float]:
    """One rank for each partition, with whole, even batches. Returns when each epoch ended."""
    ranks = job.spec["data"]["partitions"]
    share = job.spec["batch_size"] // ranks
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.manual_seed(rank)
    dist.init_process_group("gloo", rendezvous.as_uri(), timedelta(seconds=PATIENCE), ranks, rank)
    data = load_file(job.spec["data"]["train"][0])
    module = load_module(job.spec["model"]["initial_weights"])
    weights = {name: it.detach() for name, it in module.named_parameters()}
    sizes = [it.numel() for it in weights.values()]
    rate = job.spec["optimizer"]["learning_rate"]
    optimizer = torch.optim.AdamW(module.parameters(), lr=rate, fused=True)

    def row_loss(weights: dict[str, Tensor], x: Tensor, y: Tensor) -> Tensor:
        return LOSSES[job.spec["loss"]](functional_call(module, weights, x), y)

    row_gradients = vmap(grad(row_loss), in_dims=(None, 0, 0))
    gathered = torch.empty(ranks * share, sum(sizes))
    order = rank + ranks * torch.randperm(len(data["x"]) // ranks)
    epoch_ends = []
    for _ in range(job.spec["epochs"]):
        running_sum, signs = torch.zeros(sum(sizes)), []
        for rows in order.split(share):
            own = row_gradients(weights, data["x"][rows], data["y"][rows]).values()
            dist.all_gather_into_tensor(gathered, torch.hstack([it.flatten(1) for it in own]))
            signs.append(scan(running_sum, gathered.view(ranks, share, -1))[rank])
            means = gathered.mean(0).split(sizes)
            for parameter, mean in zip(module.parameters(), means, strict=True):
                parameter.grad = mean.view_as(parameter)
            optimizer.step()
        order = next_order(order, torch.cat(signs))
        epoch_ends.append(time.time())
    dist.destroy_process_group()
    return epoch_ends
