"""Checkpoints whose tensors are in several files."""

import json
import resource
import shutil
import signal

import muster as package
import psutil
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from tests.harness import eager, models, reference
from tests.harness.cluster import muster, wait_for
from tests.harness.faults import assert_undisturbed, elastic_job, steps_loaded
from tests.harness.jobs import TOLERANCE, distance, make_endless_job, make_job, sharded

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


def frozen_files(folder):
    return sorted(folder.rglob("frozen-*.safetensors"))


def bytes_of(files):
    return sum(it.stat().st_size for it in files)


FEDAVG = {"strategy": {"fedavg": {}}, "period": {"steps": 2}}


@pytest.mark.parametrize(
    "fields",
    [{}, {"strategy": sharded()}, FEDAVG, FEDAVG | {"transport": "relay"}],
    ids=["ddp", "sharded", "averaging", "relay"],
)
def test_frozen_weights_are_stored_once_and_a_copy_is_whole(pool, tmp_path, fields):
    case = models.adapter()
    job = pool.run(case.job(tmp_path, checkpoint={"every_steps": 2}, **fields), "cpu cpu")
    assert sorted((job.output / "checkpoints").iterdir()) == job.checkpoints()
    frozen = frozen_files(job.checkpoints()[-1])
    assert len(frozen) == (2 if "sharded" in fields.get("strategy", {}) else 1)
    links = frozen_files(job.output)
    assert (len(links), len({it.stat().st_ino for it in links})) == (3 * len(frozen), len(frozen))
    others = set(job.checkpoints()[-1].iterdir()) - set(frozen)
    assert bytes_of(others) < bytes_of(frozen) / 5
    assert distance(loaded(case.module, job.checkpoints()[-1]), job.weights()) == 0

    expected = job.weights()
    copy = shutil.copytree(job.checkpoints()[0], tmp_path / "copy")
    shutil.rmtree(job.output)
    resumed = pool.run(job.variant("resumed", resume_from=str(copy)), "cpu cpu")
    assert resumed.lines()[0]["step"] == 7
    assert distance(resumed.weights(), expected) < TOLERANCE


@pytest.mark.parametrize("strategy", [{"ddp": {}}, sharded()], ids=["ddp", "sharded"])
def test_a_new_writer_finds_the_frozen_weights(cluster, tmp_path, strategy):
    case = models.adapter()
    job = case.job(tmp_path, strategy=strategy, workers={"min": 1, "max": 3})
    job.spec |= {"checkpoint": {"every_steps": 2, "keep": 9}, "max_steps": 12}
    cluster.start_workers("checkpoint:2:kill", "checkpoint:10:kill", "")
    cluster.submit(job)
    cluster.await_state(job)
    assert cluster.unfired_faults() == []
    assert sorted((job.output / "checkpoints").iterdir()) == job.checkpoints()
    assert len({it.name.split("-")[3] for it in job.checkpoints()}) > 1
    # The first checkpoint that counts has two writers.
    assert len({it.stat().st_ino for it in frozen_files(job.output)}) == 1 + ("sharded" in strategy)
    assert distance(job.weights(), eager.train(job, case.module).weights) < TOLERANCE


@pytest.mark.parametrize("fields", [{}, FEDAVG | {"transport": "relay"}], ids=["ddp", "relay"])
def test_frozen_weights_that_were_deleted_are_written_again(cluster, tmp_path, fields):
    job = models.adapter().job(tmp_path, max_steps=10**9, checkpoint={"every_steps": 0}, **fields)
    cluster.start_workers("")
    cluster.submit(job)
    cluster.await_progress(job)
    cluster.run("checkpoint", job.name)
    shutil.rmtree(job.output / "checkpoints")
    cluster.await_progress(job, 4)
    # A worker that cannot see the output learns of the loss from a checkpoint that fails.
    if cluster.run("checkpoint", job.name, check=False).returncode != 0:
        assert fields
        cluster.await_progress(job, 4)
        cluster.run("checkpoint", job.name)
    cluster.run("cancel", job.name)
    muster("eval", job.checkpoints()[-1], tmp_path / "test.safetensors")


def test_each_worker_reads_only_its_own_ranges(pool, cluster, tmp_path):
    job = make_job(tmp_path, (7, 1000, 1000, 3), strategy=sharded(3, 0), max_steps=2)
    checkpoint = pool.run(job, "cpu cpu").checkpoints()[-1]
    size = sum(it.stat().st_size for it in checkpoint.iterdir())
    workers = [psutil.Process(it.process.pid) for it in cluster.start_workers("", "", "")]
    before = [it.io_counters().read_chars for it in workers]
    resumed = job.variant("resumed", resume_from=str(checkpoint), workers={"min": 3}, max_steps=3)
    cluster.submit(resumed)
    cluster.await_state(resumed)
    shares = [
        (it.io_counters().read_chars - at) / size for it, at in zip(workers, before, strict=True)
    ]
    # One of them also verifies the files.
    assert sorted(shares) == pytest.approx([1 / 3, 1 / 3, 4 / 3], abs=0.1)


