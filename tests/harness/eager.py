"""What a job with an exported model should give, by its module in single-process PyTorch."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable
from contextlib import nullcontext
from fnmatch import fnmatchcase
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from tests.harness.jobs import Job
from tests.harness.reference import LOSSES, Outcome, batches, make_optimizer

type Scheduler = Callable[[Any], torch.optim.lr_scheduler.LRScheduler]


def mean_loss(job: Job, module: nn.Module, batch: dict[str, Tensor]) -> Tensor:
    inputs = {name: values for name, values in batch.items() if name != "y"}
    with torch.autocast("cpu") if job.spec.get("precision") == "bfloat16" else nullcontext():
        output = module(inputs["x"]) if "x" in inputs else module(**inputs)
    if job.spec["loss"] == "model":
        loss: Tensor = output[0]
        return loss
    if job.spec["loss"] == "cross_entropy" and output.shape[:-1] == batch["y"].shape:
        return LOSSES["cross_entropy"](output.flatten(0, -2).float(), batch["y"].flatten())
    return LOSSES[job.spec["loss"]](output.float(), batch["y"])


def parameter_groups(settings: dict[str, Any], module: nn.Module) -> list[dict[str, Any]]:
    left = dict(module.named_parameters())
    groups = []
    for group in [*settings.get("groups", []), {"match": ["*"]}]:
        names = [name for name in left if any(fnmatchcase(name, it) for it in group["match"])]
        rate = settings["learning_rate"] * group.get("learning_rate_factor", 1)
        decay = {"weight_decay": group["weight_decay"]} if "weight_decay" in group else {}
        groups.append({"params": [left.pop(name) for name in names], "lr": rate} | decay)
    return groups


def train(job: Job, module: nn.Module, scheduler: Scheduler | None = None) -> Outcome:
    torch.set_num_threads(1)
    module = copy.deepcopy(module).train()
    settings = job.spec["optimizer"]
    optimizer = make_optimizer(settings, parameter_groups(settings, module), module)
    schedule = scheduler(optimizer) if scheduler else None
    data = load_file(job.spec["data"]["train"][0])

    outcome = Outcome({}, [], 0)
    count = len(next(iter(data.values())))
    for rows in itertools.islice(batches(job, [count]), job.spec["max_steps"]):
        module.zero_grad()
        loss = mean_loss(job, module, {name: values[rows] for name, values in data.items()})
        loss.backward()
        if "clip_norm" in settings:
            norm = nn.utils.clip_grad_norm_(module.parameters(), settings["clip_norm"])
            outcome.norms.append(norm.item())
        optimizer.step()
        if schedule:
            schedule.step()
        outcome.losses.append(loss.item())
        outcome.examples += len(rows)

    outcome.weights = {name: it.numpy().copy() for name, it in module.state_dict().items()}
    for path in job.spec["data"].get("validation", []):
        outcome.validation_loss = mean_loss(job, module.eval(), load_file(path)).item()
    return outcome
