"""Groups of workers leave a job's result unchanged, also when members or whole groups are lost."""

import pytest
from torch import nn

from tests.harness import averaging, eager, models, reference
from tests.harness.averaging import RULES, make_averaging_job
from tests.harness.faults import assert_undisturbed, elastic_job, steps_loaded
from tests.harness.jobs import TOLERANCE, distance, make_job

pytest_plugins = ["tests.harness.fixtures"]

FOUR = "cpu cpu cpu cpu"
PAIRS = {"workers": 2, "sharded": {}}


@pytest.mark.parametrize("rule", RULES)
def test_every_rule_matches_its_reference_on_groups(pool, tmp_path, rule):
    group = PAIRS if list(RULES).index(rule) % 2 else {"workers": 2}
    job = pool.run(make_averaging_job(tmp_path, rule, group=group), FOUR)
    averaging.assert_matches(job, averaging.train(job))


@pytest.mark.parametrize("make", [models.transformer, models.oddities])
def test_hybrid_sharding_matches_pytorch(pool, tmp_path, make):
    case = make()
    job = pool.run(case.job(tmp_path, group=PAIRS), FOUR)
    assert distance(job.weights(), eager.train(job, case.module).weights) < TOLERANCE


@pytest.mark.parametrize(
    ("make", "fields", "idle"),
    [
        (lambda: models.mlp(dropout=0.3), {}, True),
        (lambda: models.mlp(dropout=0.3), {"micro_batch_size": 2}, False),
        (lambda: models.convnet(nn.BatchNorm2d), {}, True),
    ],
    ids=["dropout", "dropout in micro-batches", "BatchNorm"],
)
def test_a_group_cuts_no_batch_whose_cut_matters(pool, tmp_path, make, fields, idle):
    alone = make().job(tmp_path, rows=48, strategy={"diloco": {}}, period={"steps": 2}, **fields)
    alone.spec["data"]["partitions"] = 2
    grouped = alone.variant("grouped", group=PAIRS)
    said = pool.submit(grouped, FOUR)
    assert ("only 1 of 2 devices of a group get rows" in said) == idle
    assert distance(grouped.weights(), pool.run(alone, FOUR).weights()) < TOLERANCE


def test_each_group_has_a_partition_by_default(pool, tmp_path):
    job = make_job(tmp_path, strategy={"local_sgd": {}}, group={"workers": 2})
    two = job.variant("two", data=job.spec["data"] | {"partitions": 2})
    del two.spec["group"]
    assert distance(pool.run(job, FOUR).weights(), pool.run(two, FOUR).weights()) < TOLERANCE


@pytest.mark.parametrize(
    "faults",
    [
        pytest.param(("", "scatter:8:kill", "", ""), id="a member"),
        pytest.param(("update:8:kill", "", "", ""), id="the first, before its update"),
        pytest.param(("", "", "forward:8:kill", "forward:8:kill"), id="a group"),
        pytest.param(("checkpoint:10:kill", "", "", ""), id="in a checkpoint"),
    ],
)
def test_under_ddp_another_group_covers_a_loss(cluster, faults):
    job = elastic_job(cluster.folder, 4, widths=(7, 33, 17, 3), group=PAIRS)
    job.spec["checkpoint"] = {"every_steps": 5}
    cluster.start_workers(*faults)
    cluster.submit(job)
    cluster.await_state(job)
    assert_undisturbed(cluster, job)
    assert steps_loaded(cluster, job) == []
    assert sorted((job.output / "checkpoints").iterdir()) == job.checkpoints()


@pytest.mark.parametrize(
    ("faults", "lost"),
    [
        pytest.param(("", "forward:10:kill", "", ""), [], id="a member"),
        pytest.param(("", "", "update:12:kill", ""), [], id="a member, as a round ends"),
        pytest.param(("", "", *["exchange:12:meet2,exchange:12:kill"] * 2), [2], id="a group"),
        pytest.param(("checkpoint:8:kill", "", "", ""), [], id="in a checkpoint"),
    ],
)
def test_under_averaging_only_a_lost_group_loses_its_partitions_state(cluster, faults, lost):
    job = make_averaging_job(cluster.folder, "diloco", group=PAIRS, workers={"min": 1, "max": 4})
    job.spec["checkpoint"] = {"every_steps": 8}
    cluster.start_workers(*faults)
    cluster.submit(job)
    cluster.await_state(job)
    assert cluster.unfired_faults() == []
    assert steps_loaded(cluster, job) == []
    averaging.assert_matches(job, averaging.train(job, lost={8: lost}))


def test_a_job_waits_for_a_whole_group_and_goes_on_with_less(cluster):
    job = make_job(cluster.folder, group=PAIRS, workers={"min": 1}, record_order=True)
    cluster.start_workers("")
    cluster.submit(job)
    waiting = "waiting for workers: 1 of 2, in groups of 2"
    cluster.await_job(job, lambda status: status["message"] == waiting, "its message")
    cluster.start_worker("w1", faults="forward:8:kill")
    cluster.await_state(job)
    assert distance(job.weights(), reference.train(job).weights) < TOLERANCE
    assert job.lines()[-1]["workers"] == 1


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"strategy": {"sharded": {}}}, "group: cannot be used with strategy.sharded"),
        ({"strategy": {"fedavg": {}}, "transport": "relay"}, "with `transport: relay`"),
        ({"strategy": {"fedavg": {}}, "ordering": {"grab": {}}}, "a balancing ordering"),
        ({"workers": {"max": 1}}, "workers.max: 1 is too few for one group of 2"),
        ({"group": {"workers": 0}}, "group.workers: 0"),
        ({"group": {"sharded": {"stage": 4}}}, "group.sharded.stage: 4"),
    ],
)
def test_settings_that_cannot_work_together_are_refused(pool, tmp_path, fields, words):
    assert words in pool.cluster(FOUR).refusal(make_job(tmp_path, **{"group": PAIRS} | fields))


def test_the_memory_check_suggests_groups_that_fit(cluster):
    job = make_job(cluster.folder, (7, *[512] * 8, 3), strategy={"diloco": {}}, max_steps=2)
    job.spec["data"]["partitions"] = 1
    for index in range(4):
        cluster.start_worker(f"w{index}", flags=["--memory", "60MiB"])
    advice = cluster.refusal(job, "--wait").split("`group: {workers: ")[1]
    workers, stage = int(advice[0]), int(advice.split("stage: ")[1][0])
    fits = job.variant("fits", group={"workers": workers, "sharded": {"stage": stage}})
    cluster.run("submit", fits.write(), "--wait")
    assert fits.summary()["steps"] == 2
