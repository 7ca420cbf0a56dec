"""The manual's tables and code blocks, and a shell that runs the blocks as a reader would."""

from __future__ import annotations

import os
import re
import signal
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Self

import numpy as np

from tests.harness.cluster import BIN, wait_for


def section(page: Path | str, heading: str = "") -> str:
    """The text under this heading, or the whole page."""
    text = Path(page).read_text()
    return text.split(f"\n## {heading}\n")[1].partition("\n## ")[0] if heading else text


def blocks(page: Path | str, language: str, heading: str = "") -> list[str]:
    pattern = rf"^```{language}\n(.*?)^```$"
    return re.findall(pattern, section(page, heading), re.MULTILINE | re.DOTALL)


def rows(page: Path | str, heading: str) -> list[list[str]]:
    """The cells of the section's first table, without its header."""
    table = section(page, heading).partition("---|\n")[2].partition("\n\n")[0]
    return [line.strip("| ").split(" | ") for line in table.splitlines()]


def houses() -> str:
    """The table that the manual trains on, with three features."""
    features = np.random.default_rng(0).uniform(1, 10, (500, 3))
    lines = (",".join(f"{it:.3f}" for it in (*row, row @ (20, 5, -3))) for row in features)
    return "\n".join(["area,rooms,age,price", *lines, ""])


class Shell:
    """Stops at the first command that fails, and kills on exit what is left in the background."""

    def __init__(
        self, folder: Path, replace: Mapping[str, str], env: Mapping[str, str] | None = None
    ) -> None:
        self.replace = replace
        self.log = folder / "shell.log"
        path = f"{BIN}:{Path(sys.executable).parent}:{os.environ['PATH']}"
        with self.log.open("w") as output:
            self.process = subprocess.Popen(
                ["bash", "-eu", "-o", "pipefail"],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                cwd=folder,
                env={**os.environ, **(env or {}), "PATH": path},
                text=True,
                start_new_session=True,
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.communicate()

    def run(self, commands: str) -> str:
        """Returns what they printed."""
        for old, new in self.replace.items():
            commands = commands.replace(old, new)
        start, end = len(self.log.read_text()), "--- done\n"
        script = f"{{ {commands}\n}} < /dev/null\necho {end}"
        print(script, file=self.process.stdin, flush=True)

        def printed() -> str:
            return self.log.read_text()[start:]

        wait_for(lambda: end in printed() or self.has_exited(), commands)
        if end not in printed():
            raise RuntimeError(f"{commands}\nfailed:\n{printed()}")
        return printed().partition(end)[0]

    def has_exited(self) -> bool:
        # Leaves it unreaped, so that its group's number stays its own.
        flags = os.WEXITED | os.WNOHANG | os.WNOWAIT
        return os.waitid(os.P_PID, self.process.pid, flags) is not None
