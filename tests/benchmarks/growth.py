"""How a job's start-up, steps, saving and memory grow at ten times the rows or parameters."""

from __future__ import annotations

import argparse
import math
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.csv
import pyarrow.parquet
from safetensors.numpy import save_file
from torch import nn

from tests.benchmarks.measure import memory_mib, spread
from tests.harness import models
from tests.harness.cluster import Cluster
from tests.harness.jobs import Job, write_rows

FACTOR = 10
FEATURES = 16
CLASSES = 10
BATCH = 256
# Caches and the machine's noise move a ratio by about this much.
ALLOWANCE = 1.25
FIGURES = ("start-up s", "step ms", "save s", "memory MiB")


@dataclass(frozen=True)
class Case:
    # Takes a folder, and the factor on the size.
    make: Callable[[Path, int], Job]
    size: str
    # How a step's work grows. That of the other figures grows with the size.
    step_work: int = FACTOR


def mlp_job(path: Path, hidden: list[int], steps: int, **data: object) -> Job:
    spec = {
        "name": "job",
        "model": {"mlp": {"hidden": hidden}},
        "loss": "cross_entropy",
        "data": {"train": [str(path)]} | data,
        "batch_size": BATCH,
        "max_steps": steps,
    }
    return Job(path.parent, spec)


def rows(suffix: str, count: int, folder: Path, factor: int) -> Job:
    """One shuffled epoch, with a tenth of the rows held out."""
    count *= factor
    random = np.random.default_rng(0)
    x = random.random((count, FEATURES), np.float32).round(3)
    y = random.integers(CLASSES, size=count)
    path = folder / f"rows.{suffix}"
    job = mlp_job(path, [128], count * 9 // 10 // BATCH, validation_fraction=0.1)
    if suffix == "safetensors":
        save_file({"x": x, "y": y}, path)
        return job
    table = pyarrow.table({f"x{index}": column for index, column in enumerate(x.T)} | {"y": y})
    if suffix == "csv":
        pyarrow.csv.write_csv(table, path)  # type: ignore[attr-defined]
    else:
        pyarrow.parquet.write_table(table, path)  # type: ignore[no-untyped-call]
    job.spec["data"]["label"] = "y"
    return job


def few_rows(folder: Path) -> Path:
    path = folder / "rows.safetensors"
    write_rows(path, 8 * BATCH, FEATURES, CLASSES, "cross_entropy", seed=0)
    return path


def wider(folder: Path, factor: int) -> Job:
    job = mlp_job(few_rows(folder), [round(math.sqrt(4e6 * factor))] * 2, steps=12)
    return job.variant(job.name, batch_size=64)


def deeper(folder: Path, factor: int) -> Job:
    job = mlp_job(few_rows(folder), [400] * (25 * factor + 1), steps=12)
    return job.variant(job.name, batch_size=64)


def block() -> nn.Module:
    change = nn.Sequential(nn.LayerNorm(FEATURES), nn.Linear(FEATURES, FEATURES), nn.GELU())
    return models.Net(lambda net, x: x + net.change(x), change=change)


def exported(folder: Path, factor: int) -> Job:
    """The blocks are narrow, so that the cost of each node shows."""
    blocks = nn.Sequential(*(block() for _ in range(30 * factor)), nn.Linear(FEATURES, CLASSES))
    module = models.Net(lambda net, x: net.blocks(x), blocks=blocks)
    job = models.Case(module, models.floats(FEATURES)).job(folder, rows=BATCH, max_steps=40)
    del job.spec["data"]["validation"]
    return job


def epochs(folder: Path, factor: int) -> Job:
    """A balancing ordering keeps the signs of every epoch."""
    job = mlp_job(few_rows(folder), [16], steps=8 * 100 * factor)
    return job.variant(job.name, ordering={"cd_grab": {}})


CASES = {
    "csv": Case(partial(rows, "csv", 200_000), "200,000 rows", step_work=1),
    "parquet": Case(partial(rows, "parquet", 200_000), "200,000 rows", step_work=1),
    "safetensors": Case(partial(rows, "safetensors", 800_000), "800,000 rows", step_work=1),
    "wider": Case(wider, "4 million parameters"),
    "deeper": Case(deeper, "25 layers"),
    "exported": Case(exported, "30 blocks"),
    "epochs": Case(epochs, "100 epochs of cd_grab", step_work=1),
}


def run(job: Job) -> tuple[float, ...]:
    """Returns FIGURES, on a new worker with one thread."""
    steps = job.spec["max_steps"]
    with tempfile.TemporaryDirectory() as scratch, Cluster(Path(scratch)) as cluster:
        job = job.variant(job.name, output=f"{scratch}/output", log_every=steps)
        pid = cluster.start_workers("")[0].process.pid
        idle = memory_mib(pid)
        submitted = time.time()
        cluster.run("submit", job.write(), "--wait")
        training = job.summary()["train_seconds"]
        last_step = job.lines()[-1]["time"]
        return (
            last_step - training - submitted,
            training / steps * 1000,
            (job.output / "summary.json").stat().st_mtime - last_step,
            memory_mib(pid, "VmHWM") - idle,
        )


def compare(name: str, rounds: int) -> None:
    case = CASES[name]
    with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
        jobs = case.make(Path(small), 1), case.make(Path(large), FACTOR)
        by_round = np.array([[run(job) for job in jobs] for _ in range(rounds)])
    print(f"{name}, from {case.size}")
    for figure, (before, after) in zip(FIGURES, by_round.T, strict=True):
        work = case.step_work if figure == "step ms" else FACTOR
        ratios = list(after / before)
        verdict = "met" if statistics.median(ratios) <= work * ALLOWANCE else "MISSED"
        sizes = f"{np.median(before):10.3f}{np.median(after):10.3f}"
        print(f"  {figure:12}{sizes}  {spread(ratios):22}{work}x {verdict}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=CASES, help="by default, all")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    print(f"Median (least-most) of {arguments.rounds} rounds.")
    print(f"{'':14}{'1x':>10}{f'{FACTOR}x':>10}  {'ratio':22}work")
    for name in arguments.cases or CASES:
        compare(name, arguments.rounds)


if __name__ == "__main__":
    main()
