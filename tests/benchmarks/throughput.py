"""Step time and peak memory of Muster beside PyTorch DDP, torchft and a bare loop, in turns."""

from __future__ import annotations

import argparse

from tests.benchmarks.floor_runs import run_floor
from tests.benchmarks.runs import Setup, compare, print_heading, run_pytorch
from tests.benchmarks.torchft_runs import run_torchft

MLPS = ["small", "medium", "large"]
NAMES = [*MLPS, "gpt2", "convnet"]
IN_MEMORY_TARGETS = dict(zip(NAMES, [15, 2.4, 1.8, 1.4, 1.25], strict=True))
GLOO_TARGETS = dict(zip(NAMES, [2.5, 1.4, 1.3, 1.2, 1.1], strict=True))


def two_replicas(workload: str) -> list[Setup]:
    floor = Setup("floor", ("cpu,cpu",), runner=run_floor)
    exchanging = Setup("floor with exchange", runner=run_floor)
    setups = [
        Setup("PyTorch DDP", runner=run_pytorch),
        Setup(
            "one worker, two devices", floor.workers, targets=IN_MEMORY_TARGETS, floor=floor.name
        ),
        floor,
        Setup("two workers over Gloo", targets=GLOO_TARGETS, floor=exchanging.name),
        exchanging,
        Setup("torchft", runner=run_torchft),
    ]
    # The other models have no bare loop.
    return [setup for setup in setups if workload in MLPS or setup.runner is not run_floor]


def crowded(counts: list[int]) -> list[Setup]:
    """The same batch on more replicas, of which Muster's two devices are the peer."""
    setups = [
        Setup(f"one worker, {count} devices", (",".join(["cpu"] * count),))
        for count in (2, *counts)
    ]
    return setups + [Setup(f"{count} workers", ("cpu",) * count) for count in (2, *counts)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", choices=NAMES, help="by default, all")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument(
        "--crowd",
        type=int,
        action="append",
        choices=[4, 8],
        help="compares this many replicas with two, to see what outnumbering the cores costs",
    )
    arguments = parser.parse_args()
    print_heading(arguments.rounds)
    for name in arguments.workloads or NAMES:
        setups = crowded(arguments.crowd) if arguments.crowd else two_replicas(name)
        compare(name, setups, arguments.rounds)


if __name__ == "__main__":
    main()
