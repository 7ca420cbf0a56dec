"""Step time and peak memory of Muster beside two processes of PyTorch DDP, in alternating runs."""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tests.benchmarks.measure import peak_memory_mib, spread, step_milliseconds
from tests.benchmarks.workloads import WORKLOADS, Workload
from tests.harness.cluster import Cluster
from tests.harness.jobs import Job

PEER = "PyTorch DDP"
ONE_WORKER = "one worker, two devices"
TWO_WORKERS = "two workers over Gloo"


TARGETS = {
    "small": {ONE_WORKER: 6, TWO_WORKERS: 1.5},
    "medium": {ONE_WORKER: 2, TWO_WORKERS: 1.2},
    "large": {ONE_WORKER: 1.5, TWO_WORKERS: 1.15},
    "gpt2": {ONE_WORKER: 1.25, TWO_WORKERS: 1.1},
    "convnet": {ONE_WORKER: 1.25, TWO_WORKERS: 1.1},
}


@dataclass(frozen=True)
class Run:
    milliseconds: float
    memory: float


def run_muster(job: Job, scratch: Path, *workers: str) -> Run:
    job = job.variant(job.name, workers={"min": len(workers)}, output=str(scratch / "output"))
    with Cluster(scratch) as cluster:
        for index, devices in enumerate(workers):
            cluster.start_worker(f"w{index}", devices)
        cluster.run("submit", job.write(), "--wait")
        memory = sum(peak_memory_mib(daemon.process.pid) for daemon in cluster.daemons)
    return Run(
        step_milliseconds([line["time"] for line in job.lines()], job.spec["log_every"]), memory
    )


def run_pytorch(job: Job, scratch: Path) -> Run:
    command = [sys.executable, "-m", "tests.benchmarks.ddp_peer", str(job.write())]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    ranks = [
        subprocess.Popen(
            [*command, str(rank), str(scratch / "rendezvous")],
            stdout=subprocess.PIPE,
            env=environment,
        )
        for rank in range(2)
    ]
    results = [json.loads(rank.communicate()[0].splitlines()[-1]) for rank in ranks]
    memory = sum(result["memory"] for result in results)
    return Run(step_milliseconds(results[0]["block_ends"], job.spec["log_every"]), memory)


RUNNERS: dict[str, Callable[[Job, Path], Run]] = {
    PEER: run_pytorch,
    ONE_WORKER: lambda job, scratch: run_muster(job, scratch, "cpu,cpu"),
    TWO_WORKERS: lambda job, scratch: run_muster(job, scratch, "cpu", "cpu"),
}


def measure(workload: Workload, rounds: int) -> dict[str, list[Run]]:
    runs: dict[str, list[Run]] = {name: [] for name in RUNNERS}
    with tempfile.TemporaryDirectory() as folder:
        job = workload.job(Path(folder))
        for _ in range(rounds):
            for name, runner in RUNNERS.items():
                with tempfile.TemporaryDirectory() as scratch:
                    runs[name].append(runner(job, Path(scratch)))
    return runs


def report(name: str, runs: dict[str, list[Run]]) -> None:
    for setup, own in runs.items():
        ratios = [
            peer.milliseconds / run.milliseconds for peer, run in zip(runs[PEER], own, strict=True)
        ]
        target = TARGETS[name].get(setup)
        verdict = (
            ""
            if target is None
            else f"{target}x {'met' if statistics.median(ratios) >= target else 'MISSED'}"
        )
        times = spread([run.milliseconds for run in own], 3)
        memory = max(run.memory for run in own)
        print(
            f"{name:8}{setup:26}{times:28}{spread(ratios):22}{memory:8.0f}  {verdict}", flush=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", choices=list(WORKLOADS), help="by default, all")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    print(f"Median (least-most) of {arguments.rounds} rounds; one thread for each of two replicas.")
    print(f"{'':34}{'ms per step':28}{'speed against DDP':22}{'peak MiB':8}  target")
    for name in arguments.workloads or WORKLOADS:
        report(name, measure(WORKLOADS[name], arguments.rounds))


if __name__ == "__main__":
    main()
