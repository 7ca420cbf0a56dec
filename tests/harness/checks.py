"""A finished job against what PyTorch gives."""

from __future__ import annotations

import pytest

from tests.harness.jobs import TOLERANCE, Job, distance
from tests.harness.reference import Outcome


def assert_matches(job: Job, expected: Outcome, tolerance: float = TOLERANCE) -> None:
    difference = distance(job.weights(), expected.weights)
    assert difference < tolerance, f"the weights differ by {difference}"
    losses = [line["loss"] for line in job.lines()]
    assert losses == pytest.approx(expected.losses, abs=tolerance), f"{losses}, {expected.losses}"
    loss = job.summary()["validation"]["loss"]
    assert loss == pytest.approx(expected.validation_loss, abs=tolerance), f"validation: {loss}"
