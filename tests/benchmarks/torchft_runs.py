"""Timed runs of torchft, which is installed from PyPI on first use."""

from __future__ import annotations

import hashlib
import os
import subprocess
import sys
from pathlib import Path

from tests.benchmarks.runs import Run, Setup, run_ranks
from tests.harness.jobs import Job

REQUIREMENTS = Path(__file__).with_name("torchft-requirements.txt")
# torchft can export logs through OpenTelemetry.
SETTINGS = {
    "TORCHFT_USE_OTEL": "false",
    "OTEL_SDK_DISABLED": "true",
    "RUST_LOG": "error",
    "TORCH_CPP_LOG_LEVEL": "ERROR",
}


def install() -> Path:
    """Returns the interpreter of an environment that adds torchft to the toolchain's PyTorch."""
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    version = hashlib.sha256(sys.prefix.encode() + REQUIREMENTS.read_bytes()).hexdigest()[:12]
    prefix = Path(os.environ.get("MUSTER_CACHE") or caches / "muster") / f"torchft-{version}"
    python = prefix / "bin/python"
    if not (prefix / ".complete").exists():
        print(f"Installing torchft into {prefix}.", file=sys.stderr)
        venv = [sys.executable, "-m", "venv", "--clear", "--system-site-packages", "--without-pip"]
        subprocess.run([*venv, prefix], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "-r", REQUIREMENTS], check=True)
        (prefix / ".complete").touch()
    return python


def run_torchft(job: Job, _setup: Setup, _scratch: Path) -> Run:
    return run_ranks(job, install(), "torchft_peer", **SETTINGS)
