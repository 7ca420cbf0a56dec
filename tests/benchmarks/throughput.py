"""Step time and peak memory of Muster beside two processes of PyTorch DDP, in alternating runs."""

from __future__ import annotations

import argparse

from tests.benchmarks.runs import Setup, compare, print_heading

NAMES = ["small", "medium", "large", "gpt2", "convnet"]
SETUPS = [
    Setup("PyTorch DDP", pytorch=True),
    Setup(
        "one worker, two devices",
        ("cpu,cpu",),
        targets=dict(zip(NAMES, [6, 2, 1.5, 1.25, 1.25], strict=True)),
    ),
    Setup(
        "two workers over Gloo", targets=dict(zip(NAMES, [1.5, 1.2, 1.15, 1.1, 1.1], strict=True))
    ),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", choices=NAMES, help="by default, all")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    print_heading(arguments.rounds)
    for name in arguments.workloads or NAMES:
        compare(name, SETUPS, arguments.rounds)


if __name__ == "__main__":
    main()
