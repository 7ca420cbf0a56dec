"""Runs the program `muster`, so that a job means the same in Python as on the command line."""

from __future__ import annotations

import contextlib
import io
import os
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator, Sequence

from ._errors import Error
from ._programs import environment, program
from ._progress import console

# The program's last words start so, if it fails.
_ERROR_PREFIX = "muster: "


class Command:
    """A run of `muster`, which ends with the `with` block at the latest."""

    def __init__(
        self, arguments: Sequence[str], stdin: str, say: Callable[[str], None] | None = None
    ) -> None:
        """`say` gets the whole lines of its standard error, which otherwise go to the console."""
        # In a session of its own, it gets a Ctrl-C only through `interrupt`.
        self._process = subprocess.Popen(
            [program("muster"), *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=environment(),
            start_new_session=True,
        )
        self._errors: list[str] = []
        self._reader = threading.Thread(target=self._forward_errors, args=[say], daemon=True)
        self._reader.start()
        assert self._process.stdin is not None
        # It may refuse its arguments before it reads anything.
        with contextlib.suppress(BrokenPipeError), self._process.stdin as pipe:
            pipe.write(stdin.encode())

    def __enter__(self) -> Command:
        return self

    def __exit__(self, *_: object) -> None:
        # The processes that it has started for training die with it.
        self._process.kill()
        self._process.wait()
        assert self._process.stdout is not None
        self._process.stdout.close()

    def lines(self) -> Iterator[bytes]:
        assert self._process.stdout is not None
        return iter(self._process.stdout.readline, b"")

    def interrupt(self) -> None:
        """Does what Ctrl-C would in a terminal, which reaches a Python that it has started too."""
        if self._process.poll() is None:
            os.killpg(self._process.pid, signal.SIGINT)

    def check(self) -> None:
        """Waits for its end, and raises its message if it has failed."""
        code = self._process.wait()
        self._reader.join()
        if code != 0:
            raise Error("; ".join(self._errors) or f"muster exited with status {code}")

    def _forward_errors(self, say: Callable[[str], None] | None) -> None:
        assert self._process.stderr is not None
        # A line that ends in a carriage return is a progress bar's.
        with io.TextIOWrapper(self._process.stderr, "utf-8", "replace", newline="") as pipe:
            for line in pipe:
                if line.startswith(_ERROR_PREFIX):
                    self._errors.append(line.removeprefix(_ERROR_PREFIX).rstrip())
                elif say is not None and line.endswith("\n"):
                    say(line.rstrip())
                else:
                    print(line, end="", file=console(), flush=True)
