"""What Muster's runs and their peers' are measured with."""

from __future__ import annotations

import ctypes
import statistics
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path


def memory_mib(pid: int | str, kind: str = "VmRSS") -> float:
    """What the process has resident, or with VmHWM the most that it has had."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition(f"{kind}:")[2].split()[0]) / 1024


def forget_peak_memory() -> None:
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")


def step_milliseconds(block_ends: Sequence[float], block: int) -> float:
    """The median over blocks of steps, of which the first two only warm up."""
    return statistics.median(end - start for start, end in pairwise(block_ends[1:])) / block * 1000


def spread(values: Sequence[float], digits: int = 2) -> str:
    median, least, most = statistics.median(values), min(values), max(values)
    return f"{median:.{digits}f} ({least:.{digits}f}-{most:.{digits}f})"
