"""A finished job against what PyTorch gives."""

from __future__ import annotations

from numpy.testing import assert_allclose

from tests.harness.jobs import TOLERANCE, Job, distance
from tests.harness.reference import Outcome


def assert_matches(job: Job, expected: Outcome, tolerance: float = TOLERANCE) -> None:
    difference = distance(job.weights(), expected.weights)
    assert difference < tolerance, f"the weights differ by {difference}"
    losses = [line["loss"] for line in job.lines()]
    assert_allclose(losses, expected.losses, rtol=0, atol=tolerance, equal_nan=False)
    loss = job.summary()["validation"]["loss"]
    assert abs(loss - expected.validation_loss) <= tolerance, f"validation: {loss}"
