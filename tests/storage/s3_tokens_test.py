"""Token files in S3 that are too many to be copied, and are read as their rows are needed."""

import re
import time

import numpy as np
import pytest
from safetensors.numpy import save

from tests.harness import models
from tests.harness.cluster import Cluster, wait_for
from tests.harness.faults import QUICK, messages
from tests.harness.jobs import TOLERANCE, distance
from tests.storage.gateway import Gateway

pytest_plugins = ["tests.storage.s3"]

# Of a row's tokens and the next one, as uint16.
ROW_BYTES = 2 * (models.LENGTH + 1)


@pytest.fixture
def gateway(s3, monkeypatch):
    """The daemons go through it, and give a request up at once."""
    with Gateway(s3.port) as relay:
        monkeypatch.setenv("AWS_ENDPOINT_URL", relay.url)
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
        # It holds under half of the usual job's rows, so that such a job never stops fetching.
        monkeypatch.setenv("MUSTER_S3_CACHE_MIB", "1")
        yield relay


@pytest.fixture
def cluster(gateway, tmp_path):
    with Cluster(tmp_path, *QUICK) as own:
        yield own


def stream(seed, tokens=2000, masked=False):
    random = np.random.default_rng(seed)
    tensors = {"tokens": random.integers(1, models.VOCABULARY, tokens, np.uint16)}
    return save(tensors | ({"mask": random.random(tokens) < 0.8} if masked else {}))


def write_source(s3, folder, contents):
    """Writes the same files into the folder and below a prefix, which it returns."""
    folder.mkdir()
    prefix = s3.new_prefix()
    for index, content in enumerate(contents):
        path = folder / f"part-{index}.safetensors"
        path.write_bytes(content)
        s3.upload(path, prefix)
    return prefix


def jobs(s3, folder, contents=None, **fields):
    """Returns one job on a folder of token files, and the same on their prefix in S3."""
    prefix = write_source(s3, folder / "web", contents or [stream(it) for it in range(40)])
    local = models.transformer().job(folder, ordering={"reshuffle": {}}, **fields)
    local.spec["data"] = {"train": [str(folder / "web")]}
    return local, local.variant("remote", data={"train": [prefix]})


def train(cluster, job):
    cluster.run("submit", job.write(), "--wait")
    return job.weights()


def sizes_fetched(gateway):
    ranges = [re.search(rb"(?i)range: bytes=(\d+)-(\d+)", head) for head in gateway.heads]
    return [int(it[2]) - int(it[1]) + 1 for it in ranges if it]


def test_over_a_thousand_files_cost_their_headers_and_the_rows_used(s3, gateway, cluster, tmp_path):
    files, steps = 1100, 10
    local, remote = jobs(s3, tmp_path, [stream(it) for it in range(files)], max_steps=steps)
    cluster.start_workers("")
    assert distance(train(cluster, remote), train(cluster, local)) == 0
    sizes = sizes_fetched(gateway)
    # The first file is also read to see what it holds.
    assert sorted(it for it in sizes if it > 2 * ROW_BYTES) == [512] * files + [len(stream(0))]
    # Four steps are read ahead, and some dozens of rows try the model out.
    rows = sum(it for it in sizes if it <= 2 * ROW_BYTES) / ROW_BYTES
    assert 0.9 * 8 * steps <= rows <= 8 * (steps + 4) + 80


def test_a_mix_of_disk_and_s3_survives_a_killed_worker(s3, cluster, tmp_path):
    contents = [stream(it, 50 + it, masked=it % 2 == 0) for it in range(40)]
    local, remote = jobs(s3, tmp_path, contents, workers={"max": 2})
    (tmp_path / "code.safetensors").write_bytes(stream(99, 100, masked=True))
    for job in (local, remote):
        web = f"{job.spec['data']['train'][0]}/part-*.safetensors"
        mix = [{"train": web, "weight": 0.7}, {"train": "code.safetensors", "weight": 0.3}]
        job.spec["data"] = {"mix": mix, "validation": web}
    cluster.start_workers("", "exchange:5:kill")
    disturbed = train(cluster, remote)
    assert cluster.unfired_faults() == []
    assert distance(disturbed, train(cluster, local)) < TOLERANCE
    losses = [job.summary()["validation"]["loss"] for job in (local, remote)]
    assert losses[0] == pytest.approx(losses[1], abs=TOLERANCE)


