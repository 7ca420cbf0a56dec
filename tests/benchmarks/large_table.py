"""Whether a Parquet table of 100 million rows trains in 1 GiB, and in time that follows its size.

Each run is one shuffled epoch on a new worker with one thread, with a tenth of the rows held out.
"""

from __future__ import annotations

import argparse
import os
import shlex
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet

from tests.benchmarks.measure import memory_mib
from tests.harness.cluster import ENDED, Cluster, wait_for
from tests.harness.jobs import Job

FACTOR = 10
MOST_RATIO = 12
MOST_MIB = 1024
BATCH = 4096
GROUP_ROWS = 1_000_000
NOISE = 0.1


@dataclass(frozen=True)
class Figures:
    seconds: float
    loading_seconds: float
    cpu_seconds: float
    peak_mib: float
    validation_loss: float


def write_table(path: Path, rows: int, features: int) -> None:
    """The first feature rises through the file, so that a poor shuffle would show in the loss."""
    random = np.random.default_rng(0)
    names = [*(f"x{index}" for index in range(features)), "y"]
    schema = pyarrow.schema([(name, pyarrow.float32()) for name in names])
    writer = pyarrow.parquet.ParquetWriter(path, schema, use_dictionary=False)  # type: ignore[no-untyped-call]
    with writer:
        for first in range(0, rows, GROUP_ROWS):
            count = min(GROUP_ROWS, rows - first)
            x = random.random((features, count), np.float32)
            x[0] = np.arange(first, first + count) / rows
            y = x.sum(axis=0) + NOISE * random.standard_normal(count, np.float32)
            writer.write_table(pyarrow.table([*x, y], schema=schema))  # type: ignore[no-untyped-call]


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def run(path: Path, launcher: Sequence[str]) -> Figures:
    """The worker's $TMPDIR, and so its cache, is the table's folder."""
    with tempfile.TemporaryDirectory() as scratch, Cluster(Path(scratch)) as cluster:
        spec = {
            "name": "job",
            "model": {"linear": {}},
            "loss": "mse",
            "optimizer": {"sgd": {}, "learning_rate": 0.1},
            "data": {"train": [str(path)], "label": "y", "validation_fraction": 0.1},
            "batch_size": BATCH,
            "epochs": 1,
            "log_every": 1000,
        }
        job = Job(Path(scratch), spec)
        launcher = [*launcher, "env", f"TMPDIR={path.parent}"]
        worker = cluster.start_worker("worker", launcher=launcher)
        pid = worker.process.pid
        cluster.await_pool(1)
        idle, submitted = cpu_seconds(pid), time.time()
        cluster.submit(job)

        def has_ended() -> bool:
            time.sleep(1)
            return not worker.alive or cluster.status(job)["state"] in ENDED

        wait_for(has_ended, "the job", patience=3600)
        if not worker.alive:
            raise RuntimeError(f"the worker exited with {worker.process.returncode}")
        cluster.await_state(job)
        summary = job.summary()
        seconds = (job.output / "summary.json").stat().st_mtime - submitted
        return Figures(
            seconds=seconds,
            loading_seconds=seconds - summary["train_seconds"],
            cpu_seconds=cpu_seconds(pid) - idle,
            peak_mib=memory_mib(pid, "VmHWM"),
            validation_loss=summary["validation"]["loss"],
        )


def report(name: str, figures: Figures) -> Figures:
    print(
        f"{name:28}{figures.seconds:8.1f}{figures.loading_seconds:16.1f}{figures.cpu_seconds:8.1f}"
        f"{figures.peak_mib:10.0f}{figures.validation_loss:10.5f}",
        flush=True,
    )
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000_000)
    parser.add_argument("--features", type=int, default=4)
    parser.add_argument(
        "--launcher",
        type=shlex.split,
        default=[],
        help="executes the worker, such as 'systemd-run --user --scope -p MemoryMax=1G'",
    )
    arguments = parser.parse_args()
    print(f"{'':28}{'wall s':>8}{'not training s':>16}{'CPU s':>8}{'peak MiB':>10}{'loss':>10}")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "rows.parquet"
        runs = []
        for rows in (arguments.rows // FACTOR, arguments.rows):
            write_table(path, rows, arguments.features)
            runs.append(report(f"{rows:,} rows", run(path, arguments.launcher)))
        report("the same, from the cache", run(path, arguments.launcher))
    small, large = runs
    checks = [
        ("ratio of wall times", large.seconds / small.seconds, MOST_RATIO),
        ("ratio of CPU times", large.cpu_seconds / small.cpu_seconds, MOST_RATIO),
        ("peak resident MiB", large.peak_mib, MOST_MIB),
        ("loss over the noise's", large.validation_loss / NOISE**2, 1.05),
    ]
    for name, value, most in checks:
        print(f"{name:28}{value:8.2f}, at most {most}: {'met' if value <= most else 'MISSED'}")
    raise SystemExit(any(value > most for _, value, most in checks))


if __name__ == "__main__":
    main()
