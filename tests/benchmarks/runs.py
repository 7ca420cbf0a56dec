"""Timed runs of one job by Muster and by its peers, which take turns."""

from __future__ import annotations

import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tests.benchmarks.measure import memory_mib, spread, step_milliseconds
from tests.benchmarks.workloads import WORKLOADS
from tests.harness.cluster import Cluster
from tests.harness.credentials import Credentials
from tests.harness.jobs import Job

# A set-up that misses its target still meets it if it takes at most this multiple of its floor.
NEAR_FLOOR = 1.1


@dataclass(frozen=True)
class Run:
    milliseconds: float
    # In MiB: the peaks of all processes together, and the most that a worker grew from idle.
    memory: float = math.nan
    growth: float = math.nan


def run_muster(job: Job, setup: Setup, scratch: Path) -> Run:
    credentials = Credentials(scratch / "keys") if setup.tls else None
    with Cluster(scratch, credentials=credentials) as cluster:
        pids = [
            cluster.start_worker(f"w{index}", devices, flags=setup.flags).process.pid
            for index, devices in enumerate(setup.workers)
        ]
        cluster.await_pool(len(pids))
        idle = {pid: memory_mib(pid) for pid in pids}
        cluster.run("submit", job.write(), "--wait")
        peaks = {it.process.pid: memory_mib(it.process.pid, "VmHWM") for it in cluster.daemons}
    milliseconds = step_milliseconds([line["time"] for line in job.lines()], job.spec["log_every"])
    return Run(milliseconds, sum(peaks.values()), max(peaks[pid] - idle[pid] for pid in pids))


def run_ranks(
    job: Job,
    python: str | Path,
    module: str,
    launchers: Sequence[Sequence[str]] = (),
    **settings: str,
) -> Run:
    """Runs a peer that is built on `pytorch_peer.train`, with a process for each worker."""
    command = [python, "-m", f"tests.benchmarks.{module}", job.write()]
    settings = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"} | settings
    ranks = [
        subprocess.Popen(
            [*(launchers[rank] if launchers else ()), *command, str(rank)],
            stdout=subprocess.PIPE,
            env=os.environ | settings | {"TRANSFORMERS_VERBOSITY": "error"},
        )
        for rank in range(job.spec["workers"]["min"])
    ]
    results = [json.loads(rank.communicate()[0].splitlines()[-1]) for rank in ranks]
    return Run(
        step_milliseconds(results[0]["block_ends"], job.spec["log_every"]),
        sum(result["peak"] for result in results),
        max(result["peak"] - result["idle"] for result in results),
    )


def run_pytorch(job: Job, _setup: Setup, _scratch: Path) -> Run:
    return run_ranks(job, sys.executable, "pytorch_peer")


@dataclass(frozen=True)
class Setup:
    name: str
    # Each worker's devices. For a peer, each is one process.
    workers: tuple[str, ...] = ("cpu", "cpu")
    strategy: dict[str, Any] = field(default_factory=lambda: {"ddp": {}})
    runner: Callable[[Job, Setup, Path], Run] = run_muster
    # The speed against the peer that it should reach, by workload.
    targets: dict[str, float] = field(default_factory=dict)
    # The name of the set-up that is its floor.
    floor: str = ""
    tls: bool = False
    # For each worker.
    flags: tuple[str, ...] = ()


def run(job: Job, setup: Setup) -> Run:
    with tempfile.TemporaryDirectory() as scratch:
        fields = {"workers": {"min": len(setup.workers)}, "strategy": setup.strategy}
        job = job.variant(job.name, output=f"{scratch}/output", **fields)
        return setup.runner(job, setup, Path(scratch))


def time_ratios(runs: list[Run], others: list[Run]) -> list[float]:
    return [run.milliseconds / other.milliseconds for run, other in zip(runs, others, strict=True)]


def verdict(target: float | None, speeds: list[float], over_floor: list[float]) -> str:
    if target is None:
        return ""
    if statistics.median(speeds) >= target:
        return f"{target}x met"
    if over_floor and statistics.median(over_floor) <= NEAR_FLOOR:
        return f"{target}x met by the floor"
    return f"{target}x MISSED"


def print_heading(rounds: int) -> None:
    print(f"Median (least-most) of {rounds} rounds; one thread for each replica.")
    print(
        f"{'':36}{'ms per step':30}{'speed against the peer':24}{'time over the floor':20}"
        "peak MiB  growth  target"
    )


def compare(workload: str, setups: list[Setup], rounds: int) -> list[list[Run]]:
    """Prints a line for each set-up, of which the first is the peer, and returns their runs."""
    with tempfile.TemporaryDirectory() as folder:
        job = WORKLOADS[workload].job(Path(folder))
        by_round = [{setup.name: run(job, setup) for setup in setups} for _ in range(rounds)]
    by_setup = {setup.name: [runs[setup.name] for runs in by_round] for setup in setups}
    for setup in setups:
        runs = by_setup[setup.name]
        speeds = time_ratios(by_setup[setups[0].name], runs)
        over_floor = time_ratios(runs, by_setup[setup.floor]) if setup.floor in by_setup else []
        times = spread([it.milliseconds for it in runs], 3)
        memory = f"{max(it.memory for it in runs):8.0f}{max(it.growth for it in runs):8.0f}"
        print(
            f"{workload:8}{setup.name:28}{times:30}{spread(speeds):24}"
            f"{spread(over_floor) if over_floor else '':20}{memory.replace('nan', '   ')}  "
            + verdict(setup.targets.get(workload), speeds, over_floor),
            flush=True,
        )
    return list(by_setup.values())
