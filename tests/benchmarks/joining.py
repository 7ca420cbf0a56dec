"""How long a join holds up a job under stage 3, and what it adds to a worker's peak memory."""

from __future__ import annotations

import argparse
import statistics
import tempfile
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from tests.benchmarks.measure import memory_mib, spread
from tests.benchmarks.workloads import Workload, mlp
from tests.harness.cluster import Cluster, wait_for
from tests.harness.jobs import Job, sharded

STEPS_BEFORE = 7
STEPS_AFTER = 4
MOST_PAUSED_STEPS = 2
MOST_MEMORY_RISE = 0.3


@dataclass(frozen=True)
class Run:
    step_before: float
    step_after: float
    # From the end of the last step without the joiner to the end of the first with it.
    gap: float
    memory_rise: float

    @property
    def paused_steps(self) -> float:
        return (self.gap - self.step_after) / self.step_before


def run(job: Job, workers: int, scratch: Path) -> Run:
    with Cluster(scratch) as cluster:
        pids = [it.process.pid for it in cluster.start_workers(*[""] * workers)]
        cluster.submit(job)
        cluster.await_progress(job)
        wait_for(lambda: job.last_line().get("step", 0) >= STEPS_BEFORE, "the first steps")
        before = [memory_mib(pid, "VmHWM") for pid in pids]
        cluster.start_worker("joiner")
        # Asking the coordinator would start a process each time, and take a tenth of the machine.
        wait_for(lambda: job.last_line()["workers"] > workers, "the join")
        last = job.last_line()["step"] + STEPS_AFTER
        wait_for(lambda: job.last_line()["step"] >= last, "the steps after it")
        after = [memory_mib(pid, "VmHWM") for pid in pids]
    lines = job.lines()
    seconds = [end["time"] - start["time"] for start, end in pairwise(lines)]
    join = [line["workers"] for line in lines[1:]].index(workers + 1)
    return Run(
        statistics.median(seconds[1:join]),
        statistics.median(seconds[join + 1 :]),
        seconds[join],
        max(peak / base - 1 for peak, base in zip(after, before, strict=True)),
    )


def report(redundancy: int, runs: list[Run]) -> None:
    pauses, rises = [it.paused_steps for it in runs], [it.memory_rise for it in runs]
    met = (
        statistics.median(pauses) <= MOST_PAUSED_STEPS
        and statistics.median(rises) <= MOST_MEMORY_RISE
    )
    columns = [
        spread([it.step_before for it in runs]),
        spread([it.step_after for it in runs]),
        spread(pauses),
        spread([100 * it for it in rises], 0),
    ]
    print(f"{redundancy:<12}" + "".join(f"{it:24}" for it in columns), "met" if met else "MISSED")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--width", type=int, default=2048)
    parser.add_argument("--layers", type=int, default=48, help="of width x width weights each")
    parser.add_argument("--workers", type=int, default=2, help="before the join")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    model = mlp(64, *[arguments.width] * (arguments.layers + 1), 10)
    runs: dict[int, list[Run]] = {0: [], 1: []}
    with tempfile.TemporaryDirectory() as folder:
        job = Workload(model, 32, 1, blocks=10**6).job(Path(folder))
        job.spec |= {
            "workers": {"min": arguments.workers, "max": arguments.workers + 1},
            "checkpoint": {"every_steps": 0, "every_seconds": 0},
        }
        for _ in range(arguments.rounds):
            for redundancy, results in runs.items():
                with tempfile.TemporaryDirectory() as scratch:
                    fields = {"output": f"{scratch}/output", "strategy": sharded(3, redundancy)}
                    own = job.variant(job.name, **fields)
                    results.append(run(own, arguments.workers, Path(scratch)))

    millions = arguments.layers * arguments.width**2 / 1e6
    print(f"{millions:.0f}M parameters; median (least-most) of {arguments.rounds} rounds.")
    headings = ("step before, s", "step after, s", "pause, in steps", "rise of the peak, %")
    print(f"{'redundancy':12}" + "".join(f"{it:24}" for it in headings))
    for redundancy, results in runs.items():
        report(redundancy, results)


if __name__ == "__main__":
    main()
