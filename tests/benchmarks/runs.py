"""Timed runs of one job by Muster and by PyTorch, which take turns."""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tests.benchmarks.measure import memory_mib, spread, step_milliseconds
from tests.benchmarks.workloads import WORKLOADS
from tests.harness.cluster import Cluster
from tests.harness.jobs import Job


@dataclass(frozen=True)
class Setup:
    name: str
    # Each worker's devices. For PyTorch, each is one process.
    workers: tuple[str, ...] = ("cpu", "cpu")
    strategy: dict[str, Any] = field(default_factory=lambda: {"ddp": {}})
    pytorch: bool = False
    # The speed against the peer that it should reach, by workload.
    targets: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Run:
    milliseconds: float
    # In MiB: the peaks of all processes together, and the most that a worker grew from idle.
    memory: float
    growth: float


def run_muster(job: Job, setup: Setup, scratch: Path) -> Run:
    with Cluster(scratch) as cluster:
        pids = [
            cluster.start_worker(f"w{index}", devices).process.pid
            for index, devices in enumerate(setup.workers)
        ]
        cluster.await_pool(len(pids))
        idle = {pid: memory_mib(pid) for pid in pids}
        cluster.run("submit", job.write(), "--wait")
        peaks = {it.process.pid: memory_mib(it.process.pid, "VmHWM") for it in cluster.daemons}
    milliseconds = step_milliseconds([line["time"] for line in job.lines()], job.spec["log_every"])
    return Run(milliseconds, sum(peaks.values()), max(peaks[pid] - idle[pid] for pid in pids))


def run_pytorch(job: Job, setup: Setup, scratch: Path) -> Run:
    command = [sys.executable, "-m", "tests.benchmarks.pytorch_peer", str(job.write())]
    settings = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    ranks = [
        subprocess.Popen(
            [*command, str(rank), str(scratch / "rendezvous")],
            stdout=subprocess.PIPE,
            env=os.environ | settings | {"TRANSFORMERS_VERBOSITY": "error"},
        )
        for rank in range(len(setup.workers))
    ]
    results = [json.loads(rank.communicate()[0].splitlines()[-1]) for rank in ranks]
    return Run(
        step_milliseconds(results[0]["block_ends"], job.spec["log_every"]),
        sum(result["peak"] for result in results),
        max(result["peak"] - result["idle"] for result in results),
    )


def run(job: Job, setup: Setup) -> Run:
    with tempfile.TemporaryDirectory() as scratch:
        fields = {"workers": {"min": len(setup.workers)}, "strategy": setup.strategy}
        job = job.variant(job.name, output=f"{scratch}/output", **fields)
        return (run_pytorch if setup.pytorch else run_muster)(job, setup, Path(scratch))


def print_heading(rounds: int) -> None:
    print(f"Median (least-most) of {rounds} rounds; one thread for each replica.")
    print(f"{'':36}{'ms per step':30}{'speed against the peer':24}{'peak MiB':10}growth  target")


def compare(workload: str, setups: list[Setup], rounds: int) -> list[list[Run]]:
    """Prints a line for each set-up, of which the first is the peer, and returns their runs."""
    with tempfile.TemporaryDirectory() as folder:
        job = WORKLOADS[workload].job(Path(folder))
        by_round = [[run(job, setup) for setup in setups] for _ in range(rounds)]
    by_setup = [list(runs) for runs in zip(*by_round, strict=True)]
    for setup, runs in zip(setups, by_setup, strict=True):
        pairs = zip(by_setup[0], runs, strict=True)
        ratios = [peer.milliseconds / own.milliseconds for peer, own in pairs]
        verdict = ""
        if target := setup.targets.get(workload):
            verdict = f"{target}x {'met' if statistics.median(ratios) >= target else 'MISSED'}"
        times = spread([it.milliseconds for it in runs], 3)
        memory = f"{max(it.memory for it in runs):8.0f}{max(it.growth for it in runs):8.0f}"
        print(
            f"{workload:8}{setup.name:28}{times:30}{spread(ratios):24}{memory}  {verdict}",
            flush=True,
        )
    return by_setup
