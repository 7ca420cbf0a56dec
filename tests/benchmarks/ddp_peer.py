"""One rank of PyTorch DDP on a Muster job file, with its settings chosen for speed."""

from __future__ import annotations

import json
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from safetensors.torch import load_file
from torch.nn.functional import mse_loss
from torch.nn.parallel import DistributedDataParallel

from tests.benchmarks.measure import peak_memory_mib
from tests.harness.reference import load_module

RANKS = 2


def main(job_file: str, rank: int, rendezvous_file: str) -> None:
    spec = json.loads(Path(job_file).read_text())
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.manual_seed(0)
    dist.init_process_group("gloo", f"file://{rendezvous_file}", rank=rank, world_size=RANKS)
    model = DistributedDataParallel(
        load_module(spec["model"]["initial_weights"]), gradient_as_bucket_view=True
    )
    optimizer = torch.optim.AdamW(
        model.parameters(), lr=spec["optimizer"]["learning_rate"], fused=True
    )
    data = load_file(spec["data"]["train"][0])

    block_ends: list[float] = []
    step = 0
    while step < spec["max_steps"]:
        for batch in torch.randperm(len(data["x"])).split(spec["batch_size"])[
            : spec["max_steps"] - step
        ]:
            rows = batch.chunk(RANKS)[rank]
            optimizer.zero_grad()
            mse_loss(model(data["x"][rows]), data["y"][rows]).backward()
            optimizer.step()
            step += 1
            if step % spec["log_every"] == 0:
                block_ends.append(time.time())
    dist.destroy_process_group()
    print(json.dumps({"block_ends": block_ends, "memory": peak_memory_mib("self")}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3])
