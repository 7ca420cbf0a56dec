"""FedNova beside FedAvg and FedProx, on digits split by label, with unequal local steps."""

from __future__ import annotations

import argparse
import statistics
import tempfile
from pathlib import Path
from typing import Any

import torch

from tests.benchmarks import digits
from tests.benchmarks.chart import Axis, Chart
from tests.benchmarks.measure import spread
from tests.harness.cluster import Pool
from tests.harness.jobs import Job

# The labels of each partition, as in examples/sites.
LABELS = ((0, 1, 2, 3, 4), (5, 6, 7), (8, 9))
# The steps of each partition in a round.
STEPS = {"even": (20, 20, 20), "largest fastest": (50, 10, 2), "smallest fastest": (2, 10, 50)}
RULES: dict[str, dict[str, float]] = {"fedavg": {}, "fedprox": {"mu": 0.1}, "fednova": {}}
ROUNDS = 100
REPORTED = (10, 30, 100)

# The lines of validation.jsonl, one for each round.
type Run = list[dict[str, Any]]


def make_job(folder: Path, seed: int) -> Job:
    (x, y), validation = digits.split(seed)
    masks = [torch.isin(y, torch.tensor(labels)) for labels in LABELS]
    spec = {
        "name": "unequal",
        "model": {"mlp": {"hidden": [128]}},
        "loss": "cross_entropy",
        "data": {
            "train": [
                digits.write(folder / f"{index}.safetensors", (x[mask], y[mask]))
                for index, mask in enumerate(masks)
            ],
            "validation": [digits.write(folder / "validation.safetensors", validation)],
            "partition_by_file": True,
        },
        "batch_size": 16 * len(LABELS),
        "optimizer": {"learning_rate": 0.1, "sgd": {}},
        "max_rounds": ROUNDS,
        "validate_every": 1,
        "checkpoint": {"every_steps": 0},
        "seed": seed,
        "overwrite": True,
    }
    return Job(folder, spec)


def run(pool: Pool, job: Job, rule: str, steps: tuple[int, ...]) -> Run:
    period = {"per_partition": {"steps": steps}}
    job = job.variant(rule, strategy={rule: RULES[rule]}, period=period)
    return pool.run(job, "cpu").lines("validation.jsonl")


def report(case: str, rule: str, runs: list[Run]) -> None:
    losses = [spread([it[done - 1]["loss"] for it in runs]) for done in REPORTED]
    accuracies = [spread([100 * it[done - 1]["accuracy"] for it in runs], 1) for done in REPORTED]
    print(f"{case:18}{rule:9}" + "".join(f"{it:19}" for it in losses + accuracies), flush=True)


def plot(path: Path, steps: tuple[int, ...], by_rule: dict[str, list[Run]]) -> None:
    lines = {
        rule: [
            (done, statistics.median(line["loss"] for line in of_round))
            for done, of_round in enumerate(zip(*runs, strict=True), start=1)
        ]
        for rule, runs in by_rule.items()
    }
    title = "Digits split by label, with {}, {} and {} steps in a round".format(*steps)
    Chart(title, Axis("round"), Axis("validation loss (median)", log=True)).write(path, lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--plots", type=Path, help="a folder for the charts, as an absolute path")
    arguments = parser.parse_args()
    print(f"Median (least-most) of {arguments.seeds} seeds, after that many rounds.")
    headings = [f"{what}, {done}" for what in ("loss", "% right") for done in REPORTED]
    print(f"{'':27}" + "".join(f"{it:19}" for it in headings))
    with tempfile.TemporaryDirectory() as scratch, Pool(Path(scratch)) as pool:
        jobs = [
            make_job(Path(tempfile.mkdtemp(dir=scratch)), seed) for seed in range(arguments.seeds)
        ]
        for case, steps in STEPS.items():
            by_rule = {rule: [run(pool, job, rule, steps) for job in jobs] for rule in RULES}
            for rule, runs in by_rule.items():
                report(case, rule, runs)
            if arguments.plots and len(set(steps)) > 1:
                plot(arguments.plots / f"unequal-{case.split()[0]}.svg", steps, by_rule)


if __name__ == "__main__":
    main()
