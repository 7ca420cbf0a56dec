"""Sharded jobs beside PyTorch FSDP2: speed on two workers, and memory on four."""

from __future__ import annotations

import argparse

from tests.benchmarks.runs import Setup, compare, print_heading, run_pytorch
from tests.harness.jobs import sharded

TARGETS = {"small": 1.6, "medium": 1.6, "large": 1.6, "gpt2": 1.2}
MOST_OF_DDP = 0.4


def setups(workers: int) -> list[Setup]:
    devices = ("cpu",) * workers
    return [
        Setup("PyTorch FSDP2", devices, sharded(), runner=run_pytorch),
        Setup("stage 3", devices, sharded(3, 0), targets=TARGETS),
        Setup("stage 3, redundancy 1", devices, sharded(3, 1)),
    ]


def compare_memory() -> None:
    devices = ("cpu",) * 4
    others = [Setup(f"stage {stage}", devices, sharded(stage, 0)) for stage in (2, 1)]
    runs = compare("deep", [*setups(4), *others, Setup("ddp", devices)], rounds=1)
    peer, own, ddp = (runs[index][0].growth for index in (0, 1, -1))
    for name, share, most in (("ddp", own / ddp, MOST_OF_DDP), ("FSDP2", own / peer, 1)):
        verdict = "met" if share <= most else "MISSED"
        print(f"Stage 3 grows by {share:.0%} of what {name} does: at most {most:.0%} {verdict}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", choices=[*TARGETS, "deep"], help="by default, all")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    print_heading(arguments.rounds)
    for name in arguments.workloads or [*TARGETS, "deep"]:
        if name == "deep":
            compare_memory()
        else:
            compare(name, setups(2), arguments.rounds)


if __name__ == "__main__":
    main()