def test_an_outage_is_waited_out_and_the_job_can_pause_in_it(s3, gateway, cluster, tmp_path):
    local, remote = jobs(s3, tmp_path, max_steps=10**9, workers={"min": 2})
    cluster.start_workers("", "")
    cluster.submit(remote)
    cluster.await_progress(remote)
    gateway.refuses = "."
    notice = wait_for(
        lambda: [it for it in messages(cluster, remote, "NOTICE") if "waiting for the data" in it],
        "the notice",
    )
    assert f"the object store at {gateway.url} does not answer" in notice[0]
    # The workers keep asking for longer than a job may stall.
    start = time.monotonic()
    wait_for(lambda: time.monotonic() > start + 5, "the stall time-out to pass")
    before = len(gateway.disturbed)
    wait_for(lambda: len(gateway.disturbed) > before, "another try")
    assert cluster.status(remote)["generation"] == 1

    cluster.run("pause", remote.name)
    cluster.await_job(
        remote, lambda it: it.get("checkpoint", {}).get("step") == it["step"], "a save"
    )
    cluster.run("resume", remote.name)
    cluster.await_job(remote, lambda it: it["generation"] > 1, "the next generation")
    gateway.mend()
    cluster.await_progress(remote)
    local.spec["max_steps"] = cluster.finish(remote, 5)["step"]
    assert cluster.events(remote, "WORKER_LOST") == []
    assert distance(remote.weights(), train(cluster, local)) == 0


def test_a_job_can_be_cancelled_while_the_store_is_silent(s3, gateway, cluster, tmp_path):
    local, remote = jobs(s3, tmp_path, max_steps=10**9)
    cluster.start_workers("")
    cluster.submit(remote)
    cluster.await_progress(remote)
    gateway.holds = "GET"
    wait_for(lambda: len(gateway.disturbed) >= 8, "a step's requests")
    cluster.run("cancel", remote.name)
    local.spec["max_steps"] = 2
    train(cluster, local)
    assert cluster.status(remote)["state"] == "CANCELLED"


def test_a_replaced_object_fails_the_job_at_its_last_clean_step(s3, cluster, tmp_path):
    local, remote = jobs(s3, tmp_path, max_steps=10**9)
    cluster.start_workers("")
    cluster.submit(remote)
    cluster.await_progress(remote)
    address = s3.write(f"{remote.spec['data']['train'][0]}/part-7.safetensors", stream(99))
    status = cluster.await_state(remote, "FAILED")
    assert status["message"].startswith(f"{address}: was changed")

    local.spec["max_steps"] = status["step"] + 3
    resumed = remote.variant(
        "resumed", resume_from=str(remote.output), max_steps=local.spec["max_steps"]
    )
    assert "the data differs" in cluster.refusal(resumed, "--wait")
    s3.write(address, stream(7))
    assert distance(train(cluster, resumed.variant("again")), train(cluster, local)) == 0


def test_a_token_beyond_the_vocabulary_is_named_before_it_is_trained_on(s3, cluster, tmp_path):
    contents = [stream(it, 10 * models.LENGTH + 1) for it in range(40)]
    contents[2] = contents[2][:-2] + np.uint16(models.VOCABULARY).tobytes()
    _, remote = jobs(s3, tmp_path, contents)
    remote.spec["ordering"] = {"sequential": {}}
    cluster.start_workers("")
    cluster.submit(remote)
    status = cluster.await_state(remote, "FAILED")
    assert "part-2.safetensors: token 90 (from 0): 37 is not" in status["message"]
    # It is in the thirtieth row.
    assert status["step"] == 3


def test_a_checkpoint_that_has_the_checksum_of_all_tokens_resumes(s3, cluster, tmp_path):
    """Earlier releases wrote such checkpoints for S3 too."""
    local, remote = jobs(s3, tmp_path)
    cluster.start_workers("")
    first = local.variant("first", max_steps=4)
    train(cluster, first)
    remote.spec["resume_from"] = str(first.output)
    assert distance(train(cluster, remote), train(cluster, local)) == 0
    s3.write(f"{remote.spec['data']['train'][0]}/part-7.safetensors", stream(99))
    assert "the data differs" in cluster.refusal(remote.variant("changed"), "--wait")


def test_a_few_small_files_are_copied_and_need_no_store_afterwards(s3, gateway, cluster, tmp_path):
    _, remote = jobs(s3, tmp_path, [stream(it) for it in range(32)], max_steps=10**9)
    cluster.start_workers("")
    cluster.submit(remote)
    cluster.await_progress(remote)
    gateway.refuses = "."
    cluster.finish(remote)
    assert gateway.disturbed == []
