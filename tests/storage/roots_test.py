"""--data-root and --output-root, on daemons that have one folder of each."""

import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.harness import reference
from tests.harness.checks import assert_matches
from tests.harness.cluster import Cluster
from tests.harness.faults import messages
from tests.harness.jobs import make_endless_job, make_job
from tests.storage.two_graphs import two_graph_job

pytest_plugins = ["tests.storage.s3"]

NOT_READ = "does not lead below a --data-root or an --output-root of"
NOT_WRITTEN = "does not lead below an --output-root of"
RELAY = {"strategy": {"fedavg": {}}, "period": {"steps": 5}, "transport": "relay"}


@pytest.fixture
def job(tmp_path):
    """Within the roots. data-2 is outside them, and holds the same files."""
    for name in ("data", "runs", "outside"):
        (tmp_path / name).mkdir()
    made = make_job(
        tmp_path / "data", output=str(tmp_path / "runs/job"), ordering={"sequential": {}}
    )
    shutil.copytree(tmp_path / "data", tmp_path / "data-2")
    return made


def roots(folder):
    return [f"--data-root={folder}/data", f"--output-root={folder}/runs"]


@contextmanager
def pool(folder, coordinator=(), worker=()):
    with Cluster(folder, *coordinator) as cluster:
        cluster.start_worker("w0", flags=worker)
        yield cluster


def test_a_job_within_the_roots_trains_and_resumes(tmp_path, job):
    (tmp_path / "alias").symlink_to(tmp_path)
    (tmp_path / "data/link.safetensors").symlink_to("../data/train.safetensors")
    job.spec["data"]["train"] = [str(tmp_path / "data/link.safetensors")]
    flags = ["--data-root", "/nonexistent", *roots(tmp_path / "alias")]
    first = job.variant("first", max_steps=7, output=str(tmp_path / "runs/a/b"))
    resumed = job.variant("resumed", resume_from=str(first.output), output=str(tmp_path / "runs/c"))
    with pool(tmp_path, flags, flags) as cluster:
        for it in (job, first, resumed):
            cluster.run("submit", it.write(), "--wait")
        cluster.run("fetch", job.name, tmp_path / "fetched.safetensors")
    assert_matches(job, reference.train(job))
    assert resumed.lines()[0]["step"] == 8


def test_a_worker_refuses_each_input_alike_whether_or_not_it_exists(tmp_path, job):
    (tmp_path / "data/there.safetensors").symlink_to(tmp_path / "data-2/train.safetensors")
    (tmp_path / "data/gone.safetensors").symlink_to(tmp_path / "data-2/gone.safetensors")
    (tmp_path / "data/up").symlink_to("..")
    paths = [
        "data-2/train.safetensors",
        "data-2/gone.safetensors",
        "data/there.safetensors",
        "data/gone.safetensors",
        "data/up/data-2/train.safetensors",
        "data/../data-2/train.safetensors",
    ]
    data, model = job.spec["data"], job.spec["model"]
    with pool(tmp_path, worker=roots(tmp_path)) as cluster:
        for name in paths:
            path, shown = f"{tmp_path}/{name}", f"{tmp_path}/{name.removeprefix('data/../')}"
            for field, changes in {
                "data.train": {"data": {"train": [*data["train"], path]}},
                "data.validation": {"data": data | {"validation": [path]}},
                "data.mix.0.train": {"data": {"mix": [{"train": [path], "weight": 1}]}},
                "model.initial_weights": {"model": model | {"initial_weights": path}},
                "model.exported.path": {"model": {"exported": {"path": path}}},
                "resume_from": {"resume_from": path},
            }.items():
                message = cluster.refusal(job.variant("bad", **changes), "--wait")
                assert message.endswith(f"{field}: {shown}: {NOT_READ} muster-worker\n")


def test_an_output_must_be_below_an_output_root(tmp_path, job):
    (tmp_path / "runs/link").symlink_to(tmp_path / "outside")
    outputs = [f"{tmp_path}/{it}" for it in ("outside/a", "data/a", "runs-2", "runs/link/a")]
    with pool(tmp_path, worker=roots(tmp_path)) as cluster:
        for output in outputs:
            message = cluster.refusal(job.variant("bad", output=output), "--wait")
            assert f"output: {output}: {NOT_WRITTEN} muster-worker" in message


