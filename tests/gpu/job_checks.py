"""What the bundle's scenarios share: starting workers, running jobs and judging their results."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from torch import nn

from tests.harness import reference
from tests.harness.cluster import Cluster, Daemon
from tests.harness.jobs import ADAMW, TOLERANCE, Job, Weights, distance, make_job

OPTIMIZERS = {
    "sgd": {"learning_rate": 0.05, "sgd": {"momentum": 0.9, "weight_decay": 0.01}},
    "adamw": ADAMW,
}
CLIPPED = {"learning_rate": 0.05, "sgd": {}, "clip_norm": 0.5}


def expect(actual: object, expected: object, what: str) -> None:
    if actual != expected:
        raise AssertionError(f"{what}: {actual}, but expected {expected}")


def start_worker(
    cluster: Cluster, name: str, devices: str, faults: str = "", flags: Sequence[str] = ()
) -> Daemon:
    # NCCL refuses two ranks on one card unless it takes them for different hosts.
    return cluster.start_worker(name, devices, faults, ["env", f"NCCL_HOSTID=muster-{name}"], flags)


def start_workers(
    cluster: Cluster, devices: str, *faults: str, flags: Sequence[str] = ()
) -> list[Daemon]:
    workers = [
        start_worker(cluster, f"w{index}", devices, script, flags)
        for index, script in enumerate(faults)
    ]
    for worker in workers:
        worker.await_log("is listening on ")
    cluster.await_pool(len(faults))
    found = [worker["devices"] for worker in cluster.pool()]
    expect(found, [devices.split(",")] * len(faults), "devices")
    return workers


def complete(cluster: Cluster, job: Job) -> Job:
    cluster.submit(job)
    cluster.await_state(job)
    return job


def new_folder(cluster: Cluster, name: str) -> Path:
    (cluster.folder / name).mkdir()
    return cluster.folder / name


def train(cluster: Cluster, optimizer: str, loss: str, fewest: int, most: int) -> Job:
    folder = new_folder(cluster, f"{optimizer}-{loss}")
    job = make_job(
        folder,
        loss=loss,
        name=folder.name.replace("_", "-"),
        optimizer=OPTIMIZERS[optimizer],
        workers={"min": fewest, "max": most},
        checkpoint={"every_steps": 5},
        record_order=True,
    )
    return complete(cluster, job)


def compare(
    job: Job, expected: reference.Outcome | None = None, tolerance: float = TOLERANCE
) -> float:
    """Returns the largest difference from PyTorch, and raises if that is too large."""
    expected = expected or reference.train(job)
    lines, summary = job.lines(), job.summary()
    expect([line["step"] for line in lines], list(range(1, job.spec["max_steps"] + 1)), "steps")
    expect(summary["examples"], expected.examples, "examples")
    losses = np.array([line["loss"] for line in lines])
    differences: dict[str, float] = {
        "weights": distance(job.weights(), expected.weights),
        "losses": float(np.abs(losses - expected.losses).max()),
        "validation loss": abs(summary["validation"]["loss"] - expected.validation_loss),
    }
    if expected.norms:
        norms = np.array([line["gradient_norm"] for line in lines])
        differences["norms"] = float(np.abs(norms / expected.norms - 1).max())
    if not all(difference < tolerance for difference in differences.values()):
        raise AssertionError(f"{job.name} differs from PyTorch by {differences}")
    return max(differences.values())


def within(tolerance: float, difference: float, what: str) -> float:
    if not difference < tolerance:
        raise AssertionError(f"{what}: off by {difference}, where {tolerance} is allowed")
    return difference


def check(job: Job, expected: Weights, tolerance: float = 1e-4) -> float:
    return within(tolerance, distance(job.weights(), expected), job.name)


def with_cudas_autocast(module: nn.Module) -> nn.Module:
    """Makes its LayerNorms compute in float32, as CUDA's autocast does and the CPU's does not."""
    for part in module.modules():
        if isinstance(part, nn.LayerNorm):
            part.register_forward_pre_hook(lambda _, inputs: inputs[0].float())
    return module
