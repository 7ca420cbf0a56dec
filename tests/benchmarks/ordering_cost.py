"""The time of an epoch with cd_grab, beside reshuffle and plain PyTorch, in alternating runs."""

from __future__ import annotations

import argparse
import multiprocessing
import tempfile
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from tests.benchmarks import cd_grab_peer
from tests.benchmarks.measure import spread, step_milliseconds
from tests.benchmarks.workloads import ROWS, WORKLOADS
from tests.harness.cluster import Pool
from tests.harness.jobs import Job, make_job

REPLICAS = 2
SETUPS = {"one worker, two devices": "cpu,cpu", "two workers over Gloo": "cpu cpu"}
PHASES = ("data", "forward_backward", "communication", "ordering", "update")
LARGEST_COST = 1.25
LEAST_SPEED_UP = 20
# Few, since a step of the peer takes a third of a second.
PEER_ROWS = 256


@dataclass(frozen=True)
class Run:
    # For one step. The first is from whole epochs, with the wait for their orders.
    milliseconds: float
    phases: dict[str, float]


def by_epochs(job: Job, rows: int, epochs: int, ordering: dict[str, Any]) -> Job:
    """Logs the last step of each epoch."""
    return job.variant(
        job.name,
        data={"train": job.spec["data"]["train"], "partitions": REPLICAS},
        ordering=ordering,
        epochs=epochs,
        max_steps=None,
        log_every=rows // job.spec["batch_size"],
        checkpoint={"every_steps": 0},
        overwrite=True,
    )


def run_muster(pool: Pool, job: Job, setup: str) -> Run:
    summary = pool.run(job, setup).summary()
    return Run(
        step_milliseconds([line["time"] for line in job.lines()], job.spec["log_every"]),
        {it: 1000 * summary["phase_seconds"][it] / summary["steps"] for it in PHASES},
    )


def run_pytorch(ranks: Executor, job: Job) -> Run:
    with tempfile.TemporaryDirectory() as scratch:
        train = partial(cd_grab_peer.train, job, Path(scratch) / "rendezvous")
        epoch_ends, *_ = ranks.map(train, range(REPLICAS))
    return Run(step_milliseconds(epoch_ends, job.spec["log_every"]), {})


def take_turns(runners: Mapping[str, Callable[[], Run]], rounds: int) -> dict[str, list[Run]]:
    """Prints a line for each."""
    by_round = [{name: run() for name, run in runners.items()} for _ in range(rounds)]
    results = {name: [it[name] for it in by_round] for name in runners}
    print(f"{'':40}{'ms per step':26}" + "  ".join(PHASES))
    for name, runs in results.items():
        phases = [
            f"{median(it.phases[key] for it in runs):{len(key)}.2f}" for key in runs[0].phases
        ]
        print(f"{name:40}{spread([it.milliseconds for it in runs]):26}" + "  ".join(phases))
    return results


def time_ratios(slow: Sequence[Run], fast: Sequence[Run]) -> list[float]:
    return [a.milliseconds / b.milliseconds for a, b in zip(slow, fast, strict=True)]


def against_reshuffle(pool: Pool, folder: Path, rounds: int) -> None:
    print(f"\nThe medium MLP: median (least-most) of {rounds} rounds.")
    job = WORKLOADS["medium"].job(folder)
    runners = {
        f"{name}, {ordering}": partial(
            run_muster, pool, by_epochs(job, ROWS, 8, {ordering: {}}), it
        )
        for name, it in SETUPS.items()
        for ordering in ("reshuffle", "cd_grab")
    }
    results = take_turns(runners, rounds)
    for name in SETUPS:
        ratios = time_ratios(results[f"{name}, cd_grab"], results[f"{name}, reshuffle"])
        verdict = f"at most {LARGEST_COST} {'met' if median(ratios) <= LARGEST_COST else 'MISSED'}"
        print(f"{name}: cd_grab takes {spread(ratios)} times as long: {verdict}", flush=True)


def against_pytorch(pool: Pool, folder: Path, rounds: int) -> None:
    print(f"\nCD-GraB on widths 784, 1024, 1: median (least-most) of {rounds} rounds.")
    optimizer = {"learning_rate": 1e-3, "adamw": {}}
    job = make_job(folder, (784, 1024, 1), PEER_ROWS, "mse", batch_size=32, optimizer=optimizer)
    sketched = by_epochs(job, PEER_ROWS, 24, {"cd_grab": {}})
    exact = by_epochs(job, PEER_ROWS, 4, {"cd_grab": {"sketch_size": 0}})
    with ProcessPoolExecutor(REPLICAS, multiprocessing.get_context("spawn")) as ranks:
        runners = {"PyTorch": partial(run_pytorch, ranks, exact)}
        runners |= {name: partial(run_muster, pool, sketched, it) for name, it in SETUPS.items()}
        runners["two workers over Gloo, exact"] = partial(run_muster, pool, exact, "cpu cpu")
        results = take_turns(runners, rounds)
    peer = results.pop("PyTorch")
    for name, runs in results.items():
        ratios = time_ratios(peer, runs)
        line = f"{name}: {spread(ratios, 1)} times as fast as PyTorch"
        if name in SETUPS:
            line += f": at least {LEAST_SPEED_UP} "
            line += "met" if median(ratios) >= LEAST_SPEED_UP else "MISSED"
        print(line, flush=True)


COMPARISONS = {"reshuffle": against_reshuffle, "pytorch": against_pytorch}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", nargs="*", choices=list(COMPARISONS), help="by default, both")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, Pool(Path(scratch)) as pool:
        for peer in arguments.peers or COMPARISONS:
            COMPARISONS[peer](pool, Path(scratch), arguments.rounds)


if __name__ == "__main__":
    main()
