"""Jobs whose files are in a real S3 server, against the same jobs on a disk."""

import gzip
import json
from pathlib import Path

import muster as package
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from safetensors.numpy import load

from tests.harness import models, reference
from tests.harness.checks import assert_matches
from tests.harness.cluster import Cluster, Pool, muster
from tests.harness.credentials import Credentials
from tests.harness.jobs import distance, make_endless_job, make_job, sharded
from tests.storage.gateway import Gateway
from tests.storage.two_graphs import two_graph_job

pytest_plugins = ["tests.storage.s3"]


@pytest.fixture(scope="module")
def pool(s3, tmp_path_factory):
    """Its daemons start after the server, whose settings they inherit."""
    with Pool(tmp_path_factory.mktemp("pool")) as pool:
        yield pool


def contents(job):
    """By name, with the parts that differ from run to run left out."""
    output, found = job.output, {}
    for path in sorted(it for it in output.rglob("*") if it.is_file()):
        parts = path.relative_to(output).parts
        if parts[0] == "checkpoints":
            parts = (parts[1][: len("step-000000000000")], *parts[2:])
        stable = path.suffix == ".safetensors" or path.name in ("order.jsonl", "preprocessing.json")
        if "tfevents" not in path.name:
            found["/".join(parts)] = path.read_bytes() if stable else None
    return found


def losses(job):
    return [(line["step"], line["loss"]) for line in job.lines()]


def assert_same_as_on_disk(pool, s3, job, setup="cpu cpu"):
    stored = pool.run(s3.stage(job), setup)
    pool.run(job, setup)
    assert contents(stored) == contents(job)
    assert losses(stored) == losses(job)
    assert stored.summary()["validation"] == job.summary()["validation"]
    return stored


@pytest.mark.parametrize(
    "fields",
    [
        {"record_order": True},
        {"strategy": sharded()},
        {"strategy": {"diloco": {}}, "period": {"steps": 5}},
        {"strategy": {"fedavg": {}}, "period": {"steps": 5}, "transport": "relay"},
    ],
    ids=["ddp", "sharded", "averaging", "relay"],
)
def test_a_job_and_its_resumption_equal_those_on_a_disk(pool, s3, tmp_path, fields):
    job = make_job(tmp_path, checkpoint={"every_steps": 5, "keep": 3}, **fields)
    stored = assert_same_as_on_disk(pool, s3, job)
    names = [it.name for it in stored.checkpoints()]
    assert [int(name.split("-")[1]) for name in names] == [10, 15, 20]

    resumed = stored.variant("resumed", resume_from=f"{stored.address}/checkpoints/{names[0]}/")
    pool.run(resumed, "cpu cpu")
    assert losses(resumed) == [it for it in losses(job) if it[0] > 10]
    assert distance(resumed.weights(), job.weights()) == 0


@pytest.mark.parametrize("strategy", [{"ddp": {}}, sharded()], ids=["ddp", "sharded"])
def test_checkpoints_share_one_object_of_frozen_weights(pool, s3, tmp_path, strategy):
    case = models.adapter()
    local = case.job(tmp_path, strategy=strategy, checkpoint={"every_steps": 2})
    job = pool.run(s3.stage(local), "cpu cpu")
    frozen = {it for it in s3.names(job.address) if "frozen" in it}
    assert len(frozen) == (2 if "sharded" in strategy else 1)
    package.load(case.module, job.checkpoints()[-1])
    assert np.array_equal(case.module.state_dict()["head.weight"], job.weights()["head.weight"])

    oldest = f"{job.address}/checkpoints/{job.checkpoints()[0].name}"
    resumed = pool.run(job.variant("resumed", resume_from=oldest), "cpu cpu")
    assert resumed.lines()[0]["step"] == 7
    assert distance(resumed.weights(), job.weights()) == 0

    job.spec |= {"overwrite": True}
    pool.run(job, "cpu cpu")
    assert frozen.isdisjoint(s3.names(job.address))


def test_train_resumes_in_place_and_replaces_a_run_only_when_asked(s3, tmp_path):
    local = make_job(tmp_path, ordering={"sequential": {}}, checkpoint={"every_steps": 5})
    job = s3.stage(local)
    # Characters that a request must escape.
    job.spec["output"] += "/a b+c%41=é"
    muster("train", job.write(), "--set", "max_steps=12")
    refused = muster("train", job.write(), check=False)
    assert f"{job.address}/model.safetensors exists from an earlier run" in refused.stderr

    muster("train", job.write(), "--resume-from", job.address, "--overwrite")
    assert_matches(job, reference.train(local))

    s3.write(f"{job.address}/notes.txt", b"mine")
    muster("train", job.write(), "--set", "max_steps=3", "--overwrite")
    assert [line["step"] for line in job.lines()] == [1, 2, 3]
    assert len(job.checkpoints()) == 1
    assert s3.read(f"{job.address}/notes.txt") == b"mine"


