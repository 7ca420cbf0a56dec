"""Averaging strategies on real processes against the formulas in single-process PyTorch."""

import itertools
import math
from collections import Counter

import numpy as np
import pytest
import safetensors.torch
import torch
from safetensors.numpy import load_file, save_file
from torch import nn

from tests.harness import averaging, eager, models, reference
from tests.harness.averaging import MOMENTUM, RULES, assert_matches, make_averaging_job
from tests.harness.jobs import ADAMW, OPTIMIZERS, TOLERANCE, distance, make_job

pytest_plugins = ["tests.harness.fixtures"]

ONE, TWO, THREE = "cpu", "cpu cpu", "cpu cpu cpu"
UNEQUAL = {"per_partition": {"steps": [2, 4, 3]}}
every_rule = pytest.mark.parametrize("rule", RULES)
# One of each way to keep models, optimizers and merges.
some_rules = pytest.mark.parametrize(
    "rule", ["diloco", "fednova_mu", "elastic", "overlap", "cocod", "streaming"]
)
every_transport = pytest.mark.parametrize("transport", ["direct", "relay"])


def check(pool, job, setup=TWO):
    pool.run(job, setup)
    expected = averaging.train(job)
    assert_matches(job, expected)
    return expected


def periods(job):
    """The steps of each round, with the warm-up as the first if there is one."""
    return list(Counter(line["round"] for line in job.lines()).values())


def bytes_of_last_round(job):
    *_, before, after = {line["round"]: line["bytes_sent"] for line in job.lines()}.values()
    return after - before


def drawn(job):
    return {line["round"]: line["partitions"] for line in job.lines()}


@every_rule
@pytest.mark.parametrize("setup", [ONE, THREE])
def test_a_rule_matches_pytorch(pool, tmp_path, rule, setup):
    job = make_averaging_job(tmp_path, rule)
    check(pool, job, setup)
    assert periods(job) == [4] * 5
    assert {line["workers"] for line in job.lines()} == {len(setup.split())}


def test_the_tolerance_tells_the_rules_apart(tmp_path):
    """With one optimizer. Unequal steps and a falling rate part those that agree without."""
    optimizer = MOMENTUM | {"schedule": {"cosine": {}}}
    weights = {
        rule: averaging.train(
            make_averaging_job(tmp_path, rule, optimizer=optimizer, period=UNEQUAL)
        ).weights
        for rule in RULES
    }
    for first, second in itertools.combinations(RULES, 2):
        assert distance(weights[first], weights[second]) > 50 * TOLERANCE, (first, second)


@every_rule
def test_unequal_steps_with_a_schedule_clipping_and_micro_batches(pool, tmp_path, rule):
    job = make_averaging_job(tmp_path, rule, period=UNEQUAL, micro_batch_size=2)
    job.spec["optimizer"] |= {"clip_norm": 0.6, "schedule": {"warmup_steps": 2, "cosine": {}}}
    check(pool, job, "cpu,cpu")


@every_rule
def test_the_relay_gives_the_same(pool, tmp_path, rule):
    check(pool, make_averaging_job(tmp_path, rule, transport="relay"), THREE)


@pytest.mark.parametrize("rule", ["slowmo", "bmuf", "fedprox", "overlap"])
def test_the_default_settings_and_period(pool, tmp_path, rule):
    job = make_averaging_job(tmp_path, rule, strategy={rule: {}}, period={})
    check(pool, job)
    assert periods(job) == [8, 8, 4]


@pytest.mark.parametrize("fragments", [3, 7])
def test_fragments_that_do_not_divide_the_weights(pool, tmp_path, fragments):
    strategy = {"diloco": {"fragments": fragments}}
    check(pool, make_averaging_job(tmp_path, "streaming", strategy=strategy, period={"steps": 2}))


@every_transport
@pytest.mark.parametrize("rule", ["fedavg", "overlap"])
def test_a_model_too_large_for_one_message(pool, tmp_path, rule, transport):
    job = make_averaging_job(tmp_path, rule, widths=(701, 457, 3), transport=transport)
    job.spec |= {"optimizer": {"learning_rate": 0.01, "sgd": {}}, "max_steps": 12}
    check(pool, job, THREE)


