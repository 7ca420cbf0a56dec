"""Turns the times of cuda_kernels_benchmark into ratios. Arguments: NAME DEVICE FOLDER."""

from __future__ import annotations

import json
import subprocess
from collections import defaultdict
from pathlib import Path

from tests.benchmarks.measure import spread
from tests.gpu import outcome
from tests.harness.cluster import BIN

GOAL_AGAINST_COPY = 0.9
# The kernels that ATen has a counterpart of, and how many times as fast as that they should be.
GOALS_AGAINST_ATEN = {"AdamW": 1.0, "ClippedAdamW": 1.4}


def main(_: str, device: str, folder: Path) -> None:
    report = folder / "times.json"
    command = [
        str(BIN / "cuda_kernels_benchmark"),
        *(["--rehearse"] if device == "cpu" else []),
        "--benchmark_min_time=0.05s",
        "--benchmark_repetitions=9",
        "--benchmark_enable_random_interleaving",
        f"--benchmark_out={report}",
    ]
    subprocess.run(command, check=True)
    times: dict[str, list[float]] = defaultdict(list)
    rates: dict[str, list[float]] = defaultdict(list)
    for run in json.loads(report.read_text())["benchmarks"]:
        if run["run_type"] == "iteration":
            name = run["name"].partition("/")[0]
            times[name].append(run["real_time"])
            rates[name].append(run["bytes_per_second"] / 1e9)

    outcome.show(f"{'Copy':16}{spread(rates['Copy'], 0)} GB/s")
    for name in sorted(name for name in rates if name != "Copy" and not name.startswith("Aten")):
        ratio = outcome.ratios(rates[name], rates["Copy"], GOAL_AGAINST_COPY)
        outcome.show(f"{name:16}share of the copy's bandwidth: {ratio}")
    for name, goal in GOALS_AGAINST_ATEN.items():
        ratio = outcome.ratios(times["Aten" + name], times[name], goal)
        outcome.show(f"{name:16}speed against ATen: {ratio}")


if __name__ == "__main__":
    outcome.run_check(main)
