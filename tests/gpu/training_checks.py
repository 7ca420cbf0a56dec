"""Jobs on real daemons against PyTorch on the CPU. Arguments: SCENARIO DEVICE FOLDER."""

from __future__ import annotations

import signal
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tests.harness import averaging, balancing, eager, models, reference
from tests.harness.cluster import Cluster
from tests.harness.jobs import ADAMW, TOLERANCE, Job, Weights, distance, make_job, sharded

OPTIMIZERS = {
    "sgd": {"learning_rate": 0.05, "sgd": {"momentum": 0.9, "weight_decay": 0.01}},
    "adamw": ADAMW,
}


def expect(actual: object, expected: object, what: str) -> None:
    if actual != expected:
        raise AssertionError(f"{what}: {actual}, but expected {expected}")


def start_workers(cluster: Cluster, device: str, *faults: str) -> None:
    for index, script in enumerate(faults):
        # NCCL refuses two ranks on one card unless it takes them for different hosts.
        cluster.start_worker(f"w{index}", device, script, ["env", f"NCCL_HOSTID=muster-{index}"])
    for daemon in cluster.daemons[1:]:
        daemon.await_log("is listening on ")
    cluster.await_pool(len(faults))
    expect([worker["devices"] for worker in cluster.pool()], [[device]] * len(faults), "devices")


def train(cluster: Cluster, optimizer: str, loss: str, fewest: int, most: int) -> Job:
    folder = cluster.folder / f"{optimizer}-{loss}"
    folder.mkdir()
    job = make_job(
        folder,
        loss=loss,
        name=folder.name.replace("_", "-"),
        optimizer=OPTIMIZERS[optimizer],
        workers={"min": fewest, "max": most},
        checkpoint={"every_steps": 5},
        record_order=True,
    )
    cluster.submit(job)
    cluster.await_state(job)
    return job


def compare(job: Job, expected: reference.Outcome | None = None) -> float:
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
    if not all(difference < TOLERANCE for difference in differences.values()):
        raise AssertionError(f"{job.name} differs from PyTorch by {differences}")
    return max(differences.values())


def check(job: Job, expected: Weights, tolerance: float = 1e-4) -> float:
    difference = distance(job.weights(), expected)
    expect(difference < tolerance, True, f"{job.name} differs by {difference}; within bounds")
    return difference


def undisturbed(cluster: Cluster, device: str, workers: int) -> list[float]:
    start_workers(cluster, device, *[""] * workers)
    jobs = [
        train(cluster, optimizer, loss, workers, workers)
        for optimizer in OPTIMIZERS
        # The losses differ in their operators, but not in what they exchange.
        for loss in (reference.LOSSES if workers == 1 else ["cross_entropy"])
    ]
    for job in jobs:
        expect({line["workers"] for line in job.lines()}, {workers}, "workers")
    return list(map(compare, jobs))


def lose_a_worker(cluster: Cluster, device: str, workers: int, action: str) -> list[float]:
    start_workers(cluster, device, *[""] * (workers - 1), f"exchange:10:{action}")
    job = train(cluster, "adamw", "cross_entropy", 1, workers)
    expect(cluster.unfired_faults(), [], "faults that never fired")
    expect(len(cluster.events(job, "WORKER_LOST")), 1, "workers lost")
    expect(job.lines()[0]["workers"], workers, "workers in the first step")
    expect(job.lines()[-1]["workers"], workers - 1, "workers in the last step")
    return [compare(job)]


def shards(cluster: Cluster, device: str) -> list[float]:
    start_workers(cluster, device, "", "", "scatter:15:kill")
    differences = []
    # Only the last gets as far as the fault.
    for stage, steps in ((1, 10), (2, 10), (3, 20)):
        folder = cluster.folder / f"stage-{stage}"
        folder.mkdir()
        job = make_job(
            folder, (7, 33, 17, 9, 3), name=folder.name, max_steps=steps, record_order=True
        )
        job.spec |= {"strategy": sharded(stage), "workers": {"min": 2, "max": 3}}
        cluster.submit(job)
        cluster.await_state(job)
        differences.append(compare(job))
    expect(cluster.unfired_faults(), [], "faults that never fired")
    expect([it["step"] for it in cluster.events(job, "RECOVERED")], [14], "recoveries")
    return differences


