"""Timed runs of floor.cc, for the workloads that have two linear layers."""

from __future__ import annotations

import subprocess
from pathlib import Path

from safetensors.numpy import load_file

from tests.benchmarks.measure import step_milliseconds
from tests.benchmarks.runs import Run, Setup
from tests.benchmarks.workloads import ROWS
from tests.harness.jobs import Job

FLOOR = Path("tests/benchmarks/floor").absolute()


def run_floor(job: Job, setup: Setup, _scratch: Path) -> Run:
    """For a set-up of two workers, it includes the exchange."""
    weights = load_file(job.spec["model"]["initial_weights"])
    outputs, hidden = weights["2.weight"].shape
    flags = {
        "inputs": weights["0.weight"].shape[1],
        "hidden": hidden,
        "outputs": outputs,
        "rows": ROWS,
        "batch_size": job.spec["batch_size"],
        "steps": job.spec["max_steps"],
        "block": job.spec["log_every"],
        "exchange": len(setup.workers) > 1,
    }
    times = subprocess.check_output([FLOOR, *(f"--{name}={it}" for name, it in flags.items())])
    return Run(step_milliseconds(list(map(float, times.split())), job.spec["log_every"]))
