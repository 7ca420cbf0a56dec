"""Dropout and BatchNorm under default settings, on other devices and through failures."""

import pytest
import torch
from torch import nn

from tests.harness import hugging_face, models
from tests.harness.jobs import TOLERANCE, distance, sharded
from tests.harness.models import Case, Net

pytest_plugins = ["tests.harness.fixtures"]


def normed():
    parts = [nn.Linear(7, 9, bias=False), nn.BatchNorm1d(9), nn.Dropout(0.2), nn.Linear(9, 3)]
    return Case(Net(lambda net, x: net.parts(x), parts=nn.Sequential(*parts)), models.floats(7))


def channels():
    parts = [nn.Conv2d(2, 5, 3), nn.Dropout2d(0.3), nn.AlphaDropout(0.2), nn.Flatten()]
    parts += [nn.Dropout(0.1, inplace=True), nn.Linear(20, 3)]
    net = Net(lambda net, x: net.parts(x), parts=nn.Sequential(*parts))
    return Case(net, models.floats(2, 4, 4))


@pytest.mark.parametrize(
    "make",
    [lambda: models.mlp(0.3), channels, lambda: hugging_face.gpt2(dropout=0.1)],
    ids=["mlp", "channels", "gpt2"],
)
def test_dropout_by_row_is_the_same_on_any_devices(pool, tmp_path, make):
    job = pool.run(make().job(tmp_path), "cpu")
    spread = pool.run(job.variant("spread"), "cpu,cpu cpu")
    assert distance(spread.weights(), job.weights()) < TOLERANCE
    assert "virtual_devices" not in spread.summary()["spec"]
    reseeded = pool.run(job.variant("reseeded", seed=1), "cpu")
    assert distance(reseeded.weights(), job.weights()) > 100 * TOLERANCE


def test_each_row_and_step_has_its_own_mask_at_the_right_rate(pool, tmp_path):
    """With inputs of one and this loss, a weight's change counts the rows that kept it."""
    out = nn.Linear(4001, 1, bias=False)
    nn.init.zeros_(out.weight)
    net = Net(lambda net, x: net.out(net.drop(x)).mean(), drop=nn.Dropout(0.25), out=out)
    case = Case(net, lambda rows: {"x": torch.ones(rows, 4001)}, "model")
    job = case.job(tmp_path, rows=16, max_steps=2, optimizer={"learning_rate": 6, "sgd": {}})
    kept = -pool.run(job, "cpu,cpu").weights()["out.weight"]
    # A binomial count of 16 draws. Repeated masks would have twice the variance or more.
    assert kept.mean() == pytest.approx(12, abs=0.15)
    assert kept.var() == pytest.approx(3, abs=0.3)


@pytest.mark.parametrize(
    ("make", "fields"),
    [
        (normed, {}),
        (normed, {"micro_batch_size": 2}),
        (normed, {"strategy": sharded()}),
        (lambda: models.lstm(0.3), {}),
    ],
    ids=["batch norm", "micro batches", "sharded", "lstm"],
)
def test_a_lost_worker_does_not_change_the_result(pool, cluster, tmp_path, make, fields):
    job = make().job(tmp_path, **fields)
    undisturbed = pool.run(job.variant("undisturbed"), "cpu cpu")
    job.spec["workers"] = {"min": 1, "max": 2}
    cluster.start_workers("forward:4:kill", "")
    cluster.submit(job)
    assert cluster.await_state(job)["spec"]["virtual_devices"] == 2
    assert cluster.unfired_faults() == []
    assert distance(job.weights(), undisturbed.weights()) < TOLERANCE


def test_the_cut_outlasts_a_resume_and_can_be_chosen(pool, tmp_path):
    job = normed().job(tmp_path, checkpoint={"every_steps": 5})
    pool.run(job, "cpu,cpu")
    resumed = pool.run(job.variant("resumed", resume_from=str(job.checkpoints()[0])), "cpu")
    chosen = job.variant("chosen", virtual_devices=2)
    assert "only 2 of 3 devices get rows" in pool.submit(chosen, "cpu,cpu cpu")
    for other in (resumed, chosen):
        assert distance(other.weights(), job.weights()) < TOLERANCE
    alone = pool.run(job.variant("alone"), "cpu")
    assert distance(alone.weights(), job.weights()) > 100 * TOLERANCE


def test_a_job_leaves_to_others_the_workers_that_would_get_no_rows(cluster, tmp_path):
    job = normed().job(tmp_path, max_steps=10**12, log_every=1000, workers={"min": 1, "max": 3})
    del job.spec["data"]["validation"]
    cluster.start_worker("first")
    cluster.submit(job)
    cluster.await_progress(job)
    cluster.start_worker("second")
    cluster.await_pool(2)
    other = job.variant("other", max_steps=3)
    cluster.submit(other)
    cluster.await_state(other)
    assert cluster.status(job)["workers"] == ["first"]
