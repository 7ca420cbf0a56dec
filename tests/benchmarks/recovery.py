"""How long training pauses when one of two workers is killed or frozen, beside torchrun."""

from __future__ import annotations

import argparse
import os
import signal
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import psutil

from tests.benchmarks.measure import spread
from tests.harness.cluster import Cluster, Daemon, wait_for
from tests.harness.jobs import Job, make_job

TIMEOUT = 2.0
ALLOWANCE = 0.3
STEPS_AROUND = 150


@dataclass(frozen=True)
class Recovery:
    pause: float
    steps_redone: int


def longest_gap(times: list[float]) -> float:
    return max(later - earlier for earlier, later in pairwise(times))


def run_muster(job: Job, fault: signal.Signals) -> Recovery:
    with Cluster(job.folder, "--heartbeat-timeout", f"{TIMEOUT}s") as cluster:
        workers = cluster.start_workers("", "")
        cluster.submit(job)
        cluster.await_progress(job, STEPS_AROUND)
        workers[1].signal(fault)
        # Nothing else may use the cores while the job recovers, so this reads no status.
        wait_for(lambda: "going on with" in cluster.coordinator.log, "the recovery")
        cluster.await_progress(job, STEPS_AROUND)
        cluster.run("pause", job.name)
        (lost,) = cluster.events(job, "WORKER_LOST")
        (recovered,) = cluster.events(job, "RECOVERED")
    # The step that was under way, and any that had been reported and were then given up.
    return Recovery(
        longest_gap([line["time"] for line in job.lines()]),
        1 + max(lost["step"] - recovered["step"], 0),
    )


def run_torchrun(job: Job, fault: signal.Signals) -> Recovery:
    job.output.mkdir()
    (job.output / "steps-0.jsonl").touch()
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--max-restarts=1",
    ]
    tuning = [
        "--monitor-interval=0.01",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
    ]
    script = ["-m", "tests.benchmarks.torchrun_peer", job.write(), TIMEOUT]
    agent = Daemon(
        [*launch, *tuning, *script], job.folder / "torchrun.log", {"GLOO_SOCKET_IFNAME": "lo"}
    )
    try:
        wait_for(lambda: len(job.lines("steps-0.jsonl")) > STEPS_AROUND, "torchrun to train")
        victim = job.output / "pid-1"
        pid = victim.read_text()
        os.kill(int(pid), fault)
        wait_for(lambda: victim.read_text() != pid, "torchrun to restart")
        steps = len(job.lines("steps-0.jsonl"))
        wait_for(lambda: len(job.lines("steps-0.jsonl")) > steps, "torchrun to train again")
    finally:
        for process in psutil.Process(agent.process.pid).children(recursive=True):
            process.kill()
        agent.kill()
    lines = job.lines("steps-0.jsonl")
    return Recovery(
        longest_gap([line["time"] for line in lines]), 1 + len(lines) - lines[-1]["step"]
    )


def measure(runner: Callable[[Job, signal.Signals], Recovery], fault: signal.Signals) -> Recovery:
    with tempfile.TemporaryDirectory() as folder:
        job = make_job(Path(folder), (784, 1024, 10), 4096, "mse", batch_size=128, max_steps=10**9)
        del job.spec["data"]["validation"]
        job.spec |= {"optimizer": {"adamw": {}}, "workers": {"min": 1, "max": 2}}
        return runner(job, fault)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    print(f"Medium workload, {TIMEOUT} s time-outs. Median (least-most) of {rounds} rounds.")
    print(f"{'':20}{'pause in s':22}{'most steps redone':19}target")
    for label, fault, target in (
        ("killed", signal.SIGKILL, ALLOWANCE),
        ("frozen", signal.SIGSTOP, TIMEOUT + ALLOWANCE),
    ):
        pairs = [(measure(run_muster, fault), measure(run_torchrun, fault)) for _ in range(rounds)]
        for name, runs in zip(("Muster", "torchrun"), zip(*pairs, strict=True), strict=True):
            pauses = [run.pause for run in runs]
            verdict = (
                f"{target} s {'met' if max(pauses) <= target else 'MISSED'}"
                if name == "Muster"
                else ""
            )
            redone = max(run.steps_redone for run in runs)
            print(f"{label:8}{name:12}{spread(pauses):22}{redone:<19}{verdict}", flush=True)


if __name__ == "__main__":
    main()
