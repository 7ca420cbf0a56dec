"""Runs of one job by Muster and by PyTorch, each until it reaches a validation loss."""

from __future__ import annotations

import json
import math
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from safetensors.numpy import load_file

from tests.harness.cluster import PATIENCE, Cluster, Daemon
from tests.harness.jobs import Job
from tests.harness.network import Host

# Looking more often would take time from the workers.
POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Mark:
    """A run up to one of its validations. Neither starting nor validating counts as time."""

    step: int
    loss: float
    seconds: float
    bytes_sent: float
    # Shares of the time, where they are known: computing, and waiting for the slower worker.
    busy: float | None = None
    waiting: float | None = None


def exchange_bytes(job: Job) -> int:
    """What two workers send to sum one float32 for each weight: as much as the model, each."""
    return 2 * sum(it.nbytes for it in load_file(job.spec["model"]["initial_weights"]).values())


def validations_until(job: Job, target: float) -> list[dict[str, Any]]:
    """Waits for the first one that reaches the target, or else for the end of the job."""
    lines: list[dict[str, Any]] = []
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)
        ended = (job.output / "summary.json").exists()
        known = len(lines)
        if (job.output / "validation.jsonl").exists():
            lines = job.lines("validation.jsonl")
        for count, line in enumerate(lines, start=1):
            if line["loss"] is not None and line["loss"] <= target:
                return lines[:count]
        if ended:
            return lines
        if len(lines) > known:
            deadline = time.monotonic() + PATIENCE
    raise TimeoutError(f"waited {PATIENCE} s for a validation of {job.name}")


def run_muster(cluster: Cluster, job: Job, target: float) -> list[Mark]:
    """Each validation must be at a step that is logged."""
    cluster.submit(job)
    validations = validations_until(job, target)
    cluster.run("cancel", job.name, check=False)
    status = cluster.status(job)
    cluster.run("delete", job.name)

    def mark_of_ddp(step: int, loss: float) -> Mark:
        step_seconds = status["progress"]["train_seconds"] / status["step"]
        return Mark(step, loss, step * step_seconds, step * exchange_bytes(job))

    def mark_of_rule(step: int, loss: float) -> Mark:
        usage = metrics[step]
        compute, wait = usage["compute_seconds"], usage["wait_seconds"]
        seconds = compute + usage["communicate_seconds"] + wait
        return Mark(step, loss, seconds, usage["bytes_sent"], compute / seconds, wait / seconds)

    metrics = {line["step"]: line for line in job.lines()}
    mark = mark_of_ddp if "ddp" in job.spec["strategy"] else mark_of_rule
    return [mark(it["step"], math.inf if it["loss"] is None else it["loss"]) for it in validations]


def run_pytorch(hosts: Sequence[Host], job: Job, target: float) -> list[Mark]:
    command = [sys.executable, "-m", "tests.benchmarks.averager_peer", job.write(), target]
    settings = {"GLOO_SOCKET_IFNAME": "eth0", "OMP_NUM_THREADS": "1"}
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(TemporaryDirectory()))
        ranks = []
        for rank, host in enumerate(hosts):
            own = [*host.launcher, *command, rank, scratch / "rendezvous"]
            ranks.append(Daemon(own, scratch / f"{rank}.log", settings))
            stack.callback(ranks[-1].kill)
        for process in ranks:
            if process.wait() != 0:
                raise RuntimeError(f"PyTorch failed:\n{process.log}")
        lines = [json.loads(line) for line in ranks[0].log.splitlines() if line.startswith("{")]
    return [
        Mark(**line, bytes_sent=rounds * exchange_bytes(job))
        for rounds, line in enumerate(lines, start=1)
    ]
