"""One rank of PyTorch DDP on a Muster job file, with its settings chosen for speed."""

from __future__ import annotations

import json
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from safetensors.torch import load_file
from torch.nn.parallel import DistributedDataParallel

from tests.benchmarks.measure import peak_memory_mib
from tests.harness.eager import mean_loss
from tests.harness.jobs import Job
from tests.harness.reference import load_module

RANKS = 2


def module_of(job: Job) -> torch.nn.Module:
    if "exported" not in job.spec["model"]:
        return load_module(job.spec["model"]["initial_weights"])
    # Written by workloads.py a moment ago. Only a model that needs transformers imports it.
    module: torch.nn.Module = torch.load(job.folder / "module.pt", weights_only=False)
    return module


def main(job_file: str, rank: int, rendezvous_file: str) -> None:
    spec = json.loads(Path(job_file).read_text())
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.manual_seed(0)
    dist.init_process_group("gloo", f"file://{rendezvous_file}", rank=rank, world_size=RANKS)
    job = Job(Path(job_file).parent, spec)
    model = DistributedDataParallel(
        module_of(job), gradient_as_bucket_view=True, broadcast_buffers=False
    )
    optimizer = torch.optim.AdamW(
        model.parameters(), lr=spec["optimizer"]["learning_rate"], fused=True
    )
    data = load_file(spec["data"]["train"][0])

    block_ends: list[float] = []
    step = 0
    while step < spec["max_steps"]:
        for batch in torch.randperm(len(next(iter(data.values())))).split(spec["batch_size"])[
            : spec["max_steps"] - step
        ]:
            rows = batch.chunk(RANKS)[rank]
            optimizer.zero_grad()
            mean_loss(job, model, {name: it[rows] for name, it in data.items()}).backward()
            optimizer.step()
            step += 1
            if step % spec["log_every"] == 0:
                block_ends.append(time.time())
    dist.destroy_process_group()
    print(json.dumps({"block_ends": block_ends, "memory": peak_memory_mib("self")}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3])
