"""What is saved by default: by time, and when workers and the coordinator stop together."""

import json
import signal

import pytest

from tests.harness import averaging, reference
from tests.harness.cluster import Cluster, muster, wait_for
from tests.harness.faults import messages, steps_loaded
from tests.harness.jobs import TOLERANCE, distance, make_endless_job, make_job, sharded

NO_CHECKPOINTS = {"every_steps": 0}


@pytest.fixture
def cluster(tmp_path):
    # A job that waited for workers which have exited would outlast the tests' patience.
    with Cluster(tmp_path, "--heartbeat-timeout", "2s", "--rejoin-timeout", "10m") as cluster:
        yield cluster


def start(cluster, tmp_path, workers=1, **fields):
    daemons = cluster.start_workers(*[""] * workers)
    job = make_endless_job(tmp_path, workers={"min": workers}, ordering={"sequential": {}})
    job.spec |= {"checkpoint": NO_CHECKPOINTS} | fields
    cluster.submit(job)
    cluster.await_progress(job, 10)
    return job, daemons


def shut_down(cluster, workers):
    cluster.coordinator.kill()
    for worker in workers:
        worker.signal(signal.SIGTERM)
    assert [worker.wait() for worker in workers] == [0] * len(workers)


def come_back(cluster, job, workers):
    cluster.start_coordinator()
    for index in range(workers):
        cluster.start_worker(f"new{index}")
    wait_for(lambda: cluster.events(job, "RECOVERED"), "the recovery")


@pytest.mark.parametrize(
    ("workers", "strategy"), [(1, {"ddp": {}}), (2, {"ddp": {}}), (2, sharded(3, 0))], ids=range(3)
)
def test_a_reboot_loses_no_step_and_no_line(cluster, tmp_path, workers, strategy):
    job, daemons = start(cluster, tmp_path, workers, strategy=strategy)
    heard = cluster.status(job)["step"]
    shut_down(cluster, daemons)
    (saved,) = job.checkpoints()
    come_back(cluster, job, workers)
    cluster.finish(job)
    (loaded,) = steps_loaded(cluster, job)
    assert loaded == int(saved.name.split("-")[1]) >= heard
    assert not any(" back" in it for it in messages(cluster, job, "RECOVERED"))
    assert distance(job.weights(), reference.train(job).weights) < TOLERANCE
    assert [it["step"] for it in job.lines()] == list(range(10, job.spec["max_steps"] + 1, 10))


def test_a_reboot_keeps_the_state_of_every_partition(cluster, tmp_path):
    workers = cluster.start_workers("", "")
    job = averaging.make_averaging_job(tmp_path, "local_sgd", loss="mse", workers={"min": 2})
    job.spec |= {"max_steps": 10**9, "checkpoint": NO_CHECKPOINTS}
    job.spec["optimizer"] = {"learning_rate": 0.01, "sgd": {"momentum": 0.9}}
    cluster.submit(job)
    cluster.await_progress(job, 10)
    shut_down(cluster, workers)
    come_back(cluster, job, 2)
    cluster.run("update", job.name, "max_steps=1")
    end = cluster.await_state(job)["step"]
    undisturbed = job.variant("undisturbed", max_steps=end)
    cluster.run("submit", undisturbed.write(), "--wait")
    assert [it["loss"] for it in job.lines()] == pytest.approx(
        [it["loss"] for it in undisturbed.lines()], abs=TOLERANCE
    )


def test_the_checkpoint_counts_without_its_coordinator(cluster, tmp_path):
    job, daemons = start(cluster, tmp_path)
    shut_down(cluster, daemons)
    step = int(job.checkpoints()[-1].name.split("-")[1])
    resumed = job.variant("resumed", resume_from=str(job.output), max_steps=step + 20)
    assert f"loaded step {step} " in muster("train", resumed.write(), "--workers", "1").stdout
    assert distance(resumed.weights(), reference.train(resumed).weights) < TOLERANCE


def test_a_survivor_saves_after_its_peer_and_the_coordinator_have_died(cluster, tmp_path):
    job, (first, second) = start(cluster, tmp_path, 2)
    heard = cluster.status(job)["step"]
    cluster.coordinator.kill()
    first.kill()
    second.await_log("broke")
    shut_down(cluster, [second])
    assert int(job.checkpoints()[-1].name.split("-")[1]) >= heard - 1


def test_checkpoints_come_by_time_also_while_the_coordinator_is_down(cluster, tmp_path):
    job, (worker,) = start(cluster, tmp_path, checkpoint={"every_steps": 0, "every_seconds": 0.2})
    wait_for(lambda: len(job.checkpoints()) >= 3, "three checkpoints")
    cluster.coordinator.kill()
    manifests = [json.loads((it / "manifest.json").read_text()) for it in job.checkpoints()[:2]]
    first, second = (it["counters"]["train_seconds"] for it in manifests)
    assert second - first >= 0.2

    seen = set()

    def has_written_five():
        seen.update(it.parent.name for it in job.output.glob("checkpoints/*/unconfirmed.binpb"))
        return len(seen) >= 5

    wait_for(has_written_five, "five more")
    worker.kill()
    assert len(list(job.output.glob("checkpoints/*/unconfirmed.binpb"))) <= 4
    cluster.start_coordinator()
    cluster.start_worker("w0")
    wait_for(lambda: steps_loaded(cluster, job), "the recovery")
    # The kill may have torn the last file of the newest.
    assert steps_loaded(cluster, job)[0] >= int(sorted(seen)[-2].split("-")[1])


def test_what_a_dropped_worker_saves_does_not_count(tmp_path):
    with Cluster(tmp_path, "--heartbeat-timeout", "2s") as cluster:
        job, (dropped,) = start(cluster, tmp_path)
        dropped.signal(signal.SIGSTOP)
        second = cluster.start_worker("second")
        wait_for(lambda: cluster.events(job, "RECOVERED"), "the new start")
        cluster.coordinator.kill()
        second.kill()
        dropped.signal(signal.SIGCONT)
        shut_down(cluster, [dropped])
        assert job.checkpoints()
        cluster.start_coordinator()
        cluster.start_worker("third")
        wait_for(lambda: len(cluster.events(job, "RECOVERED")) == 2, "another new start")
        assert steps_loaded(cluster, job) == []


def test_a_drain_ends_only_when_it_stands_still(cluster, tmp_path):
    flags = ["--drain-timeout", "1s"]
    job = averaging.make_averaging_job(tmp_path, "local_sgd", loss="mse", period={"seconds": 3})
    job.spec["max_steps"] = 10**9
    busy = cluster.start_worker("busy", faults="forward:any:term", flags=flags)
    cluster.submit(job)
    assert busy.wait() == 0
    status = cluster.status(job)
    assert status["checkpoint"]["step"] == status["step"] > 0
    cluster.run("cancel", job.name)

    stuck = cluster.start_worker("stuck", faults="forward:2:term,exchange:2:hang", flags=flags)
    cluster.submit(make_job(tmp_path, name="other"))
    assert stuck.wait() == 1
    assert "no progress for 1s" in stuck.log
