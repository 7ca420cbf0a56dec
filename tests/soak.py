"""Strikes every daemon, connection and the output at random while a job trains.

The daemons have their default time-outs, and the job its default checkpoints.
"""

from __future__ import annotations

import argparse
import random
import re
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import psutil
import torch
from torch import nn

from tests.harness.cluster import Cluster, Daemon, wait_for
from tests.harness.jobs import TOLERANCE, Job, distance, make_endless_job, sharded
from tests.harness.models import Case, Net
from tests.harness.outputs import Mount
from tests.harness.proxy import Proxy

NAMES = ("a", "b", "c")
# Past the heartbeat time-out, so that about a third of the pauses cost a worker its seat.
LONGEST_PAUSE = 7.5
PERIOD = 10
MOST_GROWTH_MIB = 64


def exported_job(folder: Path) -> Job:
    """Convex, so that rounding does not grow however long it trains."""
    parts = nn.Sequential(nn.BatchNorm1d(7, affine=False), nn.Dropout(0.2), nn.Linear(7, 3))
    case = Case(
        Net(lambda net, x: net.parts(x), parts=parts),
        lambda rows: {"x": torch.randn(rows, 7), "y": torch.randn(rows, 3)},
        "mse",
    )
    optimizer = {"learning_rate": 0.01, "sgd": {"momentum": 0.9}}
    job = case.job(folder, 1024, batch_size=32, max_steps=10**12, log_every=10, optimizer=optimizer)
    del job.spec["data"]["validation"], job.spec["ordering"]
    return job


SCENARIOS: dict[str, Callable[[Path], Job]] = {
    "ddp": make_endless_job,
    "sharded": lambda folder: make_endless_job(folder, strategy=sharded()),
    "fedavg": lambda folder: make_endless_job(
        folder, strategy={"fedavg": {}}, period={"steps": PERIOD}
    ),
    "exported": exported_job,
}


def resident_mib(daemon: Daemon) -> float:
    return float(psutil.Process(daemon.process.pid).memory_info().rss) / 2**20


class Storm:
    """Each fault ends with its cause gone. Workers that die come back under their names."""

    def __init__(self, cluster: Cluster, proxy: Proxy, mount: Mount, job: Job, seed: int) -> None:
        self.cluster, self.proxy, self.mount, self.job = cluster, proxy, mount, job
        self.random = random.Random(seed)
        self.workers: dict[str, Daemon] = {}
        self.last_event = 0
        # Of each recovery from faults that a holder of the state survived.
        self.steps_redone = [0]

    def strike(self) -> str:
        faults = {
            self.kill_worker: 5,
            self.drain_worker: 2,
            self.kill_all_workers: 1,
            self.reboot: 1,
            self.freeze_worker: 2,
            self.freeze_all_workers: 1,
            self.kill_coordinator: 2,
            self.freeze_coordinator: 1,
            self.reset_connections: 4,
            self.stall_connections: 1,
            self.fail_output: 2,
        }
        (fault,) = self.random.choices(list(faults), list(faults.values()))
        fault()
        self.read_events()
        return fault.__name__

    def read_events(self, *, holder_survived: bool = True) -> None:
        for event in self.cluster.status(self.job)["events"]:
            back = re.search(r"(\d+) steps? back", event["message"])
            if back and holder_survived and event["number"] > self.last_event:
                self.steps_redone.append(int(back[1]))
            self.last_event = max(self.last_event, event["number"])

    def start(self, names: Sequence[str]) -> None:
        for name in names:
            devices = self.random.choice(["cpu", "cpu,cpu"])
            self.workers[name] = self.cluster.start_worker(name, devices, via=self.proxy.address)
        for name in names:
            self.workers[name].await_log("connected to the coordinator")

    def await_calm(self) -> None:
        """Until all workers have done a step, and so hold the state."""
        self.cluster.await_progress(self.job, 2 * PERIOD)

        def all_train() -> bool:
            status = self.cluster.status(self.job)
            line = self.job.last_line()
            events = [it["step"] for it in status["events"] if it["kind"] != "NOTICE"]
            return bool(line.get("workers") == len(NAMES) and line["step"] > max(events[-3:]))

        wait_for(all_train, "all workers to train")
        self.read_events()

    def pause(self, longest: float = LONGEST_PAUSE) -> None:
        time.sleep(self.random.uniform(0, longest))

    def freeze(self, daemons: Sequence[Daemon]) -> None:
        for daemon in daemons:
            daemon.signal(signal.SIGSTOP)
        self.pause()
        for daemon in daemons:
            daemon.signal(signal.SIGCONT)

    def end_worker(self, number: signal.Signals) -> None:
        self.await_calm()
        name = self.random.choice(NAMES)
        self.workers[name].signal(number)
        self.workers[name].wait()
        self.start([name])

    def kill_worker(self) -> None:
        self.end_worker(signal.SIGKILL)

    def drain_worker(self) -> None:
        self.end_worker(signal.SIGTERM)

    def kill_all_workers(self) -> None:
        self.await_calm()
        for worker in self.workers.values():
            worker.kill()
        self.start(NAMES)
        self.cluster.await_progress(self.job)
        self.read_events(holder_survived=False)

    def reboot(self) -> None:
        self.await_calm()
        daemons = [self.cluster.coordinator, *self.workers.values()]
        for daemon in daemons:
            daemon.signal(signal.SIGTERM)
        for daemon in daemons:
            daemon.wait()
        self.cluster.start_coordinator()
        self.start(NAMES)

    def freeze_worker(self) -> None:
        self.freeze([self.workers[self.random.choice(NAMES)]])

    def freeze_all_workers(self) -> None:
        self.freeze(list(self.workers.values()))

    def freeze_coordinator(self) -> None:
        self.freeze([self.cluster.coordinator])

    def kill_coordinator(self) -> None:
        self.cluster.coordinator.kill()
        self.pause(1)
        self.cluster.start_coordinator()

    def reset_connections(self) -> None:
        self.proxy.reset()

    def stall_connections(self) -> None:
        self.proxy.flowing.clear()
        self.pause()
        self.proxy.flowing.set()

    def fail_output(self) -> None:
        with self.mount.failing():
            self.pause(2)
            if also := self.random.choice([self.reset_connections, self.kill_coordinator, None]):
                also()
            self.pause(1)


