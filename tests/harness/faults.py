"""What the tests with scripted faults share."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tests.harness import reference
from tests.harness.checks import assert_matches
from tests.harness.cluster import Cluster, wait_for
from tests.harness.jobs import Job, make_job

QUICK = ("--heartbeat-timeout", "2s", "--stall-timeout", "4s")


def elastic_job(folder: Path, workers: int, **fields: Any) -> Job:
    return make_job(folder, workers={"min": 1, "max": workers}, record_order=True, **fields)


def together(scripts: Sequence[str]) -> list[str]:
    """Has all workers reach the first fault before it strikes, if others depend on where they are.

    Otherwise its abort could catch a slow worker still in the collective before.
    """
    places = [it.split(":")[:2] for it in scripts if it.startswith(("forward", "update"))]
    if not places or sum(map(bool, scripts)) < 2:
        return list(scripts)
    phase, step = min(places, key=lambda place: int(place[1]))
    return [f"{phase}:{step}:meet{len(scripts)},{script}" for script in scripts]


def assert_undisturbed(cluster: Cluster, job: Job) -> None:
    expected = reference.train(job)
    assert cluster.unfired_faults() == [], cluster.unfired_faults()
    assert_matches(job, expected)
    assert job.summary()["examples"] == expected.examples
    assert [line["step"] for line in job.lines("validation.jsonl")] == [7, 14, 20]
    assert [line["step"] for line in job.lines()] == list(range(1, 21))


def messages(cluster: Cluster, job: Job, kind: str) -> list[str]:
    return [event["message"] for event in cluster.events(job, kind)]


def steps_loaded(cluster: Cluster, job: Job) -> list[int]:
    """Of each checkpoint that the job has read."""
    notices = messages(cluster, job, "NOTICE")
    return [int(text.split()[2]) for text in notices if text.startswith("loaded step")]


def await_workers(cluster: Cluster, job: Job, count: int) -> None:
    """Until that many have done the newest logged step."""
    cluster.await_progress(job)
    wait_for(lambda: [it["workers"] for it in job.lines()[-1:]] == [count], f"{count} workers")
