"""How a check that is written in Python talks to run_checks.py."""

from __future__ import annotations

import signal
import statistics
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

from tests.benchmarks.measure import spread

# The exit status of a check that cannot run here.
SKIPPED = 77
_MARK = "summary: "


def run_check(main: Callable[[str, str, Path], None]) -> None:
    """Calls `main` with the check's name, its device and an empty folder."""
    # An exception makes a cluster print its logs.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("out of time"))
    name, device, folder = sys.argv[1:]
    main(name, device, Path(folder))


def show(line: str) -> None:
    """Adds a line to the summary."""
    print(_MARK + line, flush=True)


def shown(output: str) -> list[str]:
    return [line.removeprefix(_MARK) for line in output.splitlines() if line.startswith(_MARK)]


def skip(reason: str) -> NoReturn:
    show(f"skipped ({reason})")
    sys.exit(SKIPPED)


def ratios(above: Sequence[float], below: Sequence[float], goal: float | None = None) -> str:
    """The median and range of the ratios in each round. A goal that is missed fails no check."""
    values = [a / b for a, b in zip(above, below, strict=True)]
    if goal is None:
        return spread(values)
    return (
        f"{spread(values)}, goal {goal} {'met' if statistics.median(values) >= goal else 'MISSED'}"
    )