def test_a_worker_that_cannot_read_the_checkpoint_gets_it_from_a_peer(pool, cluster, tmp_path):
    job = make_job(tmp_path, strategy=sharded(), max_steps=10)
    checkpoint = pool.run(job, "cpu cpu").checkpoints()[-1]
    resumed = job.variant("resumed", resume_from=str(checkpoint), workers={"min": 2}, max_steps=20)
    cluster.start_worker("a")
    blind = cluster.start_worker("b", faults="connect:10:freeze")
    cluster.submit(resumed)
    blind.await_log("fault fired")
    wait_for(lambda: psutil.Process(blind.process.pid).status() == "stopped", "the freeze")
    # The worker that has loaded it has its files open.
    shutil.rmtree(checkpoint)
    blind.signal(signal.SIGCONT)
    cluster.await_state(resumed)
    assert "a peer will send the checkpoint" in blind.log
    expected = pool.run(job.variant("whole", max_steps=20), "cpu cpu")
    assert distance(resumed.weights(), expected.weights()) < TOLERANCE


def cut_into_shards(output):
    """As a worker writes a model of over 5 GB."""
    whole = output / "model.safetensors"
    with safe_open(whole, "np") as file:
        metadata = file.metadata()
    weights = load_file(whole)
    files = {
        it: f"model-{n + 1:05}-of-{len(weights):05}.safetensors" for n, it in enumerate(weights)
    }
    for name, shard in files.items():
        save_file({name: weights[name]}, output / shard, metadata)
    (output / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    whole.unlink()
    return weights


def test_every_reader_takes_a_result_in_shards(cluster, tmp_path):
    job = make_job(tmp_path)
    module = reference.load_module(job.spec["model"]["initial_weights"])
    cluster.start_workers("")
    cluster.submit(job)
    cluster.await_state(job)
    weights = cut_into_shards(job.output)
    assert distance(loaded(module, job.output), weights) == 0
    cluster.run("fetch", job.name, tmp_path / "fetched.safetensors")
    assert distance(load_file(tmp_path / "fetched.safetensors"), weights) == 0
    result = json.loads(muster("eval", job.output, tmp_path / "test.safetensors", "--json").stdout)
    assert result["loss"] == pytest.approx(job.summary()["validation"]["loss"], rel=1e-5)

    again = job.variant("again", output=job.name, overwrite=True)
    again.spec["model"]["initial_weights"] = str(job.output / "model.safetensors.index.json")
    again.spec["optimizer"]["learning_rate"] = 0
    cluster.run("submit", again.write(), "--wait")
    assert distance(again.weights(), weights) == 0
    cluster.run("submit", job.variant("anew", output=job.name, overwrite=True).write(), "--wait")
    assert [it.name for it in job.output.glob("model*")] == ["model.safetensors"]


def test_a_worker_without_room_for_its_piece_fails_only_the_checkpoint(cluster, tmp_path):
    job = background_job(tmp_path, 2, strategy=sharded(), max_steps=10**9)
    job.spec["checkpoint"] = {"every_steps": 0}
    second = psutil.Process(cluster.start_workers("", "")[1].process.pid)
    cluster.submit(job)
    cluster.await_progress(job)
    # The limit fails a write as a full disk does.
    second.rlimit(resource.RLIMIT_FSIZE, (60_000, resource.RLIM_INFINITY))
    assert "model.1.safetensors" in cluster.run("checkpoint", job.name, check=False).stderr
    assert names_in(job.output / "checkpoints") == []
    second.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
    cluster.await_progress(job)
    cluster.run("checkpoint", job.name)
    assert len(job.checkpoints()) == 1
    assert cluster.events(job, "RECOVERED") == []


def test_sigterm_saves_without_the_coordinator(cluster, tmp_path):
    job = background_job(tmp_path, 2, strategy=sharded(3, 0), max_steps=10**9)
    job.spec["checkpoint"] = {"every_steps": 0, "every_seconds": 0.01}
    workers = cluster.start_workers("", "")
    cluster.submit(job)
    heard = cluster.await_progress(job, 10)["step"]
    cluster.coordinator.kill()
    for worker in workers:
        worker.signal(signal.SIGTERM)
    assert [worker.wait() for worker in workers] == [0, 0]
    result = muster("eval", job.checkpoints()[-1], tmp_path / "test.safetensors", "--json")
    assert json.loads(result.stdout)["step"] >= heard
    assert job.checkpoints()[-1] == max((job.output / "checkpoints").iterdir())
