"""Jobs in S3 while workers, the coordinator or the store itself fail."""

import signal
import time

import pytest
from pyarrow.fs import FileSelector
from safetensors.numpy import load_file

from tests.harness import reference
from tests.harness.checks import assert_matches
from tests.harness.cluster import Cluster, wait_for
from tests.harness.faults import QUICK, messages, steps_loaded
from tests.harness.jobs import TOLERANCE, distance, make_endless_job, make_job, sharded
from tests.storage.gateway import Gateway
from tests.storage.s3 import key_of

pytest_plugins = ["tests.storage.s3"]

LONG = {"log_every": 1, "checkpoint": {"every_steps": 0}}


@pytest.fixture
def gateway(s3, monkeypatch):
    """The daemons go through it, and give up at once."""
    with Gateway(s3.port) as relay:
        monkeypatch.setenv("AWS_ENDPOINT_URL", relay.url)
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
        yield relay


def ordered_job(*arguments, **fields):
    """The reference then needs no order.jsonl."""
    return make_job(*arguments, ordering={"sequential": {}}, **fields)


def steps(job):
    return [line["step"] for line in job.lines()]


def await_notice(cluster, job, text):
    def find():
        return next((it for it in messages(cluster, job, "NOTICE") if text in it), None)

    return wait_for(find, f"a notice with {text!r}")


@pytest.mark.parametrize("strategy", [{"ddp": {}}, sharded(redundancy=0)], ids=["ddp", "sharded"])
def test_a_worker_dies_in_the_middle_of_a_checkpoint(s3, tmp_path, strategy):
    local = ordered_job(tmp_path, strategy=strategy, checkpoint={"every_steps": 5})
    job = s3.stage(local)
    with Cluster(tmp_path) as cluster:
        (worker,) = cluster.start_workers("checkpoint:10:kill")
        cluster.submit(job)
        worker.wait()
        torn = [it for it in s3.names(job.address) if "step-000000000010" in it]
        assert torn
        assert not any(it.endswith("manifest.json") for it in torn)
        cluster.start_worker("spare")
        cluster.await_state(job)
        assert 10 not in steps_loaded(cluster, job)
    assert_matches(job, reference.train(local))
    assert not set(torn) & set(s3.names(job.address))


def test_one_of_two_workers_dies(s3, tmp_path):
    local = ordered_job(tmp_path, workers={"min": 1, "max": 2})
    job = s3.stage(local)
    with Cluster(tmp_path) as cluster:
        cluster.start_workers("", "exchange:9:kill")
        cluster.submit(job)
        cluster.await_state(job)
        assert cluster.unfired_faults() == []
    assert_matches(job, reference.train(local))


def test_a_long_log_is_cut_back_and_outlives_the_coordinator(s3, tmp_path):
    local = make_endless_job(tmp_path, **LONG)
    job = s3.stage(local)

    def has_tail():
        return any(it.startswith("metrics.jsonl.tail/") for it in s3.names(job.address))

    with Cluster(tmp_path) as cluster:
        (worker,) = cluster.start_workers("")
        cluster.submit(job)
        cluster.await_progress(job, 3000)
        # Each pause flushes a few lines, too few to be merged into the file.
        while not has_tail():
            cluster.await_progress(job)
            cluster.run("pause", job.name)
            cluster.run("resume", job.name)
        cluster.coordinator.kill()
        cluster.start_coordinator()
        cluster.await_progress(job, 100)
        cluster.run("pause", job.name)
        cluster.run("checkpoint", job.name)
        saved = cluster.status(job)["checkpoint"]["step"]
        cluster.run("resume", job.name)
        cluster.await_progress(job, 100)
        worker.kill()
        cluster.start_worker("spare")
        await_notice(cluster, job, f"loaded step {saved} ")
        cluster.await_progress(job)
        cluster.finish(job)
        local.spec["max_steps"] = job.spec["max_steps"]
        cluster.run("submit", local.write(), "--wait")
    assert not has_tail()
    ours, theirs = ([(line["step"], line["loss"]) for line in it.lines()] for it in (job, local))
    assert ours == theirs
    assert distance(job.weights(), local.weights()) == 0


def test_a_queued_jobs_lease_is_renewed_after_a_restart(s3, tmp_path):
    job = s3.stage(make_job(tmp_path))
    with Cluster(tmp_path) as cluster:
        cluster.submit(job)
        cluster.coordinator.kill()
        (name,) = s3.names(job.address)
        lease = s3.write(f"{job.address}/{name}", b"stale")
        cluster.start_coordinator()
        uid = cluster.status(job)["uid"].encode()
        wait_for(lambda: s3.read(lease) == uid, "the lease's renewal")