def exported(cluster: Cluster, device: str) -> list[float]:
    start_workers(cluster, device, "", "")

    def run(job: Job, workers: int = 2) -> Job:
        cluster.submit(job.variant(job.name, workers={"min": workers}))
        cluster.await_state(job)
        return job

    def prepare(name: str, case: models.Case, **fields: Any) -> Job:
        (cluster.folder / name).mkdir()
        return case.job(cluster.folder / name, name=name, **fields)

    differences = []
    clipped = {"learning_rate": 0.05, "sgd": {}, "clip_norm": 0.5}
    cases = [models.convnet(), models.lstm(), models.transformer(), models.oddities()]
    # More than one bucket on a GPU.
    for index, case in enumerate([*cases, models.wide(5)]):
        job = prepare(f"model-{index}", case, optimizer=clipped)
        job.spec["model"]["recompute"] = index % 2 == 1
        differences.append(check(run(job), eager.train(job, case.module).weights))
    case = models.convnet(torch.nn.BatchNorm2d)
    job = prepare("batch-norm", case, optimizer=clipped)
    differences.append(check(run(job, 1), eager.train(job, case.module).weights))
    job = prepare("dropout", models.transformer(0.2), micro_batch_size=3)
    differences.append(check(run(job), run(job.variant("alone"), 1).weights()))
    case = models.mlp()
    job = prepare("bfloat16", case, optimizer=clipped, precision="bfloat16", compression="bfloat16")
    check(run(job), eager.train(job, case.module).weights, 2e-3)
    return differences


def rounds(cluster: Cluster, device: str) -> list[float]:
    start_workers(cluster, device, "", "")
    differences = []
    for rule in averaging.RULES:
        folder = cluster.folder / rule.replace("_", "-")
        folder.mkdir()
        job = averaging.make_averaging_job(folder, rule, name=folder.name, workers={"min": 2})
        job.spec["period"] = {"per_partition": {"steps": [2, 4, 3]}, "warmup_steps": 2}
        job.spec["checkpoint"] = {"every_steps": 10}
        cluster.submit(job)
        cluster.await_state(job)
        expected = averaging.train(job)
        differences.append(compare(job, expected))

    # The last rule's states go from a checkpoint back onto the device.
    resumed = job.variant("resumed", resume_from=str(job.checkpoints()[0]))
    cluster.submit(resumed)
    cluster.await_state(resumed)
    return [*differences, check(resumed, expected.weights, TOLERANCE)]


def balanced(cluster: Cluster, device: str) -> list[float]:
    start_workers(cluster, device, "", "")

    def run(name: str, **settings: object) -> Job:
        job = make_job(cluster.folder, name=name, workers={"min": 2})
        job.spec |= balancing.ordering("cd_grab", **settings)
        job.spec["data"]["partitions"] = 3
        cluster.submit(job)
        cluster.await_state(job)
        balancing.assert_permutations(job)
        return job

    exact = run("exact")
    balancing.replay(exact).assert_orders(exact)
    # PyTorch has no sketch to compare with, but it can train on the orders that one gave.
    return [compare(exact), compare(run("sketched", sketch_size=32))]


SCENARIOS: dict[str, Callable[[Cluster, str], list[float]]] = {
    "exported": exported,
    "sharded": shards,
    "averaging": rounds,
    "ordering": balanced,
    "one-worker": partial(undisturbed, workers=1),
    "two-workers": partial(undisturbed, workers=2),
    "killed-worker": partial(lose_a_worker, workers=2, action="kill"),
    # Its sockets stay open, so only an abort frees the others, who must then connect again.
    "frozen-worker": partial(lose_a_worker, workers=3, action="freeze"),
}


def main(scenario: str, device: str, folder: str) -> None:
    # An exception makes the cluster print its logs.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("out of time"))
    with Cluster(Path(folder)) as cluster:
        differences = SCENARIOS[scenario](cluster, device)
    print(f"{len(differences)} jobs on {device} within {max(differences):.1e} of PyTorch")


if __name__ == "__main__":
    main(*sys.argv[1:])
