"""The daemons as grpcurl sees them, with no proto files."""

import json
import signal

import pytest

from tests.harness.cluster import BIN, Cluster, Daemon
from tests.harness.grpcurl import HEALTH, RefusedError, grpcurl
from tests.harness.jobs import make_endless_job, make_job


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path) as cluster:
        yield cluster


@pytest.fixture
def call(cluster):
    return lambda method, **request: grpcurl(cluster.address, method, **request)[-1]


def spec_of(job):
    return json.loads(job.write().read_text()) | {"loss": job.spec["loss"].upper()}


def test_a_job_from_creation_to_deletion(cluster, call, tmp_path):
    job = make_job(tmp_path)
    created = call("CreateJob", spec=spec_of(job))
    assert (created["state"], created["message"]) == ("PENDING", "waiting for workers: 0 of 1")
    assert created["spec"]["optimizer"]["adamw"]["beta2"] == 0.999
    with pytest.raises(RefusedError, match=r"FailedPrecondition .* cancel it first"):
        call("DeleteJob", name="job")

    cluster.start_worker("w", "cpu,cpu")
    watched = grpcurl(cluster.address, "WatchJob", name="job")
    assert (watched[-1]["state"], watched[-1]["step"]) == ("SUCCEEDED", "20")
    assert [event["kind"] for message in watched for event in message.get("events", [])] == [
        "STARTED",
        "ENDED",
    ]
    assert call("GetJob", name="job")["validation"]["loss"] == job.summary()["validation"]["loss"]
    assert call("ListWorkers")["workers"][0]["devices"] == ["cpu", "cpu"]
    listed = call("muster.v1.ParameterService/ListParameters", name="job")
    assert {p["name"]: list(map(int, p["shape"])) for p in listed["parameters"]} == {
        name: list(values.shape) for name, values in job.weights().items()
    }
    with pytest.raises(RefusedError, match=r"FailedPrecondition .* SUCCEEDED"):
        call("CancelJob", name="job")

    call("DeleteJob", name="job")
    with pytest.raises(RefusedError, match="NotFound"):
        call("GetJob", name="job")
    assert sorted(path.name for path in job.output.iterdir()) == [
        "checkpoints",
        "metrics.jsonl",
        "model.safetensors",
        "preprocessing.json",
        "summary.json",
        "tensorboard",
        "validation.jsonl",
    ]


def test_validate_only_creates_nothing(call, tmp_path):
    job = make_job(tmp_path)
    assert call("CreateJob", spec=spec_of(job), validate_only=True)["spec"]["workers"] == {
        "min": 1,
        "max": 1,
    }
    assert call("ListJobs") == {}
    assert not job.output.exists()
    with pytest.raises(RefusedError, match=r"InvalidArgument .* batch_size"):
        call("CreateJob", spec=spec_of(job) | {"batch_size": 0}, validate_only=True)


def test_a_repeated_request_creates_one_job(cluster, call, tmp_path):
    spec = spec_of(make_job(tmp_path))
    first = call("CreateJob", spec=spec, request_id="once")
    cluster.coordinator.kill()
    cluster.start_coordinator()
    assert call("CreateJob", spec=spec, request_id="once")["uid"] == first["uid"]
    with pytest.raises(RefusedError, match="AlreadyExists"):
        call("CreateJob", spec=spec)
    with pytest.raises(RefusedError, match="from another spec"):
        call("CreateJob", spec=spec | {"seed": 1}, request_id="once")


def test_jobs_are_listed_in_pages(call, tmp_path):
    job = make_job(tmp_path)
    for name in "cab":
        call("CreateJob", spec=spec_of(job.variant(name)))
    first = call("ListJobs", page_size=2)
    second = call("ListJobs", page_size=2, page_token=first["next_page_token"])
    assert [job["name"] for job in first["jobs"] + second["jobs"]] == ["c", "a", "b"]
    assert "next_page_token" not in second


def test_steering_and_the_queue(cluster, call, tmp_path):
    job = make_endless_job(tmp_path)
    queued = job.variant("queued", max_steps=5)
    cluster.start_workers("")
    call("CreateJob", spec=spec_of(job))
    call("CreateJob", spec=spec_of(queued))
    cluster.await_progress(job)

    values = {"optimizer": {"learning_rate": 0}, "max_steps": 1}
    updated = call(
        "UpdateJob", name="job", spec=values, update_mask={"paths": ["optimizer.learning_rate"]}
    )
    assert (updated["spec"]["optimizer"]["learning_rate"], updated["spec"]["max_steps"]) == (
        0,
        str(10**12),
    )
    paused = call("PauseJob", name="job")
    assert paused["state"] == "PAUSED"
    assert call("CheckpointJob", name="job")["checkpoint"]["step"] == paused["step"]
    assert call("ResumeJob", name="job")["state"] == "RUNNING"
    assert call("GetJob", name="queued")["state"] == "PENDING"
    assert call("CancelJob", name="job")["state"] == "CANCELLED"
    cluster.await_state(queued)
    assert cluster.run("watch", "job", check=False).returncode == 1
    assert call("DrainWorker", name="w0")["state"] == "DRAINING"
    assert call("ListWorkers") == {}


def test_a_worker_may_start_first_and_is_healthy_meanwhile(cluster, call):
    assert call(HEALTH) == {"status": "SERVING"}
    cluster.coordinator.kill()
    worker = cluster.start_worker("early")
    address = worker.await_log("is listening on ")
    worker.await_log("waiting for the coordinator")
    assert grpcurl(address, HEALTH) == [{"status": "SERVING"}]
    cluster.start_coordinator()
    cluster.await_pool(1)
    assert cluster.pool()[0]["address"] == address

    cluster.coordinator.signal(signal.SIGTERM)
    assert cluster.coordinator.wait() == 0
    worker.signal(signal.SIGTERM)
    assert worker.wait() == 0
    assert f"no coordinator answers at {cluster.address}" in cluster.run("list", check=False).stderr


@pytest.mark.parametrize("program", ["muster-coordinator", "muster-worker"])
def test_listening_beyond_loopback_needs_insecure(cluster, tmp_path, program):
    own = (
        ["--state-dir", tmp_path / "other"]
        if "coordinator" in program
        else ["--coordinator", cluster.address]
    )
    daemon = Daemon([BIN / program, "--listen", "0.0.0.0:0", *own], tmp_path / "refused.log")
    assert daemon.wait() == 1
    assert "pass --insecure" in daemon.log


def test_a_port_that_is_taken_is_refused(cluster, tmp_path):
    command = [
        BIN / "muster-coordinator",
        "--listen",
        cluster.address,
        "--state-dir",
        tmp_path / "other",
    ]
    daemon = Daemon(command, tmp_path / "refused.log")
    assert daemon.wait() == 1
    assert f"cannot listen on {cluster.address}" in daemon.log
