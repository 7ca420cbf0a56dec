"""What sealing costs: two workers of a TLS pool, with and without --trusted-network, in turns."""

from __future__ import annotations

import argparse

from tests.benchmarks.runs import Setup, compare, print_heading
from tests.benchmarks.workloads import WORKLOADS

TARGETS = {"medium": 0.91, "large": 0.91}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", choices=WORKLOADS, help="by default, the MLPs")
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    setups = [
        Setup("in the clear", tls=True, flags=("--trusted-network",)),
        Setup("sealed", tls=True, targets=TARGETS),
    ]
    print_heading(arguments.rounds)
    for name in arguments.workloads or ["small", *TARGETS]:
        compare(name, setups, arguments.rounds)


if __name__ == "__main__":
    main()
