"""Checkpoints whose tensors are in several files."""

import json
import shutil

import muster as package
import pytest
import torch
from safetensors.numpy import load_file

from tests.harness import eager, models, reference
from tests.harness.cluster import muster, wait_for
from tests.harness.faults import assert_undisturbed, elastic_job, steps_loaded
from tests.harness.jobs import TOLERANCE, Job, distance, make_endless_job, sharded

pytest_plugins = ["tests.harness.fixtures"]

# Enough to be written in the background.
WIDTHS = (7, 400, 400, 3)


def background_job(folder, workers, **fields):
    job = elastic_job(folder, workers, widths=WIDTHS, checkpoint={"every_steps": 5}, **fields)
    job.spec["optimizer"] = {"learning_rate": 0.01, "sgd": {"momentum": 0.9}}
    return job


def names_in(folder):
    return sorted(it.name for it in folder.iterdir())


def loaded(module, checkpoint):
    package.load(module, checkpoint)
    return {name: it.numpy() for name, it in module.state_dict().items()}


@pytest.mark.parametrize(
    ("redundancy", "faults", "loads"),
    [
        pytest.param(1, ("checkpoint:10:kill", "", ""), [], id="the first writer"),
        pytest.param(1, ("", "checkpoint:10:freeze", ""), [], id="a frozen writer"),
        pytest.param(0, ("", "", "checkpoint:10:kill"), [5], id="a shard without a copy"),
    ],
)
def test_a_loss_in_a_checkpoint_leaves_no_part_of_it(cluster, tmp_path, redundancy, faults, loads):
    job = background_job(tmp_path, 3, strategy=sharded(3, redundancy))
    job.spec["checkpoint"]["keep"] = 9
    cluster.start_workers(*faults)
    cluster.submit(job)
    cluster.await_state(job)
    assert_undisturbed(cluster, job)
    assert steps_loaded(cluster, job) == loads
    assert sorted((job.output / "checkpoints").iterdir()) == job.checkpoints()
    assert not list(job.output.glob("checkpoints/step-*10-*.1"))
    for checkpoint in job.checkpoints():
        files = json.loads((checkpoint / "manifest.json").read_text())["files"]
        assert names_in(checkpoint) == sorted(["manifest.json", *(it["name"] for it in files)])


def test_the_next_commit_removes_what_dead_writers_have_left(cluster, tmp_path):
    job = background_job(tmp_path, 1, strategy=sharded(), max_steps=10**9)
    job.spec["checkpoint"] = {"every_steps": 0}
    (worker,) = cluster.start_workers("checkpoint:any:kill")
    cluster.submit(job)
    cluster.await_progress(job)
    cluster.run("update", job.name, "checkpoint.every_steps=50", "checkpoint.keep=1000")
    worker.wait()
    (torn,) = (job.output / "checkpoints").iterdir()
    assert names_in(torn) == ["model.0.safetensors"]
    cluster.start_worker("w0")
    wait_for(lambda: not torn.exists(), "its removal")
    assert job.checkpoints()


def test_a_checkpoint_needs_no_coordinator(cluster, tmp_path):
    job = background_job(tmp_path, 2, strategy=sharded(3, 0), max_steps=10**9)
    job.spec["checkpoint"] = {"every_steps": 0, "every_seconds": 0.2}
    workers = cluster.start_workers("", "")
    cluster.submit(job)
    cluster.await_progress(job)
    cluster.coordinator.kill()
    before = set(job.output.glob("checkpoints/*"))
    whole = "checkpoints/*/unconfirmed.binpb"
    wait_for(lambda: len({it.parent for it in job.output.glob(whole)} - before) > 1, "two more")
    for worker in workers:
        worker.kill()
    cluster.start_coordinator()
    cluster.start_worker("w0")
    cluster.start_worker("w1")
    (step,) = wait_for(lambda: steps_loaded(cluster, job), "the recovery")
    assert step > max((int(it.name.split("-")[1]) for it in before), default=0)


def test_every_reader_takes_a_copy_of_a_sharded_checkpoint(pool, tmp_path):
    case = models.lstm()
    job = pool.run(case.job(tmp_path, strategy=sharded()), "cpu cpu")
    copy = shutil.copytree(job.checkpoints()[-1], tmp_path / "copy")
    assert "model.safetensors" not in names_in(copy)
    assert distance(loaded(case.module, copy), job.weights()) == 0

    result = json.loads(muster("eval", copy, tmp_path / "test.safetensors", "--json").stdout)
    assert result["loss"] == pytest.approx(job.summary()["validation"]["loss"], rel=1e-5)

    started = job.variant("started", strategy={"fedavg": {}}, period={"steps": 2}, max_steps=2)
    started.spec |= {"transport": "relay", "optimizer": {"learning_rate": 0, "sgd": {}}}
    started.spec["model"]["initial_weights"] = str(copy / "model.safetensors")
    assert distance(pool.run(started, "cpu cpu").weights(), job.weights()) == 0


def test_fetch_joins_the_pieces_of_an_ended_job(cluster, tmp_path):
    job = make_endless_job(
        tmp_path, strategy=sharded(), workers={"min": 2}, ordering={"sequential": {}}
    )
    cluster.start_workers("", "")
    cluster.submit(job)
    cluster.await_progress(job)
    cluster.run("checkpoint", job.name)
    cluster.run("cancel", job.name)
    cluster.run("fetch", job.name, tmp_path / "fetched.safetensors")
    step = cluster.status(job)["checkpoint"]["step"]
    expected = reference.train(job.variant("expected", max_steps=step)).weights
    assert distance(load_file(tmp_path / "fetched.safetensors"), expected) < TOLERANCE
