"""Kills, freezes, drains and adds workers and the coordinator at random while one job trains."""

from __future__ import annotations

import argparse
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

from tests.harness.cluster import Cluster, Daemon
from tests.harness.jobs import TOLERANCE, Job, distance, make_endless_job

HEARTBEAT_TIMEOUT = 1.0
MOST_WORKERS = 4
# No fault touches this worker, so that one process shows the memory of the whole run.
VETERAN = "veteran"
MOST_GROWTH_MIB = 16


def resident_mib(daemon: Daemon) -> float:
    return float(psutil.Process(daemon.process.pid).memory_info().rss) / 2**20


class Storm:
    def __init__(self, cluster: Cluster, seed: int) -> None:
        self.cluster = cluster
        self.random = random.Random(seed)
        self.workers: list[Daemon] = []
        self.started = 0

    def strike(self) -> str:
        faults = [self.kill_coordinator, self.freeze_coordinator]
        if self.workers:
            faults += [self.kill_worker] * 4 + [self.freeze_worker] * 3 + [self.drain_worker]
        if len(self.workers) + 1 < MOST_WORKERS:
            faults += [self.add_worker] * 7
        fault = self.random.choice(faults)
        fault()
        return fault.__name__

    def add_worker(self) -> None:
        self.started += 1
        # Names on both sides of the veteran's, so that the first rank changes hands.
        name = f"{self.random.choice('az')}{self.started}"
        self.workers.append(self.cluster.start_worker(name, self.random.choice(["cpu", "cpu,cpu"])))
        self.workers[-1].await_log("connected to the coordinator")

    def take_worker(self) -> Daemon:
        return self.workers.pop(self.random.randrange(len(self.workers)))

    def kill_worker(self) -> None:
        self.take_worker().kill()

    def drain_worker(self) -> None:
        self.take_worker().signal(signal.SIGTERM)

    def freeze(self, daemon: Daemon) -> None:
        daemon.signal(signal.SIGSTOP)
        time.sleep(self.random.uniform(0, 2 * HEARTBEAT_TIMEOUT))
        daemon.signal(signal.SIGCONT)

    def freeze_worker(self) -> None:
        self.freeze(self.random.choice(self.workers))

    def freeze_coordinator(self) -> None:
        self.freeze(self.cluster.coordinator)

    def kill_coordinator(self) -> None:
        self.cluster.coordinator.kill()
        time.sleep(self.random.uniform(0, HEARTBEAT_TIMEOUT))
        self.cluster.start_coordinator()


def soak(cluster: Cluster, job: Job, faults: int, seed: int) -> dict[str, bool]:
    veteran = cluster.start_worker(VETERAN)
    cluster.submit(job)
    storm = Storm(cluster, seed)
    struck: Counter[str] = Counter()
    memory = []
    for number in range(faults):
        struck[storm.strike()] += 1
        # Most faults strike while the job is still recovering from the last.
        if number % 4 == 0:
            cluster.await_progress(job, 20)
            memory.append((resident_mib(veteran), resident_mib(cluster.coordinator)))
        time.sleep(storm.random.uniform(0, 0.1))
    status = cluster.finish(job)
    undisturbed = job.variant("undisturbed", workers={"min": 1}, checkpoint={"every_steps": 0})
    cluster.submit(undisturbed)
    cluster.await_state(undisturbed)

    apart = distance(job.weights(), undisturbed.weights())
    steps_apart = max(
        abs(a["loss"] - b["loss"]) for a, b in zip(job.lines(), undisturbed.lines(), strict=True)
    )
    half = len(memory) // 2
    growth = [max(sizes[half:]) - max(sizes[:half]) for sizes in zip(*memory, strict=True)]
    print(dict(struck), f"{status['step']} steps in {status['generation']} generations", sep="\n")
    return {
        f"the weights are {apart:.1e} from an undisturbed run's": apart < TOLERANCE,
        f"every logged loss is within {steps_apart:.1e} of that run's": steps_apart < TOLERANCE,
        "no daemon died by itself": all(daemon.alive for daemon in [veteran, *storm.workers]),
        f"a worker's memory grew by {growth[0]:.1f} MiB in the second half": growth[0]
        < MOST_GROWTH_MIB,
        f"the coordinator's grew by {growth[1]:.1f} MiB": growth[1] < MOST_GROWTH_MIB,
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        Cluster(Path(folder), "--heartbeat-timeout", f"{HEARTBEAT_TIMEOUT}s") as cluster,
    ):
        job = make_endless_job(Path(folder), workers={"min": 1, "max": MOST_WORKERS})
        checks = soak(cluster, job, arguments.faults, arguments.seed)
    for check, passed in checks.items():
        print("ok    " if passed else "FAILED", check)
    return 0 if all(checks.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
