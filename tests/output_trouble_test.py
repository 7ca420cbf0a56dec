"""An output that fails, is deleted, or is taken by another run while workers hold the state."""

import re
import resource
import shutil
import signal
import subprocess

import psutil
import pytest
from safetensors.numpy import load_file

from tests.harness import averaging, reference
from tests.harness.cluster import BIN, Daemon, muster, wait_for
from tests.harness.faults import steps_loaded
from tests.harness.jobs import TOLERANCE, distance, make_endless_job, make_job, sharded
from tests.harness.outputs import Mount

pytest_plugins = ["tests.harness.fixtures"]

STRATEGIES = {"ddp": {"ddp": {}}, "sharded": sharded()}


@pytest.fixture
def mount(tmp_path):
    return Mount(tmp_path)


def start(cluster, tmp_path, workers=1, **fields):
    daemons = cluster.start_workers(*[""] * workers)
    job = make_endless_job(tmp_path, workers={"min": workers}, ordering={"sequential": {}})
    job.spec |= {"log_every": 1} | fields
    cluster.submit(job)
    cluster.await_progress(job, 10)
    return job, daemons


def await_trouble(cluster, job, text=""):
    status = cluster.await_job(
        job, lambda it: it["output_error"] and text in it["output_error"], "trouble"
    )
    assert status["output_error"] in status["message"]
    return status


def stop_here(cluster, job):
    """Has the job reach its last step."""
    cluster.run("pause", job.name)
    job.spec["max_steps"] = cluster.status(job)["step"] + 5
    cluster.run("update", job.name, f"max_steps={job.spec['max_steps']}")
    cluster.run("resume", job.name)
    cluster.await_job(job, lambda it: it["step"] == job.spec["max_steps"], "the last step")


def assert_whole(job):
    assert distance(job.weights(), reference.train(job).weights) < TOLERANCE
    assert [it["step"] for it in job.lines()] == list(range(1, job.spec["max_steps"] + 1))


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_job_waits_at_its_end_and_loses_no_line(cluster, tmp_path, mount, strategy):
    output = str(mount.path / "out")
    job, _ = start(cluster, tmp_path, 2, output=output, strategy=STRATEGIES[strategy])
    with mount.failing():
        await_trouble(cluster, job)
        cluster.await_progress(job, 10)
        stop_here(cluster, job)
        # What this process had kept for the logs must come from the workers again.
        cluster.coordinator.kill()
        cluster.start_coordinator()
        await_trouble(cluster, job)
        cluster.run("fetch", job.name, tmp_path / "live.safetensors")
        assert cluster.status(job)["state"] == "RUNNING"
    cluster.await_state(job)
    assert_whole(job)
    assert distance(load_file(tmp_path / "live.safetensors"), job.weights()) == 0
    assert steps_loaded(cluster, job) == []


def test_an_averaging_job_waits_too_and_can_be_cancelled(cluster, tmp_path, mount):
    cluster.start_workers("", "")
    job = averaging.make_averaging_job(tmp_path, "local_sgd", loss="mse", workers={"min": 2})
    job.spec |= {"max_steps": 10**9, "output": str(mount.path / "out")}
    cluster.submit(job)
    cluster.await_progress(job)
    with mount.failing():
        cluster.run("update", job.name, "max_steps=1")
        cluster.await_job(job, lambda it: "writing the results" in it["message"], "the end")
        cluster.run("fetch", job.name, tmp_path / "live.safetensors")
        cluster.run("cancel", job.name)
    assert cluster.status(job)["state"] == "CANCELLED"


def test_a_result_that_the_worker_has_no_room_for_is_written_later(cluster, tmp_path):
    job, (worker,) = start(cluster, tmp_path)
    process = psutil.Process(worker.process.pid)
    process.rlimit(resource.RLIMIT_FSIZE, (100, resource.RLIM_INFINITY))
    stop_here(cluster, job)
    await_trouble(cluster, job, "generation-")
    process.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
    cluster.await_state(job)
    assert_whole(job)


def test_a_deleted_output_is_made_again(cluster, tmp_path):
    job, _ = start(cluster, tmp_path)
    cluster.run("pause", job.name)
    cluster.run("checkpoint", job.name)
    shutil.rmtree(job.output)
    cluster.finish(job)
    assert distance(job.weights(), reference.train(job).weights) < TOLERANCE
    assert job.summary()["steps"] == job.lines()[-1]["step"]