@pytest.mark.parametrize("name", ["rows.csv", "rows.csv.gz", "rows.parquet"])
def test_tables(pool, s3, tmp_path, name):
    # Enough rows for several blocks of reading ahead.
    values = np.random.default_rng(0).standard_normal((30_000, 3))
    text = "a,b,y\n" + "".join(f"{a},{b},{y}\n" for a, b, y in values)
    (tmp_path / "rows.csv").write_text(text)
    (tmp_path / "rows.csv.gz").write_bytes(gzip.compress(text.encode(), 1))
    pq.write_table(pa.table(dict(zip("aby", values.T, strict=True))), tmp_path / "rows.parquet")
    job = make_job(tmp_path, (2, 1), loss="mse")
    job.spec["data"] = {"train": [name], "label": "y", "standardize": True}
    assert_same_as_on_disk(pool, s3, job, "cpu")


def test_files_of_many_parts_and_data_beyond_the_resident_limit(pool, s3, tmp_path):
    job = make_job(tmp_path, (1024, 3000, 3), rows=17_000, max_steps=3)
    assert (tmp_path / "train.safetensors").stat().st_size > 64 << 20
    stored = assert_same_as_on_disk(pool, s3, job, "cpu")
    assert len(s3.read(f"{stored.address}/model.safetensors")) > 10 << 20


@pytest.mark.parametrize(
    "fields", [{}, {"strategy": {"fedavg": {}}, "period": {"steps": 2}, "transport": "relay"}]
)
def test_an_exported_model_and_eval_of_its_output(pool, s3, tmp_path, fields):
    job = two_graph_job(tmp_path, **fields)
    stored = assert_same_as_on_disk(pool, s3, job)
    assert "muster-graph.eval.pt2" in s3.names(stored.address)
    result = muster("eval", stored.address, stored.spec["data"]["validation"][0], "--json")
    assert json.loads(result.stdout)["loss"] == pytest.approx(
        job.summary()["validation"]["loss"], abs=1e-6
    )


def test_eval_and_predict(pool, s3, tmp_path):
    job = make_job(tmp_path, checkpoint={"keep_best": True})
    stored = assert_same_as_on_disk(pool, s3, job, "cpu")
    there, here = (it.spec["data"]["validation"][0] for it in (stored, job))
    assert (
        muster("eval", f"{stored.address}/", there, "--best").stdout
        == muster("eval", job.output, here, "--best").stdout
    )
    target = f"{stored.prefix}/classes.csv"
    muster("predict", stored.address, there, "--output", target)
    assert s3.read(target).decode() == muster("predict", job.output, here).stdout
    again = muster("predict", stored.address, there, "--output", target, check=False)
    assert "exists; replace it with --overwrite" in again.stderr
    missing = muster("eval", f"{stored.prefix}/nothing", there, check=False)
    assert (missing.returncode, "nothing: does not exist" in missing.stderr) == (1, True)


def test_fetch_from_and_to_the_store(pool, s3, tmp_path):
    cluster = pool.cluster("cpu")
    job = s3.stage(make_endless_job(tmp_path, checkpoint={"every_steps": 0}), "fetched")
    target = f"{job.prefix}/weights.safetensors"
    cluster.submit(job)
    cluster.await_progress(job)
    cluster.run("fetch", job.name, tmp_path / "live.safetensors")
    assert set(load((tmp_path / "live.safetensors").read_bytes())) == {"weight", "bias"}
    cluster.finish(job)
    cluster.run("fetch", job.name, target)
    # One that fails leaves the object as it was.
    assert cluster.run("fetch", "nobody", target, "--overwrite", check=False).returncode == 1
    assert distance(load(s3.read(target)), job.weights()) == 0


def test_a_site_keeps_its_private_data_in_the_store(s3, tmp_path):
    local = make_job(tmp_path, strategy={"fedavg": {}}, period={"steps": 5})
    stored = s3.stage(local)
    with Cluster(tmp_path) as cluster:
        for job in (local, stored):
            site = f"site-{job.name}"
            cluster.start_worker(
                site, flags=["--private-data", f"a={job.spec['data']['train'][0]}"]
            )
            job.spec["data"] = {"private": {"name": "a", "sites": [site]}, "classes": 3}
            cluster.run("submit", job.write(), "--wait")
    assert contents(stored) == contents(local)


def test_https_needs_a_certificate_from_a_known_authority(s3, tmp_path, monkeypatch):
    local = make_job(tmp_path, (1024, 3000, 3), rows=20, max_steps=1)
    job = s3.stage(local)
    credentials = Credentials(tmp_path / "keys")
    with Gateway(s3.port, credentials) as gateway:
        monkeypatch.setenv("AWS_ENDPOINT_URL", gateway.url)
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
        assert "certificate" in muster("train", job.write(), check=False).stderr
        assert gateway.requests == []
        monkeypatch.setenv("AWS_CA_BUNDLE", str(credentials.ca))
        muster("train", job.write())
    muster("train", local.write())
    assert contents(job) == contents(local)


