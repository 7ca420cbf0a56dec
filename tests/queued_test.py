"""The steps of a GPU, which are queued before their host knows how the last one went, on CPUs."""

import json

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file
from torch import nn

from tests.harness import averaging, hugging_face, models, reference
from tests.harness.averaging import make_averaging_job
from tests.harness.checks import assert_matches
from tests.harness.faults import assert_undisturbed, elastic_job, messages
from tests.harness.jobs import ADAMW, TOLERANCE, distance, make_endless_job, make_job

pytest_plugins = ["tests.harness.fixtures"]

QUEUED = "queued queued"


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def recordings(pool):
    return pool.cluster(QUEUED).daemons[-1].log.count("recorded work")


def halts(pool):
    return sum(daemon.log.count("resumed a halted") for daemon in pool.cluster(QUEUED).daemons)


def assert_as_if_unqueued(pool, job):
    queued, plain = pool.run(job, QUEUED), pool.run(job.variant("plain"), "cpu cpu")
    # Only the order of the additions in a norm may differ.
    assert distance(queued.weights(), plain.weights()) < 1e-6
    for key in ("step", "loss", "gradient_norm", "learning_rate", "skipped"):
        ours, theirs = ([line.get(key) for line in it.lines()] for it in (queued, plain))
        assert ours == pytest.approx(theirs, rel=1e-6), key


def spoil(job, tensor, rows, value):
    path = job.spec["data"]["train"][-1]
    data = load_file(path)
    data[tensor][rows] = value
    save_file(data, path)


def start_queued(cluster, *scripts):
    for index, script in enumerate(scripts):
        cluster.start_worker(f"w{index}", "queued", faults=script)
    cluster.await_pool(len(scripts))


@pytest.mark.parametrize("setup", ["queued", QUEUED])
@pytest.mark.parametrize("loss", ["cross_entropy", "mse", "binary_cross_entropy"])
def test_queued_steps_match_pytorch(pool, tmp_path, setup, loss):
    job = make_job(tmp_path, loss=loss, record_order=True)
    assert_matches(pool.run(job, setup), reference.train(job))


def test_a_checkpoint_holds_its_own_step_and_not_the_next(pool, tmp_path):
    job = make_job(tmp_path, ordering={"sequential": {}}, checkpoint={"every_steps": 6})
    assert_matches(pool.run(job, QUEUED), reference.train(job))
    saved = job.checkpoints()[-2]
    step = int(saved.name.split("-")[1])
    assert step in {6, 12, 18}
    expected = reference.train(job.variant("short", max_steps=step)).weights
    assert distance(load_file(saved / "model.safetensors"), expected) < TOLERANCE


def test_clipping_groups_and_micro_batches(pool, tmp_path):
    groups = [{"match": ["*.bias"], "weight_decay": 0, "learning_rate_factor": 0.25}]
    optimizer = ADAMW | {"clip_norm": 0.5, "groups": groups}
    job = make_job(tmp_path, rows=97, optimizer=optimizer, micro_batch_size=3)
    assert_as_if_unqueued(pool, job)
    norms = [line["gradient_norm"] for line in job.lines()]
    assert min(norms) < 0.5 < max(norms)


def test_skipped_steps_leave_weights_moments_and_buffers_alone(pool, tmp_path):
    job = models.convnet(nn.BatchNorm2d).job(tmp_path, rows=96, max_steps=24)
    spoil(job, "x", [57, 70], np.float32(1e30))
    before = recordings(pool)
    assert_as_if_unqueued(pool, job)
    assert [line["step"] for line in job.lines() if line.get("skipped")] == [8, 9, 20, 21]
    assert recordings(pool) - before == 2, "the passes, and the changes to the buffers"


def test_a_model_that_draws_random_numbers_is_not_recorded(pool, tmp_path):
    before = recordings(pool)
    assert_as_if_unqueued(pool, models.mlp(dropout=0.3).job(tmp_path))
    assert recordings(pool) == before


@pytest.mark.parametrize(("make", "labels"), [(models.lstm, "y"), (hugging_face.gpt2, "labels")])
def test_ignored_labels_on_one_device_or_on_all(pool, tmp_path, make, labels):
    job = make().job(tmp_path)
    spoil(job, labels, [*range(12, 16), *range(32, 40)], -100)
    assert_as_if_unqueued(pool, job)
    assert [line["step"] for line in job.lines() if line.get("skipped")] == [5]


@pytest.mark.parametrize("make", [models.mlp, models.convnet, hugging_face.gpt2])
def test_the_rounded_copy_of_the_weights_changes_no_bit(pool, tmp_path, make):
    job = make().job(tmp_path, precision="bfloat16", compression="bfloat16")
    if make is hugging_face.gpt2:
        # The host runs this step again, and must then renew the copy.
        spoil(job, "labels", range(12, 16), -100)
    plain = pool.run(job.variant("plain"), "cpu cpu")
    assert distance(pool.run(job, QUEUED).weights(), plain.weights()) == 0


