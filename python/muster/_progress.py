"""Shows a job's progress in a terminal or a notebook."""

from __future__ import annotations

import sys
from typing import TextIO

from ._status import Status


def console() -> TextIO:
    """Where to show progress. A notebook would give standard error the colour of a failure."""
    return sys.stdout if "ipykernel" in sys.modules else sys.stderr


class ProgressBar:
    """A bar of text, which needs no widgets and stays in a saved notebook. Events go above it."""

    def __init__(self, enabled: bool) -> None:
        # Exporting and packing work without it.
        from tqdm import tqdm

        self._enabled = enabled
        self._make = tqdm
        self._bar: tqdm[None] | None = None
        self._last_event = 0

    def __enter__(self) -> ProgressBar:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def say(self, line: str) -> None:
        self._make.write(line, file=console())

    def show(self, status: Status) -> None:
        if not self._enabled:
            return
        for event in status.events:
            if event["number"] > self._last_event and event["kind"] not in ("STARTED", "ENDED"):
                self.say(f"step {event['step']}: {event['message']}")
            self._last_event = max(self._last_event, event["number"])
        if self._bar is None:
            file = console()
            # A log file keeps every drawing of the bar.
            seconds = 0.2 if file is sys.stdout or file.isatty() else 5
            self._bar = self._make(
                desc=status.name,
                initial=status.step,
                unit="step",
                file=file,
                mininterval=seconds,
                miniters=0,
            )
        # Early stopping ends a job before its last step.
        total = status.step if status.state == "SUCCEEDED" else status.total_steps
        self._bar.total = total or None
        self._bar.set_postfix_str(_describe(status), refresh=False)
        self._bar.update(status.step - self._bar.n)


def _describe(status: Status) -> str:
    if status.message and not status.ended:
        return status.message
    parts = [] if status.loss is None else [f"loss {status.loss:.4g}"]
    if status.validation is not None:
        parts.append(f"validation loss {status.validation['loss']:.4g}")
        if "accuracy" in status.validation:
            parts.append(f"accuracy {status.validation['accuracy']:.2%}")
    return ", ".join(parts)
