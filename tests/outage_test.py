"""The coordinator dies, freezes or loses its folder."""

import json
import shutil
import signal
import subprocess

import psutil
import pytest

from tests.harness.cluster import BIN, Cluster, wait_for
from tests.harness.jobs import TOLERANCE, distance, make_endless_job, make_job


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path, "--heartbeat-timeout", "2s") as cluster:
        yield cluster


def assert_undisturbed(cluster, job):
    undisturbed = job.variant("undisturbed", workers={"min": 1}, checkpoint={"every_steps": 0})
    cluster.run("submit", undisturbed.write(), "--wait")
    assert distance(job.weights(), undisturbed.weights()) < TOLERANCE
    assert [line["step"] for line in job.lines()] == [line["step"] for line in undisturbed.lines()]


def await_work(worker, seconds):
    process = psutil.Process(worker.process.pid)
    target = sum(process.cpu_times()[:2]) + seconds
    wait_for(lambda: sum(process.cpu_times()[:2]) > target, "the worker to go on")


@pytest.mark.parametrize("death", [signal.SIGKILL, signal.SIGTERM])
def test_training_goes_on_while_the_coordinator_is_down(cluster, tmp_path, death):
    job = make_endless_job(tmp_path, workers={"min": 2}, checkpoint={"every_steps": 200})
    workers = cluster.start_workers("", "")
    cluster.submit(job)
    cluster.await_progress(job)
    cluster.coordinator.signal(death)
    cluster.coordinator.wait()
    committed = len(job.checkpoints())
    await_work(workers[0], 0.5)
    # Checkpoints that nobody can commit do not fill the disk.
    assert len(list(job.output.glob("checkpoints/*"))) <= committed + 6

    cluster.start_coordinator()
    assert cluster.await_progress(job, 500)["generation"] == 1
    cluster.finish(job)
    assert cluster.events(job, "WORKER_LOST") == []
    assert_undisturbed(cluster, job)


def test_a_job_that_finishes_during_the_outage_is_published_afterwards(cluster, tmp_path):
    job = make_job(tmp_path)
    (worker,) = cluster.start_workers("forward:5:freeze")
    cluster.submit(job)
    worker.await_log("fault fired")
    cluster.coordinator.kill()
    wait_for(
        lambda: psutil.Process(worker.process.pid).status() == psutil.STATUS_STOPPED, "the freeze"
    )
    worker.signal(signal.SIGCONT)
    wait_for(lambda: list(job.output.glob("checkpoints/*/optimizer.safetensors")), "the last step")
    assert not (job.output / "model.safetensors").exists()

    cluster.start_coordinator()
    assert cluster.await_state(job)["checkpoint"]["step"] == 20
    assert_undisturbed(cluster, job)


def test_a_worker_dies_during_the_outage(cluster, tmp_path):
    job = make_endless_job(tmp_path, workers={"min": 1, "max": 2})
    workers = cluster.start_workers("", "")
    cluster.submit(job)
    cluster.await_progress(job)
    cluster.coordinator.kill()
    workers[0].kill()
    cluster.start_coordinator()
    wait_for(lambda: cluster.events(job, "RECOVERED"), "the recovery")
    cluster.finish(job)
    assert_undisturbed(cluster, job)


def test_a_frozen_coordinator_blames_no_worker(cluster, tmp_path):
    job = make_endless_job(tmp_path, log_every=1000)
    (worker,) = cluster.start_workers("")
    cluster.submit(job)
    cluster.await_progress(job)
    cluster.coordinator.signal(signal.SIGSTOP)
    await_work(worker, 2.5)
    cluster.coordinator.signal(signal.SIGCONT)
    cluster.await_progress(job, 1000)
    assert cluster.await_progress(job, 1000)["generation"] == 1


def test_no_acknowledged_request_is_lost(cluster, tmp_path):
    job = make_endless_job(tmp_path)
    queued, cancelled, deleted = (job.variant(name) for name in ("queued", "cancelled", "deleted"))
    cluster.start_workers("")
    for each in (job, queued, cancelled, deleted):
        cluster.submit(each)
    cluster.await_progress(job)
    cluster.run("cancel", "cancelled")
    cluster.run("cancel", "deleted")
    cluster.run("delete", "deleted")
    cluster.run("update", job.name, "optimizer.learning_rate=0.005")
    cluster.run("pause", job.name)
    paused_at = cluster.status(job)["step"]
    cluster.coordinator.kill()

    cluster.start_coordinator()
    assert [line.split()[:2] for line in cluster.run("list").stdout.splitlines()[1:]] == [
        ["job", "PAUSED"],
        ["queued", "PENDING"],
        ["cancelled", "CANCELLED"],
    ]
    assert cluster.status(job)["step"] == paused_at
    cluster.finish(job)
    assert job.lines()[-1]["learning_rate"] == 0.005


def test_a_queued_job_keeps_its_output_across_a_restart(cluster, tmp_path):
    job = make_job(tmp_path)
    cluster.submit(job)
    cluster.coordinator.kill()
    cluster.start_coordinator()
    rival = job.variant("rival", output=str(job.output))
    (tmp_path / "other").mkdir()
    with Cluster(tmp_path / "other") as other:
        assert "another job is using" in other.refusal(rival)
        cluster.run("cancel", job.name)
        other.submit(rival)


def test_a_state_folder_of_format_version_1_still_opens(cluster, tmp_path):
    shutil.copytree("tests/stored/v1/state", tmp_path / "v1")
    cluster.coordinator.kill()
    cluster.start_coordinator(state="v1")
    job = json.loads(cluster.run("status", "sample", "--json").stdout)
    assert (job["state"], job["spec"]["optimizer"]["learning_rate"]) == ("PAUSED", 0.05)
    assert [event["kind"] for event in job["events"]] == ["UPDATED", "PAUSED"]


def test_a_second_coordinator_on_the_folder_is_refused(cluster, tmp_path):
    command = [
        BIN / "muster-coordinator",
        "--listen",
        "127.0.0.1:0",
        "--state-dir",
        tmp_path / "state",
    ]
    second = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert second.returncode == 1
    assert f"another coordinator is using {tmp_path}/state" in second.stderr
    assert cluster.pool() == []


def test_a_coordinator_that_lost_its_folder_does_not_mix_up_jobs(cluster, tmp_path):
    job = make_endless_job(tmp_path)
    (worker,) = cluster.start_workers("")
    cluster.submit(job)
    cluster.await_progress(job)
    cluster.coordinator.kill()

    cluster.start_coordinator(state="empty")
    assert "its --state-dir is not the one" in worker.await_log("dropping the job")
    namesake = job.variant(job.name, max_steps=30, output="other")
    cluster.run("submit", namesake.write(), "--wait")
    assert [line["step"] for line in namesake.lines()] == [10, 20, 30]
