"""What the tests with scripted faults share."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from tests.harness import reference
from tests.harness.checks import assert_matches
from tests.harness.cluster import Cluster
from tests.harness.jobs import Job, make_job

QUICK = ("--heartbeat-timeout", "2s", "--stall-timeout", "4s")


def elastic_job(folder: Path, workers: int, **fields: Any) -> Job:
    return make_job(folder, workers={"min": 1, "max": workers}, record_order=True, **fields)


def assert_undisturbed(cluster: Cluster, job: Job) -> None:
    expected = reference.train(job)
    assert cluster.unfired_faults() == [], cluster.unfired_faults()
    assert_matches(job, expected)
    assert job.summary()["examples"] == expected.examples
    assert [line["step"] for line in job.lines("validation.jsonl")] == [7, 14, 20]
    assert [line["step"] for line in job.lines()] == list(range(1, 21))


def messages(cluster: Cluster, job: Job, kind: str) -> list[str]:
    return [event["message"] for event in cluster.events(job, kind)]
