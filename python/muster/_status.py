"""A job's state at one moment."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from ._errors import JobError

State = Literal["PENDING", "RUNNING", "PAUSED", "SUCCEEDED", "FAILED", "CANCELLED"]


@dataclass(frozen=True)
class Status:
    """What `muster status` shows.

    Attributes:
        total_steps: 0 until the workers have read the data.
        loss: Of the latest step, if there has been one.
        message: What the job waits for, or why it failed.
        validation: The latest one, with the names of validation.jsonl.
        best_validation: By `early_stopping.metric`, or else by the loss.
        checkpoint: The newest one's path, which is a value for `resume_from`.
        advice: What would make the job faster, if its timings show that.
        spec: With the defaults filled in.
    """

    name: str
    state: State
    step: int
    total_steps: int
    loss: float | None
    examples_per_second: float
    goodput: float | None
    message: str
    validation: dict[str, Any] | None
    best_validation: dict[str, Any] | None
    checkpoint: str | None
    workers: list[str]
    advice: str
    spec: dict[str, Any] = field(repr=False)
    events: list[dict[str, Any]] = field(repr=False)

    @property
    def ended(self) -> bool:
        return self.state in ("SUCCEEDED", "FAILED", "CANCELLED")


def status_of(job: Mapping[str, Any]) -> Status:
    """Reads a muster.v1.Job, as JSON has it. There, a number that is not finite is text."""
    progress = job.get("progress", {})
    return Status(
        name=job["name"],
        state=job["state"],
        step=job["step"],
        total_steps=progress.get("total_steps", 0),
        loss=float(progress["loss"]) if progress and job["step"] > 0 else None,
        examples_per_second=float(progress.get("examples_per_second", 0)),
        goodput=progress.get("goodput"),
        message=job["message"],
        validation=_validation(job.get("validation")),
        best_validation=_validation(job.get("best_validation")),
        checkpoint=job.get("checkpoint", {}).get("path"),
        workers=job["workers"],
        advice=job["advice"],
        spec=job["spec"],
        events=job["events"],
    )


def _validation(fields: Mapping[str, Any] | None) -> dict[str, Any] | None:
    if fields is None:
        return None
    result = {k: float(v) if isinstance(v, str) else v for k, v in fields.items() if v != []}
    return result | ({"ema": _validation(fields["ema"])} if "ema" in fields else {})


def check_not_failed(status: Status) -> None:
    if status.state in ("FAILED", "CANCELLED"):
        raise JobError(status.name, status.state, status.message)
