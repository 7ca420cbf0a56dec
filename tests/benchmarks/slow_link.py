"""Time to a validation loss for two workers that share a link of 100 Mbit/s."""

from __future__ import annotations

import argparse
import math
import statistics
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import nn

from tests.benchmarks import digits
from tests.benchmarks.chart import Axis, Chart
from tests.benchmarks.measure import spread
from tests.benchmarks.race import Mark, run_muster, run_pytorch
from tests.harness.cluster import Cluster
from tests.harness.jobs import Job
from tests.harness.network import Host, NoNamespacesError, slow_pair

MEGABITS = 100
TARGET_LOSS = 0.12
HIDDEN = (512, 384)
LEAST_SPEED_UP = 10
LEAST_BUSY = 0.95

ADAMW = {"learning_rate": 0.002, "adamw": {}}
SGD = {"learning_rate": 0.1, "sgd": {"momentum": 0.9}}


def rule(name: str, period: int, **settings: object) -> dict[str, Any]:
    return {
        "strategy": {name: settings},
        "period": {"steps": period},
        "optimizer": SGD if name.startswith("fed") else ADAMW,
        "validate_every": max(period, 100),
    }


TUNED_DDP, SMALL_DDP, PEER = "ddp, batch 4096", "ddp, batch 128", "PyTorch's averager"
# What each changes in the job.
SETUPS: dict[str, dict[str, Any]] = {
    TUNED_DDP: {
        "batch_size": 4096,
        "optimizer": ADAMW | {"learning_rate": 0.02, "schedule": {"warmup_steps": 20}},
        "validate_every": 5,
        "max_steps": 300,
    },
    SMALL_DDP: {},
    PEER: rule("local_sgd", 200),
    "local_sgd": rule("local_sgd", 200),
    "slowmo": rule("slowmo", 200, momentum=0.3),
    "bmuf": rule("bmuf", 200, nesterov=True),
    "bmuf, int8": rule("bmuf", 100, nesterov=True) | {"compression": "int8"},
    "diloco": rule("diloco", 200, momentum=0.6),
    "fedavg": rule("fedavg", 200),
    "fedprox": rule("fedprox", 200),
    "fednova": rule("fednova", 200),
    "elastic": rule("elastic", 200),
    "cocod": rule("cocod", 200),
    "overlap": rule("overlap", 200, momentum=0.3),
    "streaming diloco": rule("diloco", 100, momentum=0.6, fragments=2),
}
ALWAYS_BUSY = ("overlap", "streaming diloco")
PLOTTED = (TUNED_DDP, PEER, "local_sgd", "bmuf, int8", "overlap", "streaming diloco")

# The runs of one set-up, by seed.
type Runs = list[list[Mark]]


def write_data(folder: Path) -> dict[str, Any]:
    train, validation = digits.split(seed=0)
    files = {
        "train": digits.distorted(train, 2**17, seed=1),
        "validation": digits.distorted(validation, 10 * digits.VALIDATION_ROWS, seed=2),
    }
    return {key: [digits.write(folder / f"{key}.safetensors", rows)] for key, rows in files.items()}


def make_job(folder: Path, data: dict[str, Any], seed: int) -> Job:
    torch.manual_seed(seed)
    first, second = HIDDEN
    layers = nn.Linear(digits.SIDE**2, first), nn.Linear(first, second), nn.Linear(second, 10)
    model = nn.Sequential(layers[0], nn.ReLU(), layers[1], nn.ReLU(), layers[2])
    weights = folder / f"start-{seed}.safetensors"
    save_file(model.state_dict(), weights)
    spec = {
        "name": f"seed-{seed}",
        "model": {"mlp": {"hidden": HIDDEN}, "initial_weights": str(weights)},
        "loss": "cross_entropy",
        "data": data | {"partitions": 2},
        "batch_size": 128,
        "optimizer": ADAMW,
        "strategy": {"ddp": {}},
        "workers": {"min": 2},
        "max_steps": 4000,
        "validate_every": 100,
        "log_every": 100,
        "checkpoint": {"every_steps": 0},
        "seed": seed,
    }
    return Job(folder, spec)


def estimate_ddp(cluster: Cluster, job: Job) -> list[Mark]:
    """A whole run takes minutes. But one worker takes the same steps, and all cost the same."""
    counted = run_muster(cluster, job.variant(f"{job.name}-one", workers={"min": 1}), TARGET_LOSS)
    timed = run_muster(cluster, job.variant(f"{job.name}-two", validate_every=15), math.inf)[-1]
    return [replace(it, seconds=it.step * timed.seconds / timed.step) for it in counted]


