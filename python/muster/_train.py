"""Trains on this machine, through `muster train`."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import nn

from ._command import Command
from ._job_source import Inputs, JobLike, job_source
from ._load import load
from ._pack import Values
from ._progress import ProgressBar
from ._status import Status, check_not_failed, status_of


@dataclass(frozen=True)
class Result:
    """A job that has succeeded.

    Attributes:
        output: The folder with its files, or their s3:// address as text.
        summary: The content of its summary.json.
    """

    output: Path | str
    summary: dict[str, Any] = field(repr=False)


def train(
    job: JobLike,
    inputs: Inputs | None = None,
    labels: Values | None = None,
    *,
    workers: int | None = None,
    devices: str | Sequence[str] | None = None,
    threads: int | None = None,
    http: str | None = None,
    progress: bool = True,
    **fields: Any,
) -> Result:
    """Runs a job on this machine, and returns when it has succeeded.

    An interrupt saves a checkpoint before it raises KeyboardInterrupt. A second one quits at once.

    Args:
        job: A dict with the fields of a job file, such a file's path, or a module. A module gets
            the trained weights, or after an interrupt those of the checkpoint.
        inputs: With a module: all training rows, as a tensor, or a tuple or dict of them.
        labels: With a module: the labels of a built-in loss.
        workers: How many worker processes to start. By default one drives all devices.
        devices: Those of each worker, such as "cuda:0,cuda:1".
        threads: For each CPU device.
        http: Where on loopback to serve the dashboard, as HOST:PORT.
        progress: Whether to show a progress bar and the job's events.
        **fields: Fields of the job, such as `epochs=5`, each of which replaces the job's own. A
            module needs `loss`, and also takes `validation=(inputs, labels)`.

    Raises:
        JobError: The job has failed, or was cancelled.
        Error: The job was refused.
        ExportError: The module would not train as it does in PyTorch.
    """
    if isinstance(workers, Mapping):
        raise TypeError("workers: is the number of processes to start, such as 2")
    if isinstance(job, nn.Module) and "://" in str(fields.get("output", "")):
        raise ValueError("output: must be on this machine, since the module is loaded from it")
    if devices is not None and not isinstance(devices, str):
        devices = ",".join(devices)
    options = {"workers": workers, "devices": devices, "threads": threads, "http": http}
    flags = [f"--{name}={value}" for name, value in options.items() if value is not None]
    with (
        job_source(job, inputs, labels, fields) as source,
        ProgressBar(progress) as bar,
        Command(
            ["train", *source.arguments, *flags, "--json"],
            source.stdin,
            bar.say if progress else _ignore,
        ) as command,
    ):
        follower = _Follower(bar)
        try:
            follower.read(command.lines())
        except BaseException:
            # A handler of SIGTERM may raise anything, and the work so far must be saved.
            command.interrupt()
            follower.read(command.lines())
            if follower.status is not None and (checkpoint := follower.status.checkpoint):
                bar.say(f"to go on from the newest checkpoint, pass resume_from={checkpoint!r}")
                if isinstance(job, nn.Module):
                    load(job, checkpoint)
            raise
        if follower.status is not None:
            check_not_failed(follower.status)
        command.check()
    output = follower.summary["spec"]["output"]
    if isinstance(job, nn.Module):
        load(job, output)
    return Result(output if "://" in output else Path(output), follower.summary)


def _ignore(line: str) -> None:
    pass


class _Follower:
    """Keeps the latest of what `muster train --json` has printed."""

    def __init__(self, bar: ProgressBar) -> None:
        self._bar = bar
        self.status: Status | None = None
        self.summary: dict[str, Any] = {}

    def read(self, lines: Iterator[bytes]) -> None:
        for line in lines:
            # A library that prepares a pretrained model may print too.
            if line.startswith(b'{"job": '):
                self.status = status_of(json.loads(line)["job"])
                self._bar.show(self.status)
            elif line.startswith(b'{"summary": '):
                self.summary = json.loads(line)["summary"]
