"""What a checkpoint costs a job under stage 3, beside PyTorch's asynchronous distributed one."""

from __future__ import annotations

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from tests.benchmarks.measure import memory_mib, spread
from tests.benchmarks.workloads import Workload, mlp
from tests.harness.cluster import Cluster
from tests.harness.jobs import Job, sharded

# A run has one checkpoint after this step, and ends before the next is due.
SAVED_STEP = 8
STEPS = 2 * SAVED_STEP - 1
WARM_UP_STEPS = 2
MOST_STEP_RATIO = 1.5
MOST_MEMORY_RISE = 0.3


@dataclass(frozen=True)
class Run:
    # In Unix seconds.
    step_ends: list[float]
    saved_at: float
    # The most by which a worker's peak memory is higher with the checkpoint than without.
    memory_rise: float

    def seconds(self, first: int, last: int) -> list[float]:
        return [end - start for start, end in pairwise(self.step_ends[first - 2 : last])]

    @property
    def usual_step(self) -> float:
        return statistics.median(self.seconds(WARM_UP_STEPS + 1, SAVED_STEP))

    @property
    def next_step_ratio(self) -> float:
        return self.seconds(SAVED_STEP + 1, STEPS)[0] / self.usual_step

    @property
    def seconds_lost(self) -> float:
        return sum(it - self.usual_step for it in self.seconds(SAVED_STEP + 1, STEPS))

    @property
    def seconds_to_save(self) -> float:
        return self.saved_at - self.step_ends[SAVED_STEP - 1]


def peaks_of_muster(job: Job, scratch: Path) -> list[float]:
    scratch.mkdir()
    with Cluster(scratch) as cluster:
        workers = cluster.start_workers(*[""] * job.spec["workers"]["min"])
        cluster.submit(job)
        # The harness's own waits are too short for a large model.
        while (state := cluster.status(job)["state"]) in ("PENDING", "RUNNING"):
            time.sleep(2)
        assert state == "SUCCEEDED", cluster.status(job)["message"]
        return [memory_mib(it.process.pid, "VmHWM") for it in workers]


def run_muster(job: Job, scratch: Path) -> Run:
    plain = job.variant("plain", output=str(scratch / "plain"), max_steps=WARM_UP_STEPS + 2)
    without = peaks_of_muster(plain, scratch / "first")
    shutil.rmtree(plain.output)
    peaks = peaks_of_muster(job, scratch / "second")
    return Run(
        [line["time"] for line in job.lines()],
        (job.checkpoints()[0] / "manifest.json").stat().st_mtime,
        max(peak / base - 1 for peak, base in zip(peaks, without, strict=True)),
    )


def run_pytorch(job: Job, _scratch: Path) -> Run:
    command = [sys.executable, "-m", "tests.benchmarks.checkpoint_peer", str(job.write())]
    settings = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    ranks = [
        subprocess.Popen([*command, str(rank)], stdout=subprocess.PIPE, env=settings)
        for rank in range(job.spec["workers"]["min"])
    ]
    lines = [rank.communicate()[0].splitlines() for rank in ranks]
    results = [json.loads(it[-2]) | json.loads(it[-1]) for it in lines]
    return Run(
        results[0]["block_ends"],
        max(it["saved_at"] for it in results),
        max(it["peak"] / it["peak_before"] - 1 for it in results),
    )


def report(name: str, runs: list[Run]) -> None:
    columns = [
        spread([it.usual_step for it in runs], 3),
        spread([it.next_step_ratio for it in runs]),
        spread([it.seconds_lost for it in runs]),
        spread([it.seconds_to_save for it in runs]),
        spread([100 * it.memory_rise for it in runs], 0),
    ]
    print(f"{name:22}" + "".join(f"{it:24}" for it in columns))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--width", type=int, default=2048)
    parser.add_argument("--layers", type=int, default=48, help="of width x width weights each")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    model = mlp(64, *[arguments.width] * (arguments.layers + 1), 10)
    runners = {"PyTorch async_save": run_pytorch, "Muster": run_muster}
    runs: dict[str, list[Run]] = {name: [] for name in runners}
    with tempfile.TemporaryDirectory() as folder:
        job = Workload(model, arguments.batch_size, 1, STEPS).job(Path(folder))
        job.spec |= {
            "strategy": sharded(3, 0),
            "workers": {"min": arguments.workers},
            "checkpoint": {"every_steps": SAVED_STEP, "every_seconds": 0},
        }
        for _ in range(arguments.rounds):
            for name, runner in runners.items():
                with tempfile.TemporaryDirectory() as scratch:
                    own = job.variant(job.name, output=f"{scratch}/output")
                    runs[name].append(runner(own, Path(scratch)))

    millions = arguments.layers * arguments.width**2 / 1e6
    print(f"{millions:.0f}M parameters; median (least-most) of {arguments.rounds} rounds.")
    headings = ("usual step, s", "next step over that", "lost in all, s", "saved after, s")
    print(f"{'':22}" + "".join(f"{it:24}" for it in headings) + "rise of the peak, %")
    for name, results in runs.items():
        report(name, results)
    for what, values, most in (
        ("next step", [it.next_step_ratio for it in runs["Muster"]], MOST_STEP_RATIO),
        ("rise of the peak", [it.memory_rise for it in runs["Muster"]], MOST_MEMORY_RISE),
    ):
        print(f"{what}: at most {most} {'met' if statistics.median(values) <= most else 'MISSED'}")


if __name__ == "__main__":
    main()