@pytest.mark.parametrize(("rule", "limit"), [("fedavg", 0.90532), ("fednova", 0.48880)])
def test_where_unequal_steps_converge(pool, tmp_path, rule, limit):
    """The bias is x. As mse is (x - e)^2, a rate of 0.005 is 0.01 on half of that."""
    job = make_averaging_job(tmp_path, rule, (1, 1), (1, 1), "mse", batch_size=2, max_steps=None)
    for optimum, path in enumerate(job.spec["data"]["train"]):
        save_file({"x": np.zeros((1, 1), "f"), "y": np.full((1, 1), optimum, "f")}, path)
    del job.spec["data"]["validation"]
    job.spec |= {"period": {"per_partition": {"steps": [1, 10]}}, "max_rounds": 300}
    job.spec |= {"optimizer": {"learning_rate": 0.005, "sgd": {}}, "log_every": 1000}
    assert pool.run(job, TWO).weights()["bias"][0] == pytest.approx(limit, abs=TOLERANCE)


def test_local_sgd_with_a_period_of_one_is_ddp(pool, tmp_path):
    ddp = make_job(tmp_path, rows=96, batch_size=12, optimizer=OPTIMIZERS["sgd"])
    ddp.spec["data"]["partitions"] = 3
    local = ddp.variant("local", strategy={"local_sgd": {}}, period={"steps": 1})
    assert distance(pool.run(ddp, THREE).weights(), pool.run(local, THREE).weights()) < 1e-6
    assert [line["loss"] for line in local.lines()] == pytest.approx(
        [line["loss"] for line in ddp.lines()], abs=1e-6
    )


def exported_job(folder, case, rule):
    job = case.job(folder, rows=47, batch_size=13, period=UNEQUAL, max_steps=20, **RULES[rule])
    job.spec["data"]["partitions"] = 3
    return job


@some_rules
def test_an_exported_model_with_batch_norm(pool, tmp_path, rule):
    torch.manual_seed(0)
    layers = nn.Sequential(nn.Linear(7, 6, bias=False), nn.BatchNorm1d(6), nn.Tanh())
    net = models.Net(lambda net, x: net.out(net.layers(x)), layers=layers, out=nn.Linear(6, 3))
    job = exported_job(tmp_path, models.Case(net, models.floats(7)), rule)
    job.spec["batch_size"] = 24
    assert_matches(pool.run(job, TWO), averaging.train(job, net))
    assert job.weights()["layers.1.num_batches_tracked"] == 5 * 2


def test_dropout_follows_the_seed_and_not_the_workers(pool, tmp_path):
    torch.manual_seed(0)
    job = pool.run(exported_job(tmp_path, models.mlp(dropout=0.3), "diloco"), ONE)
    for name, setup in {"spread": TWO, "devices": "cpu,cpu"}.items():
        assert distance(pool.run(job.variant(name), setup).weights(), job.weights()) < TOLERANCE
    reseeded = pool.run(job.variant("reseeded", seed=1), ONE)
    assert distance(reseeded.weights(), job.weights()) > 100 * TOLERANCE


@pytest.mark.parametrize("rule", ["fedavg", "fednova", "cocod"])
def test_local_epochs(pool, tmp_path, rule):
    job = make_averaging_job(tmp_path, rule, period={"local_epochs": 2}, max_steps=None)
    job.spec["max_rounds"] = 3
    assert check(pool, job).examples == 3 * 2 * (41 + 14 + 27)
    assert periods(job) == [14] * 3


@pytest.mark.parametrize("setup", [ONE, THREE])
def test_a_period_in_seconds(pool, tmp_path, setup):
    job = make_averaging_job(tmp_path, "fednova", period={"seconds": 0.05}, max_steps=None)
    job.spec |= {"max_rounds": 4, "optimizer": OPTIMIZERS["sgd"]}
    summary = pool.run(job, setup).summary()
    assert len(periods(job)) == summary["rounds"] == 4
    assert summary["steps"] > 4 * 5
    assert summary["train_seconds"] > 4 * 0.04
    assert job.lines()[-1]["loss"] < job.lines()[0]["loss"]


def test_a_period_too_short_for_a_step_has_one(pool, tmp_path):
    job = pool.run(make_averaging_job(tmp_path, "slowmo", period={"seconds": 1e-9}), TWO)
    assert_matches(job, averaging.train(job.variant(job.name, period={"steps": 1})))


