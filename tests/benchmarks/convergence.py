"""The loss under cd_grab beside that under reshuffle, on public data, in alternating runs."""

from __future__ import annotations

import argparse
import json
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from statistics import fmean

import numpy as np

from tests.benchmarks.chart import Axis, Chart
from tests.benchmarks.convergence_tasks import EPOCHS, TASKS, Problem, Task
from tests.harness.cluster import Pool, muster

ORDERINGS = ("reshuffle", "cd_grab")
# Epochs 9 to 12.
LATE = slice(-4, None)


@dataclass(frozen=True)
class Run:
    # For each epoch, above the optimum: the mean loss of its steps, and that of all rows after it.
    step_losses: list[float]
    end_losses: list[float]
    held_out_loss: float
    seconds: float


@dataclass(frozen=True)
class Result:
    optimum: float | None
    # By ordering, and then by seed.
    runs: dict[str, list[Run]]


STEP_LOSS = "step loss, epochs 9-12"
MEASURES: dict[str, Callable[[Run], float]] = {
    STEP_LOSS: lambda run: fmean(run.step_losses[LATE]),
    "end loss, epochs 9-12": lambda run: fmean(run.end_losses[LATE]),
    "held-out loss at the end": lambda run: run.held_out_loss,
    "seconds of training": lambda run: run.seconds,
}


def train(pool: Pool, problem: Problem, ordering: str, seed: int) -> Run:
    job = pool.run(problem.job.variant(ordering, ordering={ordering: {}}, seed=seed), "cpu")
    floor = problem.optimum or 0
    epochs = groupby(job.lines(), lambda line: line["epoch"])
    return Run(
        [fmean(line["loss"] for line in lines) - floor for _, lines in epochs],
        [line["loss"] - floor for line in job.lines("validation.jsonl")],
        json.loads(muster("eval", job.output, problem.held_out, "--json").stdout)["loss"],
        job.summary()["train_seconds"],
    )


def measure(task: Task, data: Path, seeds: int) -> Result:
    runs: dict[str, list[Run]] = {ordering: [] for ordering in ORDERINGS}
    with tempfile.TemporaryDirectory() as scratch, Pool(Path(scratch)) as pool:
        problem = task.prepare(data, Path(scratch))
        for seed in range(seeds):
            for ordering in ORDERINGS:
                runs[ordering].append(train(pool, problem, ordering, seed))
    return Result(problem.optimum, runs)


def report(task: Task, result: Result) -> None:
    above = f", with training losses above {result.optimum:.5f}" if result.optimum else ""
    print(f"\n{task.title}{above}: means of {len(result.runs['cd_grab'])} seeds.")
    print(f"{'':28}{'reshuffle':12}{'cd_grab':12}ratio (least-most of a seed)")
    for name, value_of in MEASURES.items():
        shuffled, balanced = (np.array([*map(value_of, result.runs[it])]) for it in ORDERINGS)
        ratio, ratios = balanced.mean() / shuffled.mean(), balanced / shuffled
        line = f"{name:28}{shuffled.mean():<12.5f}{balanced.mean():<12.5f}"
        line += f"{ratio:.3f} ({ratios.min():.3f}-{ratios.max():.3f})"
        if task.target and name == STEP_LOSS:
            line += f"  at most {task.target} {'met' if ratio <= task.target else 'MISSED'}"
        print(line, flush=True)


def plot(folder: Path, name: str, result: Result) -> None:
    by_epoch, by_seconds = {}, {}
    for ordering, runs in result.runs.items():
        losses = np.mean([run.step_losses for run in runs], 0)
        epoch_seconds = fmean(run.seconds for run in runs) / EPOCHS
        by_epoch[ordering] = list(enumerate(losses, start=1))
        by_seconds[ordering] = [(done * epoch_seconds, it) for done, it in by_epoch[ordering]]
    loss = Axis("step loss - optimum" if result.optimum else "step loss", log=True)
    for unit, lines in (("epochs", by_epoch), ("seconds", by_seconds)):
        chart = Chart(TASKS[name].title, Axis(f"{unit} of training"), loss)
        chart.write(folder / f"ordering-{name}-{unit}.svg", lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", choices=list(TASKS), help="by default, all")
    parser.add_argument(
        "--data",
        type=Path,
        required=True,
        help="the folder that docs/performance.md describes, as an absolute path",
    )
    parser.add_argument("--seeds", type=int, help="by default 5, and 3 for shakespeare")
    parser.add_argument("--plots", type=Path, help="a folder for the charts, as an absolute path")
    arguments = parser.parse_args()
    for name in arguments.tasks or TASKS:
        task = TASKS[name]
        result = measure(task, arguments.data, arguments.seeds or task.seeds)
        report(task, result)
        if arguments.plots:
            plot(arguments.plots, name, result)


if __name__ == "__main__":
    main()