def test_the_last_worker_is_not_released_until_its_state_is_saved(cluster, tmp_path, mount):
    job, (worker,) = start(cluster, tmp_path, output=str(mount.path / "out"))
    with mount.failing():
        worker.signal(signal.SIGTERM)
        cluster.await_job(job, lambda it: "waiting for workers" in it["message"], "the drain")
        assert cluster.run("checkpoint", job.name, check=False).returncode == 1
        step = cluster.status(job)["step"]
        assert worker.alive
    assert worker.wait() == 0
    assert cluster.status(job)["checkpoint"]["step"] == step


def test_a_running_job_waits_for_a_checkpoint_that_it_cannot_read(cluster, tmp_path):
    job, (worker,) = start(cluster, tmp_path)
    cluster.run("drain", "w0")
    worker.wait()
    step = cluster.status(job)["step"]
    weights = job.checkpoints()[-1] / "model.safetensors"
    weights.rename(tmp_path / "away")
    # Reading this at offset 0 gives EIO, even to root.
    weights.symlink_to("/proc/self/mem")
    cluster.start_worker("next")
    await_trouble(cluster, job, "Input/output error")
    (tmp_path / "away").replace(weights)
    cluster.await_progress(job)
    assert steps_loaded(cluster, job) == [step]


def test_fetching_leaves_the_checkpoints_alone(cluster, tmp_path):
    job, _ = start(cluster, tmp_path, checkpoint={"every_steps": 0, "keep": 1})
    cluster.run("checkpoint", job.name)
    kept = job.checkpoints()
    cluster.await_progress(job)
    said = cluster.run("fetch", job.name, tmp_path / "live.safetensors").stdout
    assert list((job.output / "checkpoints").iterdir()) == kept
    job.spec["max_steps"] = int(re.search(r"step (\d+)", said)[1])
    fetched = load_file(tmp_path / "live.safetensors")
    assert distance(fetched, reference.train(job).weights) < TOLERANCE


def test_a_returning_coordinator_leaves_another_runs_files_alone(cluster, tmp_path):
    job, _ = start(cluster, tmp_path, log_every=100, checkpoint={"every_steps": 0})
    cluster.coordinator.kill()
    other = job.variant("other", output=str(job.output), max_steps=300, overwrite=True)
    muster("train", other.write(), "--workers", "1")

    def contents():
        files = [*job.output.glob("*.*"), *job.output.glob("[ct]*/**/*")]
        return {path: path.read_bytes() for path in files if path.is_file()}

    before = contents()
    cluster.start_coordinator()
    await_trouble(cluster, job, "another run has since written")
    stop_here(cluster, job)
    cluster.run("fetch", job.name, tmp_path / "live.safetensors")
    assert cluster.status(job)["state"] == "RUNNING"
    assert before.items() <= contents().items()

    for path in job.output.glob("[!.]*"):
        path.rename(tmp_path / f"moved-{path.name}")
    cluster.await_state(job)
    assert distance(job.weights(), load_file(tmp_path / "live.safetensors")) == 0


def test_an_interrupted_muster_train_stays_until_it_has_saved(tmp_path, mount):
    job = make_job(tmp_path, max_steps=10**9, output=str(mount.path / "out"))
    train = Daemon([BIN / "muster", "train", job.write()], tmp_path / "train.log")
    try:
        wait_for(lambda: (job.output / "metrics.jsonl").exists() and job.lines(), "the first steps")
        with mount.failing():
            train.signal(signal.SIGINT)
            wait_for(lambda: "output" in train.log.partition("interrupted")[2], "the wait")
        assert train.wait() == 130
    finally:
        train.kill()
    assert "to resume, run:" in train.log


def test_a_paused_job_saves_again_what_is_deleted_or_has_failed(cluster, tmp_path, mount):
    job, _ = start(cluster, tmp_path, output=str(mount.path / "out"))
    cluster.run("pause", job.name)
    step = cluster.status(job)["step"]

    def is_saved():
        return any(f"step-{step:012}" in it.name for it in job.checkpoints())

    wait_for(is_saved, "the checkpoint of the pause")
    job.output.rename(tmp_path / "deleted")
    wait_for(is_saved, "that checkpoint again")
    with mount.failing():
        assert cluster.run("checkpoint", job.name, check=False).returncode != 0
    cluster.await_job(job, lambda it: not it["output_error"], "a try that succeeds")


def test_a_drain_outlasts_a_failing_output(cluster, tmp_path, mount):
    worker = cluster.start_worker("w", flags=["--drain-timeout", "4s"])
    job = make_endless_job(tmp_path, output=str(mount.path / "out"), checkpoint={"every_steps": 0})
    cluster.submit(job)
    cluster.await_progress(job, 10)
    with mount.failing():
        worker.signal(signal.SIGTERM)
        with pytest.raises(subprocess.TimeoutExpired):
            worker.process.wait(6)
    assert worker.wait() == 0
    assert job.checkpoints()