def test_the_coordinator_dies_while_it_publishes(s3, gateway, tmp_path):
    local = ordered_job(tmp_path)
    job = s3.stage(local)
    gateway.holds = "PUT .*/out/stored/model.safetensors"
    with Cluster(tmp_path) as cluster:
        cluster.start_workers("")
        cluster.submit(job)
        wait_for(lambda: gateway.disturbed, "the model's upload")
        cluster.coordinator.kill()
        assert not {"model.safetensors", "summary.json"} & set(s3.names(job.address))
        gateway.mend()
        cluster.start_coordinator()
        cluster.await_state(job)
    assert_matches(job, reference.train(local))
    assert not any(it.startswith(".muster-") for it in s3.names(job.address))


def test_training_goes_on_through_an_outage_and_loses_no_line(s3, gateway, tmp_path):
    job = s3.stage(make_endless_job(tmp_path, log_every=100, checkpoint={"every_steps": 0}))
    with Cluster(tmp_path) as cluster:
        cluster.start_workers("")
        started = time.monotonic()
        cluster.submit(job)
        cluster.await_progress(job, 100)
        gateway.refuses = "."
        notice = await_notice(cluster, job, "metrics.jsonl")
        assert f"the object store at {gateway.url} does not answer" in notice
        assert "does not answer" in cluster.run("checkpoint", job.name, check=False).stderr
        cluster.await_progress(job, 1000)
        gateway.mend()
        cluster.finish(job)
    assert steps(job) == list(range(100, job.spec["max_steps"] + 1, 100))
    # One in two seconds, and a few when the job starts, pauses and ends.
    writes = [it for it in gateway.requests if it.startswith("PUT") and "metrics.jsonl" in it]
    assert len(writes) <= (time.monotonic() - started) / 2 + 8


def test_a_silent_store_holds_up_neither_heartbeats_nor_other_jobs(s3, gateway, tmp_path):
    job = s3.stage(make_endless_job(tmp_path, log_every=100, checkpoint={"every_steps": 0}))
    local = ordered_job(tmp_path)
    with Cluster(tmp_path, *QUICK) as cluster:
        cluster.start_workers("", "")
        cluster.submit(job)
        cluster.await_progress(job)
        gateway.holds = "metrics.jsonl"
        wait_for(lambda: gateway.disturbed, "a held request")
        cluster.run("submit", local.write(), "--wait")
        assert not any("does not answer" in it for it in messages(cluster, job, "NOTICE"))
        # This takes several heartbeat time-outs.
        await_notice(cluster, job, "does not answer")
        cluster.await_progress(job)
        assert cluster.status(job)["generation"] == 1
        assert cluster.events(job, "WORKER_LOST") == []


def test_an_absent_store_is_named_at_submission(s3, gateway, tmp_path):
    job = s3.stage(ordered_job(tmp_path))
    gateway.refuses = "."
    with Cluster(tmp_path) as cluster:
        result = cluster.run("submit", job.write(), check=False)
    assert f"output: {job.address}: the object store at {gateway.url} does not" in result.stderr


def test_a_request_that_fails_is_tried_again(s3, gateway, tmp_path, monkeypatch):
    monkeypatch.delenv("AWS_MAX_ATTEMPTS")
    local = ordered_job(tmp_path)
    job = s3.stage(local)
    gateway.refuses = "PUT .*generation.*model.safetensors"
    with Cluster(tmp_path) as cluster:
        cluster.start_workers("")
        cluster.submit(job)
        wait_for(lambda: len(gateway.disturbed) >= 2, "a second try")
        gateway.mend()
        cluster.await_state(job)
    assert_matches(job, reference.train(local))


@pytest.mark.parametrize("name", ["abandoned", "manifest.json", "optimizer.safetensors"])
def test_a_checkpoint_out_of_reach_is_not_taken_for_damaged(s3, gateway, tmp_path, name):
    job = s3.stage(ordered_job(tmp_path, checkpoint={"every_steps": 10}))
    resumed = job.variant("resumed", resume_from=job.address, max_steps=25)
    with Cluster(tmp_path) as cluster:
        cluster.start_workers("")
        cluster.run("submit", job.write(), "--wait")
        gateway.refuses = f"step-000000000020.*{name}"
        failed = cluster.run("submit", resumed.write(), "--wait", check=False)
        assert "does not answer" in failed.stderr

        gateway.mend()
        s3.write(f"{job.address}/checkpoints/{job.checkpoints()[-1].name}/{name}", b"torn")
        resumed = resumed.variant("again")
        cluster.run("submit", resumed.write(), "--wait")
    assert steps(resumed) == list(range(11, 26))


def test_an_upload_that_breaks_leaves_no_object_and_is_tried_again(s3, gateway, tmp_path):
    job = s3.stage(ordered_job(tmp_path, (1024, 3000, 3), rows=20, max_steps=1))
    gateway.refuses = "PUT .*/out/stored/model.safetensors.*partNumber=2"
    with Cluster(tmp_path) as cluster:
        cluster.start_workers("")
        cluster.submit(job)
        status = cluster.await_job(job, lambda it: it["output_error"], "the failure")
        assert f"{job.address}/model.safetensors: the object store" in status["message"]
        assert not {"model.safetensors", "summary.json"} & set(s3.names(job.address))
        gateway.mend()
        cluster.await_state(job)
    assert len(job.checkpoints()) == 1


