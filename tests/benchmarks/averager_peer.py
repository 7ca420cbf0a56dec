"""One rank of local SGD by PyTorch's PeriodicModelAverager, until a validation loss is reached."""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import torch
import torch.distributed as dist
from safetensors.torch import load_file
from torch import Tensor
from torch.distributed.algorithms.model_averaging.averagers import PeriodicModelAverager
from torch.nn.functional import cross_entropy

from tests.harness.reference import load_module

RANKS = 2


def own_rows(path: str, rank: int) -> tuple[Tensor, Tensor]:
    data = load_file(path)
    return data["x"][rank::RANKS].contiguous(), data["y"][rank::RANKS].contiguous()


def batches(rows: int, size: int) -> Iterator[Tensor]:
    while True:
        yield from torch.randperm(rows).split(size)


def mean_over_ranks(*values: float) -> list[float]:
    total = torch.tensor(values, dtype=torch.float64)
    dist.all_reduce(total)
    return (total / RANKS).tolist()


def main(job_file: str, target: float, rank: int, rendezvous_file: str) -> None:
    """Prints a line of JSON for each round."""
    spec = json.loads(Path(job_file).read_text())
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.manual_seed(RANKS * spec["seed"] + rank)
    dist.init_process_group("gloo", f"file://{rendezvous_file}", rank=rank, world_size=RANKS)
    model = load_module(spec["model"]["initial_weights"])
    optimizer = torch.optim.AdamW(
        model.parameters(), spec["optimizer"]["learning_rate"], fused=True
    )
    period = spec["period"]["steps"]
    # It counts from 0, and would otherwise average after the first step of each period.
    averager = PeriodicModelAverager(period, warmup_steps=period - 1)
    x, y = own_rows(spec["data"]["train"][0], rank)
    held_x, held_y = own_rows(spec["data"]["validation"][0], rank)
    order = batches(len(x), spec["batch_size"] // RANKS)

    seconds = averaging = 0.0
    dist.barrier()
    for step in range(period, spec["max_steps"] + 1, period):
        start = time.perf_counter()
        for _ in range(period):
            rows = next(order)
            optimizer.zero_grad()
            cross_entropy(model(x[rows]), y[rows]).backward()
            optimizer.step()
            stepped = time.perf_counter()
            averager.average_parameters(model.parameters())
            averaging += time.perf_counter() - stepped
        seconds += time.perf_counter() - start
        with torch.no_grad():
            own_loss = cross_entropy(model(held_x), held_y).item()
        loss, total, idle = mean_over_ranks(own_loss, seconds, averaging)
        print(json.dumps({"step": step, "loss": loss, "seconds": total, "busy": 1 - idle / total}))
        if loss <= target:
            break
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]), int(sys.argv[3]), sys.argv[4])
