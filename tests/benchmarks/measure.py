"""What Muster's runs and their peers' are measured with."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path


def peak_memory_mib(pid: int | str) -> float:
    """The most that the process has had resident."""
    line = next(
        line
        for line in Path(f"/proc/{pid}/status").read_text().splitlines()
        if line.startswith("VmHWM")
    )
    return int(line.split()[1]) / 1024


def step_milliseconds(block_ends: Sequence[float], block: int) -> float:
    """The median over blocks of steps, of which the first two only warm up."""
    return statistics.median(end - start for start, end in pairwise(block_ends[1:])) / block * 1000


def spread(values: Sequence[float], digits: int = 2) -> str:
    median, least, most = statistics.median(values), min(values), max(values)
    return f"{median:.{digits}f} ({least:.{digits}f}-{most:.{digits}f})"