def run(cluster: Cluster, hosts: Sequence[Host], base: Job, name: str) -> list[Mark]:
    job = base.variant(f"{base.name}-{list(SETUPS).index(name)}", **SETUPS[name])
    if name == PEER:
        return run_pytorch(hosts, job, TARGET_LOSS)
    return (
        estimate_ddp(cluster, job) if name == SMALL_DDP else run_muster(cluster, job, TARGET_LOSS)
    )


def run_all(names: Sequence[str], seeds: int) -> dict[str, Runs]:
    """The set-ups take turns."""
    results: dict[str, Runs] = {name: [] for name in names}
    with tempfile.TemporaryDirectory() as scratch, slow_pair(MEGABITS) as hosts:
        folder, near = Path(scratch), hosts[0]
        data = write_data(folder)
        with Cluster(folder, "--insecure", host=near.address, launcher=near.launcher) as cluster:
            for index, host in enumerate(hosts):
                cluster.start_worker(f"w{index}", launcher=host.launcher)
            cluster.await_pool(len(hosts))
            for seed in range(seeds):
                job = make_job(folder, data, seed)
                for name in names:
                    results[name].append(run(cluster, hosts, job, name))
                print(f"Seed {seed + 1} of {seeds} is done.", flush=True)
    return results


def seconds_to_target(runs: Runs) -> list[float]:
    return [marks[-1].seconds if marks[-1].loss <= TARGET_LOSS else math.inf for marks in runs]


def percents(runs: Runs, share: str) -> list[float]:
    return [100 * it for marks in runs if (it := getattr(marks[-1], share)) is not None]


def print_table(results: dict[str, Runs]) -> None:
    print(f"To a loss of {TARGET_LOSS}: median (least-most), and inf where it was not reached.")
    print(f"{'':20}{'seconds':24}{'steps':20}{'MB sent':20}{'% busy':20}% waiting")
    for name, runs in results.items():
        steps = spread([marks[-1].step for marks in runs], 0)
        sent = spread([marks[-1].bytes_sent / 1e6 for marks in runs], 0)
        shares = (percents(runs, it) for it in ("busy", "waiting"))
        busy, waiting = (spread(it, 1) if it else "" for it in shares)
        print(f"{name:20}{spread(seconds_to_target(runs)):24}{steps:20}{sent:20}{busy:20}{waiting}")


def print_verdicts(results: dict[str, Runs]) -> None:
    def verdict(values: list[float], least: float) -> str:
        return f"at least {least:g} {'met' if statistics.median(values) >= least else 'MISSED'}"

    times = {name: seconds_to_target(runs) for name, runs in results.items()}
    rules = [name for name in results if name not in (TUNED_DDP, SMALL_DDP, PEER)]
    best = min(rules, key=lambda name: statistics.median(times[name]), default=None)
    for name in results:
        if best and name in (TUNED_DDP, SMALL_DDP):
            ratios = [slow / fast for slow, fast in zip(times[name], times[best], strict=True)]
            outcome = verdict(ratios, LEAST_SPEED_UP)
            print(f"{best} is {spread(ratios, 1)} times sooner than {name}: {outcome}")
        if name in ALWAYS_BUSY:
            busy = percents(results[name], "busy")
            print(f"{name} is {spread(busy, 1)}% busy: {verdict(busy, 100 * LEAST_BUSY)}")


def plot(folder: Path, results: dict[str, Runs]) -> None:
    def median_run(runs: Runs) -> list[Mark]:
        times = seconds_to_target(runs)
        return runs[times.index(statistics.median_low(times))]

    shown = {name: median_run(results[name]) for name in PLOTTED if name in results}
    if not shown:
        return
    Chart(
        f"Two workers on a link of {MEGABITS} Mbit/s",
        Axis("seconds of training", log=True),
        Axis("validation loss", log=True),
        level=(TARGET_LOSS, "target"),
    ).write(
        folder / "slow-link.svg",
        {name: [(it.seconds, it.loss) for it in marks] for name, marks in shown.items()},
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("setups", nargs="*", choices=list(SETUPS), help="by default, all")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--plots", type=Path, help="a folder for the chart, as an absolute path")
    arguments = parser.parse_args()
    try:
        results = run_all(arguments.setups or list(SETUPS), arguments.seeds)
    except NoNamespacesError as error:
        raise SystemExit(f"This benchmark {error}.") from None
    print_table(results)
    print_verdicts(results)
    if arguments.plots:
        plot(arguments.plots, results)


if __name__ == "__main__":
    main()