def test_a_job_that_ends_in_an_outage_waits_for_the_store(s3, gateway, tmp_path):
    local = make_endless_job(tmp_path, ordering={"sequential": {}}, log_every=100)
    job = s3.stage(local)
    with Cluster(tmp_path) as cluster:
        cluster.start_workers("")
        cluster.submit(job)
        cluster.await_progress(job, 100)
        gateway.refuses = "."
        cluster.run("update", job.name, "max_steps=1")
        await_notice(cluster, job, "cannot save the model yet")
        cluster.run("fetch", job.name, tmp_path / "live.safetensors")
        gateway.mend()
        local.spec["max_steps"] = cluster.await_state(job)["step"]
    assert steps(job) == list(range(100, local.spec["max_steps"] + 1, 100))
    assert distance(job.weights(), load_file(tmp_path / "live.safetensors")) == 0
    assert distance(job.weights(), reference.train(local).weights) < TOLERANCE


def test_a_slow_write_is_no_stall(s3, gateway, tmp_path):
    job = s3.stage(ordered_job(tmp_path))
    gateway.holds = "PUT .*generation-1/model.safetensors"
    with Cluster(tmp_path, "--heartbeat-timeout", "2s", "--stall-timeout", "2s") as cluster:
        cluster.start_workers("")
        cluster.submit(job)
        # The worker gives the request up after 10 s, and the next generation writes again.
        assert cluster.await_state(job)["generation"] == 2
        assert cluster.events(job, "WORKER_LOST") + cluster.events(job, "RECOVERED") == []


def test_a_reboot_loses_no_step(s3, tmp_path):
    job = s3.stage(make_endless_job(tmp_path, checkpoint={"every_steps": 0}, log_every=100))
    with Cluster(tmp_path, *QUICK[:2], "--rejoin-timeout", "10m") as cluster:
        (worker,) = cluster.start_workers("")
        cluster.submit(job)
        heard = cluster.await_progress(job, 100)["step"]
        cluster.coordinator.kill()
        worker.signal(signal.SIGTERM)
        assert worker.wait() == 0
        cluster.start_coordinator()
        cluster.start_worker("next")
        assert wait_for(lambda: steps_loaded(cluster, job), "the recovery")[0] >= heard
        cluster.finish(job)
    assert steps(job) == list(range(100, job.spec["max_steps"] + 1, 100))


def test_a_deleted_output_is_made_again(s3, tmp_path):
    job = s3.stage(make_endless_job(tmp_path, checkpoint={"every_steps": 0}, log_every=100))
    with Cluster(tmp_path) as cluster:
        cluster.start_workers("")
        cluster.submit(job)
        cluster.await_progress(job, 100)
        s3.client.delete_dir(key_of(job.address))
        cluster.finish(job)
    assert job.summary()["steps"] == job.spec["max_steps"]


def test_a_returning_coordinator_leaves_another_runs_result_alone(s3, tmp_path):
    job = s3.stage(make_endless_job(tmp_path, checkpoint={"every_steps": 0}, log_every=100))
    with Cluster(tmp_path, *QUICK) as cluster:
        cluster.start_workers("")
        cluster.submit(job)
        cluster.await_progress(job, 100)
        cluster.coordinator.kill()

        def is_written_later():
            s3.write(f"{job.address}/summary.json", b"{}")
            infos = s3.client.get_file_info(FileSelector(key_of(job.address), recursive=True))
            times = {it.base_name: it.mtime for it in infos}
            return times["summary.json"] > times["opened"]

        wait_for(is_written_later, "the store's next second")
        model = s3.write(f"{job.address}/model.safetensors", b"another run's")
        cluster.start_coordinator()
        cluster.run("update", job.name, "max_steps=1")
        assert "another run has since" in await_notice(cluster, job, "a checkpoint failed")
        assert "another run has since" in cluster.status(job)["output_error"]
        cluster.run("cancel", job.name)
    assert s3.read(model) == b"another run's"


def test_an_object_that_is_replaced_while_it_is_read_is_named(s3, gateway, tmp_path):
    job = s3.stage(ordered_job(tmp_path))
    (address,) = job.spec["data"]["train"]
    gateway.holds = "GET .*test.safetensors"
    with Cluster(tmp_path) as cluster:
        cluster.start_workers("")
        cluster.submit(job)
        wait_for(lambda: gateway.disturbed, "the download")
        s3.write(address, s3.read(address)[:-4] + bytes([1, 0, 0, 0]))
        gateway.mend()
        assert f"{address}: was changed" in cluster.await_state(job, "FAILED")["message"]
