"""What must hold for a large pool whatever the machine's speed. benchmark.py has the times."""

import json
import signal

import pytest

from tests.load.fleet import Fleet, await_milestone

# A slow machine must not pass for lost workers.
PATIENT = ("--heartbeat-timeout", "60s")


def test_many_workers_regroup_once_and_cost_no_threads(tmp_path):
    with Fleet(tmp_path / "fleet", 400, *PATIENT) as fleet:
        idle_threads = fleet.threads()
        fleet.register()
        job = fleet.submit_long_job()
        await_milestone(fleet.survivors, "waiting", 1)
        # gRPC's pool may grow by a few under load.
        assert fleet.threads() < idle_threads + fleet.size // 10
        fleet.release()
        fleet.await_all("training", 1)
        before = await_milestone(fleet.survivors, "training", 1)
        fleet.await_progress(job)

        _, after = fleet.vanish(signal.SIGKILL, 1)
        status = fleet.await_progress(job)
        assert (status["generation"], after["generation"]) == (2, 2)
        assert status["workers"] == [f"node-{number:05}" for number in range(40, 400)]
        assert len(fleet.events(job, "WORKER_LOST")) == 40
        assert after["key_calls"] - before["key_calls"] == 360
        assert 0 < after["plan_bytes"] < 128


def test_a_plan_does_not_grow_with_the_members(tmp_path):
    def first_plan_bytes(size):
        with Fleet(tmp_path / f"{size:03}", size, *PATIENT) as fleet:
            fleet.register()
            fleet.release()
            fleet.submit_long_job()
            return await_milestone(fleet.survivors, "training", 1)["member_list_bytes"]

    # A few counts take another byte.
    assert first_plan_bytes(200) == pytest.approx(first_plan_bytes(20), abs=10)


def test_a_group_meets_as_gloo_does(tmp_path):
    with Fleet(tmp_path / "fleet", 20, *PATIENT, gloo=True) as fleet:
        fleet.register()
        fleet.release()
        fleet.submit_long_job()
        met = await_milestone(fleet.survivors, "training", 1)
        assert met["key_calls"] == 18 * 2
        # Each gets the wish that all share once, and 8 bytes for each address.
        assert met["key_bytes"] == 18 * (2 + len("user 1000") + 8 * 20)


def test_jobs_that_have_left_memory_can_be_listed_shown_and_deleted(tmp_path):
    with Fleet(tmp_path / "fleet", 40, *PATIENT) as fleet:
        fleet.register()
        fleet.release()
        job = fleet.job("short", 2, 2, 2)
        fleet.submit(job)
        first = fleet.await_state(job)
        fleet.run_copies(job, 0, 110)

        listed = json.loads(fleet.run("list", "--json").stdout)["jobs"]
        assert [each["name"] for each in listed] == ["short", *(f"short-{n}" for n in range(110))]
        assert {each["state"] for each in listed} == {"SUCCEEDED"}
        assert fleet.status(job) == first
        fleet.run("delete", job.name)
        assert "no job is named short" in fleet.run("status", job.name, check=False).stderr
