"""One rank of PyTorch DDP, or of FSDP2 for a sharded job, with its settings chosen for speed."""

from __future__ import annotations

import json
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from safetensors.torch import load_file
from torch.nn.parallel import DistributedDataParallel

from tests.benchmarks.measure import forget_peak_memory, memory_mib
from tests.harness.eager import mean_loss
from tests.harness.jobs import Job
from tests.harness.reference import load_module


def module_of(job: Job) -> torch.nn.Module:
    if "exported" not in job.spec["model"]:
        return load_module(job.spec["model"]["initial_weights"])
    # Written by workloads.py a moment ago. Only a model that needs transformers imports it.
    module: torch.nn.Module = torch.load(job.folder / "module.pt", weights_only=False)
    return module


def fully_sharded(module: torch.nn.Module, group: int = 0) -> torch.nn.Module:
    """By layer, as Muster's stage 3 is. With `group`, each that many ranks have a replica."""
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    ranks = dist.get_world_size()
    shape = {"replicas": ranks // group, "shards": group} if group else {"shards": ranks}
    mesh = init_device_mesh("cpu", tuple(shape.values()), mesh_dim_names=tuple(shape))
    is_mlp = isinstance(module, torch.nn.Sequential)
    for layer in module.modules():
        if type(layer).__name__ == ("Linear" if is_mlp else "GPT2Block"):
            fully_shard(layer, mesh=mesh)
    fully_shard(module, mesh=mesh)
    return module


def prepare(job_file: str) -> Job:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.manual_seed(0)
    return Job(Path(job_file).parent, json.loads(Path(job_file).read_text()))


def adamw(job: Job, model: torch.nn.Module) -> torch.optim.Optimizer:
    rate = job.spec["optimizer"]["learning_rate"]
    return torch.optim.AdamW(model.parameters(), lr=rate, fused=True)


def train(
    job: Job, model: torch.nn.Module, optimizer: torch.optim.Optimizer, rank: int, idle: float
) -> None:
    """Prints the times and the memory as one line of JSON."""
    spec = job.spec
    data = load_file(spec["data"]["train"][0])
    if "sharded" in spec["strategy"]:
        # A careful user would load only the shards, so the whole model does not count.
        forget_peak_memory()

    block_ends: list[float] = []
    step = 0
    while step < spec["max_steps"]:
        for batch in torch.randperm(len(next(iter(data.values())))).split(spec["batch_size"])[
            : spec["max_steps"] - step
        ]:
            rows = batch.chunk(spec["workers"]["min"])[rank]
            optimizer.zero_grad()
            mean_loss(job, model, {name: it[rows] for name, it in data.items()}).backward()
            optimizer.step()
            step += 1
            if step % spec["log_every"] == 0:
                block_ends.append(time.time())
    print(json.dumps({"block_ends": block_ends, "idle": idle, "peak": memory_mib("self", "VmHWM")}))


def main(job_file: str, rank: int) -> None:
    job = prepare(job_file)
    meeting = f"file://{job.spec['output']}.rendezvous"
    dist.init_process_group("gloo", meeting, rank=rank, world_size=job.spec["workers"]["min"])
    idle = memory_mib("self")
    if "sharded" in job.spec["strategy"]:
        model = fully_sharded(module_of(job))
    elif "group" in job.spec:
        model = fully_sharded(module_of(job), job.spec["group"]["workers"])
    else:
        model = DistributedDataParallel(
            module_of(job), gradient_as_bucket_view=True, broadcast_buffers=False
        )
    train(job, model, adamw(job, model), rank, idle)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
