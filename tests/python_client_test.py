"""muster.Client against a real pool."""

import json
import os

import muster
import pytest
import torch
from safetensors.torch import load_file

from tests.harness.cluster import BIN, Cluster, wait_for
from tests.harness.credentials import Credentials
from tests.harness.jobs import make_endless_job, make_job, write_rows

pytest_plugins = ["tests.harness.fixtures"]


@pytest.fixture(autouse=True)
def _with_programs(monkeypatch):
    monkeypatch.setenv("PATH", f"{BIN}:{os.environ['PATH']}")


@pytest.fixture
def client(pool):
    with muster.Client(pool.cluster("cpu").address) as connected:
        yield connected
        for job in connected.jobs():
            if not job.status().ended:
                job.cancel()
            job.delete()


def test_a_job_is_steered_to_its_end(client, tmp_path):
    files = make_endless_job(tmp_path, checkpoint={"every_steps": 0})
    job = client.submit(files.write(), optimizer={"learning_rate": 0.01, "clip_norm": 5})
    assert next(status for status in job.watch() if status.step > 0).workers == ["w0"]
    assert [it["job"] for it in client.workers()] == [job.name]
    with pytest.raises(TimeoutError, match="has not ended"):
        job.wait(0.05, progress=False)

    step = job.pause().step
    saved = job.checkpoint()
    torch.testing.assert_close(job.fetch(), load_file(f"{saved}/model.safetensors"), rtol=0, atol=0)
    changes = {"optimizer.learning_rate": 3e-4, "optimizer.clip_norm": None, "max_steps": step + 30}
    assert "clip_norm" not in job.update(changes).spec["optimizer"]
    with pytest.raises(muster.Error, match="batch_size: cannot be changed") as caught:
        job.update({"batch_size": 4})
    assert caught.value.code == "INVALID_ARGUMENT"
    job.resume()

    assert client.job(job.name).wait() == files.summary()
    assert job.metrics() == files.lines()
    assert job.metrics()[-1]["learning_rate"] == 3e-4
    torch.testing.assert_close(job.fetch(), load_file(files.output / "model.safetensors"))
    assert {"serving job job"} < {line["message"] for line in job.logs()}


def test_an_old_handle_leaves_a_later_job_of_its_name_alone(client, tmp_path):
    files = make_endless_job(tmp_path, overwrite=True).write()
    old = client.submit(files)
    old.cancel()
    old.delete()
    new = client.submit(files)
    with pytest.raises(muster.Error, match="another job now has its name"):
        old.cancel()
    assert not new.status().ended


def test_the_weights_of_a_mix_are_changed_by_number(client, tmp_path):
    files = make_endless_job(tmp_path)
    other = write_rows(tmp_path / "other.safetensors", 50, 7, 3, "mse", seed=5)
    sources = [{"train": files.spec["data"]["train"], "weight": 1}, {"train": other, "weight": 3}]
    job = client.submit(files.spec, data={"mix": sources}, output=files.output)
    mix = job.update({"data.mix.1.weight": 2}).spec["data"]["mix"]
    assert [source["weight"] for source in mix] == [1, 2]


def test_errors_carry_the_jobs_message(client, tmp_path):
    files = make_job(tmp_path)
    failing = client.submit(files.write(), data={"train": tmp_path / "missing.csv", "label": "y"})
    with pytest.raises(muster.JobError, match=r"job job failed: .*missing\.csv") as caught:
        failing.wait()
    assert caught.value.message == failing.status().message
    with pytest.raises(muster.Error, match="a job named job exists"):
        client.submit(files.write())
    with pytest.raises(muster.Error, match="no job is named other"):
        client.job("other")

    waiting = client.submit(files.variant("waiting", workers={"min": 9}).write())
    waiting.cancel()
    with pytest.raises(muster.JobError, match="job waiting was cancelled"):
        waiting.wait()
    assert waiting.metrics() == []


def test_a_job_never_gives_the_files_of_a_later_run(client, tmp_path):
    files = make_job(tmp_path)
    first = client.submit(files.write())
    first.wait()
    assert first.validations() == files.lines("validation.jsonl")
    best = min(first.validations(), key=lambda line: line["loss"])
    assert first.status().best_validation == best
    client.submit(files.write(), name="second", overwrite=True).wait()
    with pytest.raises(muster.Error, match="the files of job job are no longer in"):
        first.metrics()


def test_it_shows_its_credentials_and_outlasts_a_restart(tmp_path, monkeypatch):
    keys = Credentials(tmp_path / "keys", mutual=True)
    tls = {"tls_ca": keys.ca, "tls_cert": keys.cert, "tls_key": keys.key}
    files = make_job(tmp_path)
    with Cluster(tmp_path, credentials=keys) as cluster:
        for token, code in [
            ("wrong", "UNAUTHENTICATED"),
            (keys.tokens["reader"], "PERMISSION_DENIED"),
        ]:
            with (
                muster.Client(cluster.address, token=token, **tls) as refused,
                pytest.raises(muster.Error) as caught,
            ):
                refused.submit(files.write())
            assert caught.value.code == code

        monkeypatch.setenv("MUSTER_COORDINATOR", cluster.address)
        monkeypatch.setenv("MUSTER_TOKEN_FILE", str(keys.token_file("operator")))
        with muster.Client(**tls) as client:
            statuses = client.submit(files.write()).watch()
            assert next(statuses).state == "PENDING"
            cluster.coordinator.kill()
            cluster.start_coordinator()
            cluster.start_worker("w")
            assert list(statuses)[-1].state == "SUCCEEDED"
            wait_for(lambda: client.workers()[0]["state"] == "IDLE", "an idle worker")
            client.drain("w")
            assert json.loads(cluster.run("workers", "--json").stdout)["workers"] == []


def test_a_token_does_not_leave_the_machine_in_the_clear():
    with pytest.raises(ValueError, match="in the clear"):
        muster.Client("coordinator.invalid:7470", token="secret")