@pytest.mark.parametrize(
    "faults",
    [
        ("", "exchange:5:kill"),
        ("forward:5:kill", ""),
        ("", "update:5:freeze"),
        ("forward:5:throw", ""),
        ("", "update:5:throw"),
        pytest.param(("", "forward:11:throw"), id="behind a checkpoint"),
        pytest.param(("exchange:11:kill", ""), id="in a dropped step"),
    ],
    ids=",".join,
)
def test_a_fault_in_a_queued_step_changes_nothing(cluster, tmp_path, faults):
    job = elastic_job(tmp_path, 2, checkpoint={"every_steps": 10})
    start_queued(cluster, *faults)
    cluster.submit(job)
    cluster.await_state(job)
    assert_undisturbed(cluster, job)
    assert len(cluster.events(job, "RECOVERED")) == 1
    assert not any("loaded step" in message for message in messages(cluster, job, "NOTICE"))


def test_a_pause_and_a_join_fall_between_two_steps(cluster, tmp_path):
    job = make_endless_job(tmp_path, workers={"min": 1, "max": 2}, ordering={"sequential": {}})
    start_queued(cluster, "")
    cluster.submit(job)
    cluster.await_progress(job)
    cluster.start_worker("late", "queued")
    cluster.await_job(job, lambda status: len(status["workers"]) == 2, "the join")
    cluster.await_progress(job)
    cluster.finish(job)
    assert distance(job.weights(), reference.train(job).weights) < TOLERANCE


@pytest.mark.parametrize("rule", averaging.RULES)
def test_queued_local_steps_match_pytorch(pool, tmp_path, rule):
    job = make_averaging_job(tmp_path, rule, period={"steps": 4, "warmup_steps": 2})
    before = halts(pool)
    assert_matches(pool.run(job, QUEUED), averaging.train(job))
    assert halts(pool) == before


@pytest.mark.parametrize("rule", ["local_sgd", "fednova_mu"])
@pytest.mark.parametrize(
    "rows", [[7], [7, 12], [17]], ids=["one", "two in a row", "a round's last"]
)
def test_the_host_takes_over_a_local_step_that_is_not_finite(pool, tmp_path, rule, rows):
    job = make_averaging_job(tmp_path, rule, loss="mse")
    spoil(job, "x", rows, np.float32(1e30))
    before = halts(pool)
    assert_matches(pool.run(job, QUEUED), averaging.train(job))
    assert halts(pool) - before == job.summary()["skipped_steps"] >= 3 * len(rows)


def test_queued_local_steps_clip_and_keep_no_buffer_of_a_skipped_step(pool, tmp_path):
    fields = {"strategy": {"local_sgd": {}}, "period": {"steps": 5}, "max_steps": 25}
    job = models.convnet(nn.BatchNorm2d).job(tmp_path, rows=96, **fields)
    job.spec["optimizer"] = {"learning_rate": 0.05, "sgd": {}, "clip_norm": 0.1}
    job.spec["data"]["partitions"] = 2
    spoil(job, "x", [57], np.float32(1e30))
    assert_as_if_unqueued(pool, job)
    assert job.summary()["skipped_steps"] > 0


def test_a_local_pass_in_which_the_model_counts_no_label_still_trains(pool, tmp_path):
    fields = {"strategy": {"local_sgd": {}}, "period": {"steps": 4}, "micro_batch_size": 2}
    job = hugging_face.gpt2().job(tmp_path, **fields)
    job.spec["data"]["partitions"] = 2
    spoil(job, "labels", range(3), -100)
    before = halts(pool)
    assert_as_if_unqueued(pool, job)
    assert halts(pool) > before
    assert job.summary()["skipped_steps"] == 0


def test_a_period_of_seconds_counts_the_step_that_was_queued_last(pool, tmp_path):
    job = make_averaging_job(tmp_path, "fedavg", (41, 14), (300, 300), "mse", max_steps=None)
    job.spec |= {"optimizer": {"learning_rate": 0.01, "sgd": {}}, "max_rounds": 1}
    job.spec["period"] = {"seconds": 0.03}
    manifest = json.loads((pool.run(job, QUEUED).checkpoints()[-1] / "manifest.json").read_text())
    steps = [int(it["steps"]) for it in manifest["counters"]["rounds"]["partitions"]]
    counted = job.variant(job.name, period={"per_partition": {"steps": steps}})
    assert_matches(job, averaging.train(counted))


def test_a_kill_among_queued_local_steps_changes_nothing(cluster, tmp_path):
    job = make_averaging_job(tmp_path, "fedavg", workers={"min": 1, "max": 2})
    start_queued(cluster, "", "forward:7:kill")
    cluster.submit(job)
    cluster.await_state(job)
    assert cluster.unfired_faults() == []
    assert distance(job.weights(), averaging.train(job).weights) < TOLERANCE