@pytest.mark.parametrize("schedule", [{}, {"step": {"every_steps": 30, "factor": 0.7}}])
def test_an_adaptive_period(pool, tmp_path, schedule):
    period = {"adaptive": {"initial_steps": 12, "every_steps": 20}}
    job = make_averaging_job(tmp_path, "local_sgd", period=period, max_steps=110)
    job.spec["optimizer"]["schedule"] = schedule
    check(pool, job)
    assert periods(job)[:2] == [12, 12]
    assert len(set(periods(job)[:-1])) > 3


@every_rule
def test_a_synchronous_warm_up(pool, tmp_path, rule):
    job = make_averaging_job(tmp_path, rule, period={"steps": 3, "warmup_steps": 5})
    check(pool, job)
    assert periods(job) == [5, 3, 3, 3, 3, 3]


@pytest.mark.parametrize("rule", ["diloco", "overlap"])
@pytest.mark.parametrize(
    ("limits", "steps"),
    [
        pytest.param({"epochs": 2}, [4, 4, 4, 2], id="epochs"),
        pytest.param({"max_steps": 9}, [4, 4, 1], id="max_steps"),
        pytest.param({"max_rounds": 3}, [4, 4, 4], id="max_rounds"),
        pytest.param({"max_rounds": 1}, [4], id="one round"),
        pytest.param({}, [4, 3], id="none"),
        pytest.param({"epochs": 2, "max_steps": 13, "max_rounds": 5}, [4, 4, 4, 1], id="all"),
        pytest.param({"max_steps": 7, "period": UNEQUAL}, [4, 3], id="unequal steps"),
        pytest.param({"epochs": 1, "period": UNEQUAL}, [4, 4, 4, 1], id="the slowest partition"),
        pytest.param({"max_steps": 3, "period": {"warmup_steps": 5}}, [3], id="in the warm-up"),
    ],
)
def test_the_first_limit_ends_the_job(pool, tmp_path, rule, limits, steps):
    job = pool.run(make_averaging_job(tmp_path, rule, **{"max_steps": None} | limits), TWO)
    assert periods(job) == steps
    assert_matches(job, averaging.train(job if limits else job.variant(job.name, epochs=1)))


@some_rules
def test_sixteen_partitions_on_two_workers(pool, tmp_path, rule):
    check(pool, make_averaging_job(tmp_path, rule, range(5, 21), batch_size=50))


@pytest.mark.parametrize("rule", ["diloco", "fednova_mu", "elastic", "overlap", "cocod"])
def test_participation(pool, tmp_path, rule):
    job = pool.run(make_averaging_job(tmp_path, rule, range(9, 17), participation=0.25), THREE)
    assert {len(set(partitions)) for partitions in drawn(job).values()} == {2}
    assert_matches(job, averaging.train(job, drawn=drawn(job)))


def test_the_seed_draws_the_partitions(pool, tmp_path):
    job = make_averaging_job(tmp_path, "fedavg", participation=0.01, period={"steps": 1})
    draws = drawn(pool.run(job, ONE))
    assert {tuple(partitions) for partitions in draws.values()} == {(0,), (1,), (2,)}
    assert drawn(pool.run(job.variant("spread"), THREE)) == draws
    assert drawn(pool.run(job.variant("reseeded", seed=1), ONE)) != draws


@pytest.mark.parametrize(
    ("setup", "period", "partitions"),
    [(ONE, {}, 1), ("cpu,cpu", {}, 2), (THREE, {}, 3), (TWO, UNEQUAL, 3)],
)
def test_the_default_number_of_partitions(pool, tmp_path, setup, period, partitions):
    job = make_job(tmp_path, period=period, ordering={"sequential": {}}, **RULES["elastic"])
    assert pool.run(job, setup).summary()["spec"]["data"]["partitions"] == partitions
    job.spec["data"]["partitions"] = partitions
    assert_matches(job, averaging.train(job))


@some_rules
def test_more_workers_than_partitions(pool, tmp_path, rule):
    check(pool, make_averaging_job(tmp_path, rule, (41, 14)), THREE)