def test_a_second_coordinator_stays_out_of_a_live_output(pool, s3, tmp_path):
    first = pool.cluster("cpu")
    job = s3.stage(make_job(tmp_path, workers={"min": 9}), "waiting")
    rival = job.variant("rival", output=job.address + "/")
    first.submit(job)
    assert "job waiting is using" in first.refusal(rival)
    with Cluster(tmp_path) as second:
        assert f"another job is using {job.address}" in second.refusal(rival)
        assert len(s3.names(job.address)) == 1
        first.run("cancel", job.name)
        second.submit(rival)


def test_a_missing_bucket_or_object_is_named(pool, s3, tmp_path):
    cluster = pool.cluster("cpu")
    job = s3.stage(make_job(tmp_path))
    nowhere, absent = "s3://nowhere/a.safetensors", f"{job.prefix}/absent.safetensors"
    for changes, expected in [
        ({"output": nowhere}, f"output: {nowhere}: the bucket nowhere does not exist"),
        ({"data": {"train": [nowhere]}}, f"{nowhere}: the bucket nowhere does not exist"),
        ({"data": {"train": [absent]}}, f"{absent}: no such file"),
        ({"resume_from": absent}, f"resume_from: {absent} does not exist"),
        ({"output": job.spec["data"]["train"][0]}, "is a file, not a folder"),
    ]:
        assert expected in cluster.refusal(job.variant("bad", **changes), "--wait")


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("AWS_SECRET_ACCESS_KEY=wrong-hunter2", "denies access; check AWS_ACCESS_KEY_ID"),
        ("AWS_ACCESS_KEY_ID=nobody", "denies access; check AWS_ACCESS_KEY_ID"),
        ("AWS_MAX_ATTEMPTS=many", "AWS_MAX_ATTEMPTS must be a number"),
        ("AWS_ENDPOINT_URL=http://me:hunter2@127.0.0.1:{port}", "AWS_ENDPOINT_URL must be"),
    ],
)
def test_wrong_settings_are_explained_without_secrets(s3, tmp_path, setting, expected):
    job = s3.stage(make_job(tmp_path))
    launcher = ["env", setting.format(port=s3.port)]
    at_coordinator = muster("train", job.write(), check=False, launcher=launcher).stderr
    with Cluster(tmp_path) as cluster:
        cluster.start_worker("w0", launcher=launcher)
        at_worker = cluster.refusal(job, "--wait")
        logs = "".join(daemon.log for daemon in cluster.daemons)
    assert f"output: {job.address}: " in at_coordinator
    assert "output: worker w0: " in at_worker
    assert expected in at_coordinator
    assert expected in at_worker
    for secret in (s3.environment["AWS_SECRET_ACCESS_KEY"], "hunter2"):
        assert secret not in at_coordinator + at_worker + logs


@pytest.mark.parametrize(
    "address",
    ["s3://me:hunter2@muster/a.csv", "s3://me:hun/hunter2@muster", "s3://muster/a.csv?key=hunter2"],
)
def test_an_address_with_a_secret_is_refused_and_not_repeated(pool, s3, tmp_path, address):
    cluster = pool.cluster("cpu")
    job = pool.run(make_job(tmp_path), "cpu")
    rows = job.spec["data"]["validation"][0]
    coordinator = ["--coordinator", cluster.address]
    for command in [
        ["submit", job.variant("bad", data={"train": [address]}).write(), *coordinator],
        ["submit", job.write(), "--output", address, *coordinator],
        ["submit", job.write(), "--resume-from", address, *coordinator],
        ["fetch", job.name, address, *coordinator],
        ["eval", address, rows],
        ["eval", job.output, address],
        ["predict", job.output, rows, "--output", address],
    ]:
        result = muster(*command, check=False)
        assert "with no user, password, port or options" in result.stderr, command
        assert "hunter2" not in result.stdout + result.stderr


def test_only_a_job_in_the_store_starts_the_client(s3, tmp_path):
    def sdk_threads(daemon):
        tasks = psutil.Process(daemon.process.pid).threads()
        names = [Path(f"/proc/{daemon.process.pid}/task/{it.id}/comm") for it in tasks]
        return [it for it in names if it.exists() and it.read_text().startswith("Aws")]

    job = make_job(tmp_path)
    with Cluster(tmp_path) as cluster:
        cluster.start_workers("")
        cluster.run("submit", job.write(), "--wait")
        assert not any(map(sdk_threads, cluster.daemons))
        cluster.run("submit", s3.stage(job).write(), "--wait")
        assert all(map(sdk_threads, cluster.daemons))
        cluster.coordinator.process.terminate()
        assert cluster.coordinator.wait() == 0
