"""Times a real coordinator under stand-in workers. docs/performance.md explains the figures."""

from __future__ import annotations

import argparse
import signal
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import psutil

from tests.benchmarks.measure import memory_mib, spread
from tests.harness.cluster import Daemon
from tests.load.fleet import Fleet, await_milestone

STEADY_SECONDS = 4
JOBS_IN_A_BATCH = 250
QUEUED_JOBS = 500

type Figures = dict[str, float]


def cpu_seconds(process: Daemon) -> float:
    times = psutil.Process(process.process.pid).cpu_times()
    return float(times.user + times.system)


def core_share(process: Daemon) -> float:
    """In percent, over the next few seconds."""
    before = cpu_seconds(process)
    time.sleep(STEADY_SECONDS)
    return (cpu_seconds(process) - before) / STEADY_SECONDS * 100


def latencies(user: Daemon) -> list[tuple[float, float]]:
    """When each call was due, and its milliseconds."""
    lines = (line.split() for line in user.log.split("\n")[:-1])
    return [(float(due), float(seconds) * 1000) for due, seconds in lines]


def one_large_job(folder: Path, size: int, vanish: signal.Signals, gloo: bool) -> Figures:
    with Fleet(folder, size, gloo=gloo) as fleet:
        coordinator, pid = fleet.coordinator, fleet.coordinator.process.pid
        idle_mib = memory_mib(pid)
        figures = {"threads, idle": float(fleet.threads()), "register, s": fleet.register()}

        start = time.time()
        user = fleet.start_user(fleet.submit_long_job())
        waiting = await_milestone(fleet.survivors, "waiting", 1)
        figures["submit until all wait for the key, s"] = waiting["time"] - start
        figures["threads, while all wait"] = fleet.threads()
        start = time.time()
        fleet.release()
        figures["from the key until all train, s"] = fleet.await_all("training", 1) - start
        figures["training, % of a core"] = core_share(coordinator)

        trained = await_milestone(fleet.survivors, "training", 1)
        start, cpu_before = time.time(), cpu_seconds(coordinator)
        figures["regroup, s"], regrouped = fleet.vanish(vanish, 1)
        figures["regroup, coordinator's CPU s"] = cpu_seconds(coordinator) - cpu_before
        figures["regroup, generations"] = regrouped["generation"] - 1
        for name, count in (("calls to", "key_calls"), ("bytes from", "key_bytes")):
            added = regrouped[count] - trained[count]
            figures[f"regroup, a worker's {name} the key store"] = added / (size - fleet.tenth)
        figures["plan with the members, bytes"] = regrouped["member_list_bytes"]
        figures["any other plan, bytes"] = regrouped["plan_bytes"]
        time.sleep(STEADY_SECONDS)

        calls = latencies(user)
        figures["GetJob, median ms"] = float(np.median([ms for _, ms in calls]))
        figures["GetJob, 99th percentile ms"] = float(np.percentile([ms for _, ms in calls], 99))
        figures["GetJob, slowest while regrouping, ms"] = max(
            (ms for due, ms in calls if start - 0.1 <= due <= regrouped["time"]), default=np.nan
        )
        figures["threads, at the end"] = fleet.threads()
        figures["peak memory above idle, MiB"] = memory_mib(pid, "VmHWM") - idle_mib
        return figures


def many_short_jobs(folder: Path, count: int) -> None:
    with Fleet(folder, 40) as fleet:
        fleet.register()
        fleet.release()
        job = fleet.job("short", 2, 2, 2)
        fleet.submit(job)
        for first in range(0, count, JOBS_IN_A_BATCH):
            start = time.time()
            fleet.run_copies(job, first, JOBS_IN_A_BATCH)
            process = psutil.Process(fleet.coordinator.process.pid)
            print(
                f"after {first + JOBS_IN_A_BATCH} short jobs: {memory_mib(process.pid):.1f} MiB, "
                f"{process.num_fds()} files, {JOBS_IN_A_BATCH / (time.time() - start):.0f} jobs/s",
                flush=True,
            )


def long_queue(folder: Path, size: int) -> None:
    """No job fits the pool, so the scheduler has to look at every one."""
    with Fleet(folder, size) as fleet:
        fleet.register()
        empty = core_share(fleet.coordinator)
        job = fleet.job("huge", size + 1, size + 1, 1)
        fleet.submit(job)
        fleet.run_copies(job, 0, QUEUED_JOBS - 1, "--no-wait")
        print(
            f"{size} idle workers: {empty:.0f}% of a core, and "
            f"{core_share(fleet.coordinator):.0f}% with {QUEUED_JOBS} queued jobs"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, nargs="*", default=[100, 1000])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=1000, help="how many short jobs to run")
    parser.add_argument("--queue", type=int, default=1000, help="idle workers under a long queue")
    parser.add_argument("--freeze", action="store_true", help="vanish with open connections")
    parser.add_argument("--gloo", action="store_true", help="meet as Gloo does, not as NCCL")
    options = parser.parse_args()
    vanish = signal.SIGSTOP if options.freeze else signal.SIGKILL

    with tempfile.TemporaryDirectory() as scratch:
        table: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
        for turn in range(options.rounds):
            for size in options.workers:
                folder = Path(scratch, f"{size}-{turn}")
                for name, value in one_large_job(folder, size, vanish, options.gloo).items():
                    table[name][size].append(value)
        print("| workers |", *(f"{size} |" for size in options.workers))
        for name, by_size in table.items():
            print(f"| {name} |", *(f"{spread(values)} |" for values in by_size.values()))
        if options.jobs:
            many_short_jobs(Path(scratch, "short"), options.jobs)
        if options.queue:
            long_queue(Path(scratch, "queue"), options.queue)


if __name__ == "__main__":
    main()