@every_rule
def test_a_learning_rate_of_zero_moves_nothing(pool, tmp_path, rule):
    job = make_averaging_job(tmp_path, rule)
    job.spec["optimizer"]["learning_rate"] = 0
    start = load_file(job.spec["model"]["initial_weights"])
    assert distance(pool.run(job, TWO).weights(), start) < 1e-7


def test_outer_momentum_passes_a_round_whose_last_rate_is_zero(pool, tmp_path):
    job = make_averaging_job(tmp_path, "slowmo")
    job.spec["optimizer"]["schedule"] = {"cosine": {"total_steps": 10}}
    check(pool, job)


@some_rules
def test_an_empty_partition_takes_no_part(pool, tmp_path, rule):
    job = make_averaging_job(tmp_path, rule, loss="mse", sizes=(41, 0, 27), epochs=2)
    check(pool, job, THREE)


@pytest.mark.parametrize("rule", ["local_sgd", "fednova_mu", "overlap"])
def test_only_its_partition_skips_a_row_that_is_not_finite(pool, tmp_path, rule):
    job = make_averaging_job(tmp_path, rule, loss="mse")
    rows = load_file(path := job.spec["data"]["train"][2])
    rows["x"][7] = np.float32(1e30)
    save_file(rows, path)
    check(pool, job)
    assert job.summary()["skipped_steps"] == 4


def test_each_partition_records_its_own_epochs(pool, tmp_path):
    job = make_averaging_job(tmp_path, "diloco", ordering={"reshuffle": {}}, record_order=True)
    check(pool, job)
    for partition, (rows, epochs) in enumerate(
        [(range(41), 3), (range(41, 55), 7), (range(55, 82), 4)]
    ):
        lines = [line for line in job.lines("order.jsonl") if line["partition"] == partition]
        assert [line["epoch"] for line in lines] == list(range(epochs))
        assert all(sorted(line["rows"]) == list(rows) for line in lines)
        assert len({tuple(line["rows"]) for line in lines}) == epochs


def test_validations_and_checkpoints_wait_for_the_end_of_the_round(pool, tmp_path):
    job = make_averaging_job(tmp_path, "overlap", validate_every=7, checkpoint={"every_steps": 9})
    check(pool, job)
    assert [line["step"] for line in job.lines("validation.jsonl")] == [8, 16, 20]
    assert [int(path.name.split("-")[1]) for path in job.checkpoints()] == [12, 20]


@pytest.mark.parametrize("rule", ["fedavg", "cocod"])
def test_early_stopping_keeps_the_model_that_it_validated(pool, tmp_path, rule):
    job = make_averaging_job(tmp_path, rule, max_steps=80, validate_every=4)
    job.spec["early_stopping"] = {"patience": 2, "min_delta": 0.01}
    losses = averaging.train(job).validations
    best, since, step = math.inf, 0, 0
    while since < 2:
        step += 4
        best, since = (losses[step], 0) if losses[step] < best - 0.01 else (best, since + 1)
    assert 12 < pool.run(job, TWO).summary()["steps"] == step < 80
    assert job.summary()["validation"]["loss"] == pytest.approx(losses[step], abs=TOLERANCE)
    rows = safetensors.torch.load_file(job.spec["data"]["validation"][0])
    result = reference.load_module(str(job.output / "model.safetensors"))
    assert eager.mean_loss(job, result, rows).item() == pytest.approx(losses[step], abs=TOLERANCE)


@every_transport
@pytest.mark.parametrize("rule", ["local_sgd", "overlap"])
def test_compression_saves_bytes_and_changes_little(pool, tmp_path, rule, transport):
    job = make_averaging_job(tmp_path, rule, widths=(200, 100), loss="mse", transport=transport)
    job.spec["optimizer"] = OPTIMIZERS["sgd"]
    sent = bytes_of_last_round(pool.run(job, TWO))
    assert sent == pytest.approx(2 * 4 * (200 + 1) * 100, rel=0.02)
    moved = distance(job.weights(), load_file(job.spec["model"]["initial_weights"]))
    for compression, share in {"bfloat16": 0.5, "int8": 0.25}.items():
        lean = pool.run(job.variant(compression, compression=compression), TWO)
        assert bytes_of_last_round(lean) / sent == pytest.approx(share, abs=0.015)
        assert 0 < distance(lean.weights(), job.weights()) < moved / 127