def run_undisturbed(cluster: Cluster, job: Job, resolved: dict[str, Any]) -> Job:
    """On one worker, with the cut of the batch that the job chose when it started."""
    twin = job.variant("undisturbed", workers={"min": 1}, checkpoint={"every_steps": 0})
    del twin.spec["output"]
    twin.spec["data"]["partitions"] = resolved["data"]["partitions"]
    if "virtual_devices" in resolved:
        twin.spec["virtual_devices"] = resolved["virtual_devices"]
    cluster.submit(twin)
    wait_for(lambda: cluster.status(twin)["state"] == "SUCCEEDED", "the twin", patience=3600)
    return twin


def soak(storm: Storm, faults: int) -> dict[str, bool]:
    cluster, job = storm.cluster, storm.job
    storm.start(NAMES)
    cluster.await_pool(len(NAMES))
    cluster.submit(job)
    storm.await_calm()
    struck: Counter[str] = Counter()
    memory = []
    for _ in range(faults):
        struck[storm.strike()] += 1
        memory.append(max(map(resident_mib, [cluster.coordinator, *storm.workers.values()])))
        # Most faults that kill nobody strike while the job is still recovering from the last.
        storm.pause(0.1)
    storm.await_calm()
    status = cluster.finish(job)
    twin = run_undisturbed(cluster, job, status["spec"])

    apart = distance(job.weights(), twin.weights())
    lines, expected = job.lines(), twin.lines()
    all_lines = [it["step"] for it in lines] == [it["step"] for it in expected]
    losses_apart = max(abs(a["loss"] - b["loss"]) for a, b in zip(lines, expected, strict=False))
    redone = max(storm.steps_redone)
    growth = max(memory[faults // 2 :]) - max(memory[: faults // 2 + 1])
    print(dict(struck), f"{status['step']} steps in {status['generation']} generations", sep="\n")
    return {
        f"the weights are {apart:.1e} from an undisturbed run's": apart < TOLERANCE,
        "no line of metrics is missing": all_lines,
        f"every logged loss is within {losses_apart:.1e} of that run's": losses_apart < TOLERANCE,
        f"a fault that a holder survived cost at most {redone} steps": redone
        <= (PERIOD if "period" in job.spec else 1),
        "no daemon died by itself": all(it.alive for it in storm.workers.values()),
        f"the largest daemon grew by {growth:.1f} MiB in the second half": growth < MOST_GROWTH_MIB,
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200, help="for each scenario")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scenario", choices=SCENARIOS, action="append", help="by default all")
    arguments = parser.parse_args()
    passed = True
    for scenario in arguments.scenario or SCENARIOS:
        print(f"== {scenario}", flush=True)
        with (
            tempfile.TemporaryDirectory() as name,
            # The harness would shorten this one.
            Cluster(Path(name), "--rejoin-timeout", "1m") as cluster,
            Proxy(cluster.address) as proxy,
        ):
            mount = Mount(Path(name))
            job = SCENARIOS[scenario](Path(name))
            job.spec |= {
                "workers": {"min": 1, "max": len(NAMES)},
                "output": str(mount.path / "out"),
            }
            checks = soak(Storm(cluster, proxy, mount, job, arguments.seed), arguments.faults)
        for check, holds in checks.items():
            print("ok    " if holds else "FAILED", check, flush=True)
        passed &= all(checks.values())
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