def test_the_coordinator_refuses_at_submission(tmp_path, job):
    outside = tmp_path / "outside"
    weights = f"{tmp_path}/data-2/start.safetensors"
    with Cluster(tmp_path, *roots(tmp_path)) as cluster:
        for changes, expected in [
            ({"output": f"{outside}/a"}, f"output: {outside}/a: {NOT_WRITTEN}"),
            ({"output": f"{tmp_path}/state"}, f"output: {tmp_path}/state: {NOT_WRITTEN}"),
            ({"resume_from": str(outside)}, f"resume_from: {outside}: {NOT_READ}"),
            (
                RELAY | {"model": job.spec["model"] | {"initial_weights": weights}},
                f"model.initial_weights: {weights}: {NOT_READ}",
            ),
        ]:
            assert f"{expected} muster-coordinator" in cluster.refusal(
                job.variant("bad", **changes)
            )
        job.output.mkdir()
        for name in ("metrics.jsonl", "summary.json", "checkpoints"):
            (job.output / name).symlink_to(outside / name)
            assert f"output: {job.output}/{name}: {NOT_WRITTEN}" in cluster.refusal(job)
            (job.output / name).unlink()
        # It does not open the data, so that is for the workers to refuse.
        cluster.submit(job.variant("far", data={"train": [f"{outside}/rows.csv"]}))
    assert list(outside.iterdir()) == []


def test_links_made_in_a_live_output_are_not_followed(tmp_path, job):
    job = make_endless_job(job.folder, output=job.spec["output"], checkpoint={"every_steps": 0})
    with pool(tmp_path, roots(tmp_path), roots(tmp_path)) as cluster:
        cluster.submit(job)
        cluster.await_progress(job)
        (job.output / "checkpoints").symlink_to(tmp_path / "outside")
        (job.output / "link").symlink_to(tmp_path / "outside/metrics.jsonl")
        (job.output / "link").replace(job.output / "metrics.jsonl")
        failed = cluster.run("checkpoint", job.name, check=False)
        assert f"{NOT_WRITTEN} muster-worker" in failed.stderr
        cluster.await_job(
            job,
            lambda _: any(
                "metrics.jsonl: does not lead" in it for it in messages(cluster, job, "NOTICE")
            ),
            "a notice",
        )
    assert list((tmp_path / "outside").iterdir()) == []


@pytest.mark.parametrize("fields", [{}, RELAY], ids=["shared", "relay"])
def test_links_in_a_checkpoint_are_not_followed(tmp_path, job, fields):
    job.spec |= fields
    with pool(tmp_path, roots(tmp_path), roots(tmp_path)) as cluster:
        cluster.run("submit", job.write(), "--wait")
        (checkpoint,) = job.checkpoints()
        link = checkpoint / "model.safetensors"
        moved = link.rename(tmp_path / "outside/model.safetensors")
        link.symlink_to(moved)
        resumed = job.variant("resumed", resume_from=str(checkpoint), output=f"{job.output}-2")
        with_target = cluster.refusal(resumed, "--wait")
        moved.unlink()
        assert cluster.refusal(resumed, "--wait") == with_target
    assert f"resume_from: {link}: {NOT_READ}" in with_target


def test_the_evaluation_graph_beside_an_archive_is_within_the_roots_too(tmp_path, job):
    exported = two_graph_job(job.folder, output=job.spec["output"])
    (link,) = job.folder.glob("*.eval.pt2")
    link.symlink_to(link.rename(tmp_path / "outside" / link.name))
    with pool(tmp_path, worker=roots(tmp_path)) as cluster:
        assert f"{link}: {NOT_READ}" in cluster.refusal(exported, "--wait")


def test_private_data_needs_no_root(tmp_path, job):
    private = tmp_path / "data-2/train.safetensors"
    (tmp_path / "site").mkdir()
    flags = [f"--data-root={tmp_path}/site", f"--private-data=rows={private}"]
    job.spec |= RELAY | {"data": {"private": {"name": "rows", "sites": ["w0"]}, "classes": 3}}
    with pool(tmp_path, roots(tmp_path), flags) as cluster:
        cluster.run("submit", job.write(), "--wait")
        assert job.summary()["steps"] == 20


def test_prefixes_in_s3_as_roots(s3, tmp_path, job):
    stored = s3.stage(job)
    prefix = stored.prefix
    flags = [f"--data-root={prefix}/in/", f"--output-root={prefix}/out"]
    beside = s3.upload(Path(job.spec["data"]["train"][0]), f"{prefix}/in-2")
    with pool(tmp_path, flags, flags) as cluster:
        cluster.run("submit", stored.write(), "--wait")
        for changes, expected in [
            ({"data": {"train": [beside]}}, f"data.train: {beside}: {NOT_READ}"),
            ({"data": job.spec["data"]}, f"train.safetensors: {NOT_READ}"),
            ({"output": f"{prefix}/in/a"}, f"output: {prefix}/in/a: {NOT_WRITTEN}"),
            ({"output": f"{prefix}/out/../a"}, 'no part that is empty, "." or ".."'),
            ({"output": f"{prefix}/out/..\\a"}, "may have no \\"),
        ]:
            assert expected in cluster.refusal(stored.variant("bad", **changes), "--wait")
    assert_matches(stored, reference.train(job))