@every_transport
@pytest.mark.parametrize("compression", ["bfloat16", "int8"])
@pytest.mark.parametrize("workers", [TWO, TWO + " cpu"], ids=["busy", "one_idle"])
def test_rounding_does_not_build_up(pool, tmp_path, workers, compression, transport):
    """The gradient hardly changes, so each round would round its differences the same way."""
    # Each worker sums a range of the weights, even one without a partition.
    rounds, inputs = 200, np.tile(np.geomspace(1, 1e-3, 256, dtype="f"), (1, 4))
    job = make_averaging_job(tmp_path, "local_sgd", (1, 1), (1024, 1), "mse", batch_size=2)
    for label, path in zip([0.7e4, 1.3e4], job.spec["data"]["train"], strict=True):
        save_file({"x": inputs, "y": np.full((1, 1), label, "f")}, path)
    zeros = {"weight": np.zeros_like(inputs), "bias": np.zeros(1, "f")}
    save_file(zeros, job.spec["model"]["initial_weights"])
    job.spec |= {"optimizer": {"learning_rate": 1e-8, "sgd": {}}, "period": {"steps": 1}}
    job.spec |= {"max_steps": rounds, "compression": compression, "transport": transport}

    expected = averaging.train(job).weights
    moves = torch.from_numpy(expected["weight"]) / rounds
    quantum = moves.max().item() / 127
    rounded = (moves / quantum).round() * quantum if compression == "int8" else moves.bfloat16()
    assert rounds * (rounded - moves).abs().max() > 20 * quantum
    assert distance(pool.run(job, workers).weights(), expected) < 2 * quantum


def test_the_costs_add_up(pool, tmp_path):
    job = pool.run(make_averaging_job(tmp_path, "diloco"), TWO)
    for name in ("bytes_sent", "compute_seconds", "communicate_seconds", "wait_seconds"):
        totals = [line[name] for line in job.lines()]
        assert totals == sorted(totals)
        assert job.summary()[name] == pytest.approx(totals[-1])
    assert len({line["bytes_sent"] for line in job.lines()}) == 5
    assert job.summary()["compute_seconds"] > 0 < job.summary()["communicate_seconds"]


@pytest.mark.parametrize(
    ("rule", "fields", "complaint"),
    [
        ("elastic", {"strategy": {"elastic": {"alpha": 0.5}}}, "below 2 / (partitions + 1)"),
        ("fednova", {"optimizer": ADAMW}, "strategy.fednova: is defined for SGD only"),
        ("fedprox", {"optimizer": ADAMW}, "strategy.fedprox: is defined for SGD only"),
        ("fednova", {"optimizer": OPTIMIZERS["nesterov"]}, "optimizer.sgd.nesterov"),
        ("fednova", {"strategy": {"fednova": {"mu": 21}}}, "strategy.fednova.mu"),
        ("slowmo", {"strategy": {"slowmo": {"momentum": 1}}}, "strategy.slowmo.momentum"),
        ("fedavg", {"period": {"steps": 0}}, "period.steps"),
        ("fedavg", {"period": {"seconds": 0}}, "period.seconds"),
        ("fedavg", {"period": {"local_epochs": 0}}, "period.local_epochs"),
        ("fedavg", {"period": {"per_partition": {"steps": [1, 0, 1]}}}, "period.per_partition"),
        ("fedavg", {"period": {"per_partition": {"steps": [1, 2]}}}, "the job has 3 partitions"),
        ("fedavg", {"strategy": {"ddp": {}}}, "period: is for averaging strategies"),
        ("fedavg", {"participation": 0}, "participation"),
        ("streaming", {"participation": 0.5}, "cannot be used with diloco's fragments"),
        (
            "fedavg",
            {"max_rounds": 3, "optimizer": ADAMW | {"schedule": {"cosine": {}}}},
            "optimizer.schedule.cosine.total_steps: is required",
        ),
    ],
)
def test_what_cannot_work_is_refused_at_submission(pool, tmp_path, rule, fields, complaint):
    job = make_averaging_job(tmp_path, rule, **fields)
    refusal = pool.cluster(ONE).run("submit", job.write(), check=False)
    assert refusal.returncode == 1
    assert complaint in refusal.stderr
    assert pool.cluster(ONE).run("status", job.name, check=False).returncode == 1
