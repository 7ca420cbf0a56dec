"""Averaging jobs are resumed, steered and hit by faults, and lose only what the manual says."""

import json
import shutil
import signal
import time

import numpy as np
import pytest

from tests.harness import averaging
from tests.harness.averaging import RULES, assert_matches, make_averaging_job
from tests.harness.cluster import wait_for
from tests.harness.faults import await_workers, messages, steps_loaded, together
from tests.harness.jobs import TOLERANCE, Job, distance

pytest_plugins = ["tests.harness.fixtures"]

every_variant = pytest.mark.parametrize("rule", RULES)
# For tests that start processes of their own: of each rule, the variant with the most state.
every_rule = pytest.mark.parametrize(
    "rule", [name for name in RULES if name not in ("bmuf", "fednova", "fednova_mu")]
)
# Two partitions for each of three workers.
SIZES = (41, 14, 27, 9, 33, 20)


def steps_of(cluster, job, kind):
    return [event["step"] for event in cluster.events(job, kind)]


def assert_resumes(pool, whole, checkpoint, setup, tolerance=TOLERANCE):
    job = pool.run(whole.variant(f"from-{checkpoint.name}", resume_from=str(checkpoint)), setup)
    assert distance(job.weights(), whole.weights()) <= tolerance
    rest = whole.lines()[int(checkpoint.name.split("-")[1]) :]
    for name in ("step", "round", "loss"):
        assert [line[name] for line in job.lines()] == pytest.approx(
            [line[name] for line in rest], abs=tolerance
        )
    for name in ("steps", "rounds", "examples"):
        assert job.summary()[name] == whole.summary()[name]


@every_variant
def test_resuming_on_another_number_of_workers(pool, tmp_path, rule):
    job = make_averaging_job(tmp_path, rule, checkpoint={"every_steps": 4})
    job.spec["period"] = {"per_partition": {"steps": [2, 4, 3]}}
    job.spec["optimizer"]["schedule"] = {"cosine": {}}
    assert_matches(pool.run(job, "cpu cpu"), averaging.train(job))
    assert_resumes(pool, job, job.checkpoints()[0], "cpu cpu cpu")
    assert_resumes(pool, job, job.checkpoints()[1], "cpu")


@every_variant
def test_a_finished_job_can_go_on(pool, tmp_path, rule):
    short = pool.run(make_averaging_job(tmp_path, rule, max_steps=12), "cpu cpu")
    longer = short.variant("longer", max_steps=20, resume_from=str(short.output))
    assert distance(pool.run(longer, "cpu").weights(), averaging.train(longer).weights) < TOLERANCE


@pytest.mark.parametrize("rule", ["diloco", "elastic", "overlap", "streaming"])
@pytest.mark.parametrize("transport", ["direct", "relay"])
@pytest.mark.parametrize("compression", ["bfloat16", "int8"])
def test_a_compressed_job_resumes_bit_for_bit(pool, tmp_path, rule, transport, compression):
    job = make_averaging_job(tmp_path, rule, compression=compression, transport=transport)
    job.spec["checkpoint"] = {"every_steps": 4}
    assert_resumes(pool, pool.run(job, "cpu cpu"), job.checkpoints()[0], "cpu cpu", tolerance=0)


@pytest.mark.parametrize(
    "fields",
    [
        pytest.param(
            {"period": {"adaptive": {"initial_steps": 12, "every_steps": 20}}, "max_steps": 90},
            id="adaptive",
        ),
        pytest.param({"period": {"steps": 4, "warmup_steps": 18}, "max_steps": 40}, id="warm-up"),
        pytest.param({"participation": 0.5, "max_steps": 60}, id="participation"),
        pytest.param({"ordering": {"reshuffle": {}}, "max_steps": 60}, id="reshuffled"),
    ],
)
def test_the_counters_are_resumed(pool, tmp_path, fields):
    job = make_averaging_job(tmp_path, "overlap", SIZES, **fields)
    job.spec["checkpoint"] = {"every_steps": 15, "keep": 9}
    for checkpoint in pool.run(job, "cpu cpu").checkpoints()[:-1]:
        assert_resumes(pool, job, checkpoint, "cpu")


def test_a_checkpoint_of_format_version_1_still_loads(pool, tmp_path):
    sample = shutil.copytree("tests/stored/v1", tmp_path / "v1") / "averaging"
    old, new = (Job(tmp_path, {"name": name}) for name in ("old", "new"))
    for job, flags in ((old, ["--resume-from", sample / "checkpoint"]), (new, [])):
        flags += ["--output", job.output, "--set", f"name={job.name}", "--set", "log_every=1"]
        pool.cluster("cpu cpu").run("submit", sample / "job.yaml", *flags, "--wait")
    assert [line["round"] for line in old.lines()] == [4, 4, 5, 5, 6, 6]
    assert distance(old.weights(), new.weights()) < TOLERANCE


def run_with_faults(cluster, rule, faults, **fields):
    """Validating at steps 8 and 16 also keeps a later fault from catching a worker before them."""
    usual = {"workers": {"min": 1, "max": 3}, "checkpoint": {"every_steps": 12}, "batch_size": 26}
    job = make_averaging_job(cluster.folder, rule, SIZES, validate_every=8, **usual | fields)
    cluster.start_workers(*together(faults))
    cluster.submit(job)
    cluster.await_state(job)
    assert cluster.unfired_faults() == []
    assert sorted((job.output / "checkpoints").iterdir()) == job.checkpoints()
    return job


def assert_lost(cluster, job, worker, steps):
    """Only `worker`'s partitions were lost, after one of these numbers of steps."""
    (loss,) = messages(cluster, job, "WORKER_LOST")
    assert f"worker w{worker}" in loss
    assert steps_loaded(cluster, job) == []
    # Before the first round that went without it, if there was one.
    step = next((line["step"] - 1 for line in job.lines() if line["workers"] == 2), 20)
    assert step in steps
    expected = averaging.train(job, lost={step: [2 * worker, 2 * worker + 1]})
    assert_matches(job, expected)
    return expected


@every_rule
@pytest.mark.parametrize(
    ("faults", "worker", "steps"),
    [
        pytest.param(("", "forward:10:kill", ""), 1, [8], id="in a step"),
        # Errors that kill nobody lose nothing, even one at `update`, which the others have passed.
        pytest.param(
            (
                "update:4:throw,exchange:8:throw,exchange:16:kill",
                "forward:10:throw,update:20:throw",
                "update:12:throw,validate:16:throw",
            ),
            0,
            [12],
            id="in a merge, amid errors",
        ),
    ],
)
def test_a_killed_worker_loses_only_what_it_alone_had(cluster, rule, faults, worker, steps):
    job = run_with_faults(cluster, rule, faults)
    expected = assert_lost(cluster, job, worker, steps)
    change = distance(expected.weights, averaging.train(job).weights)
    assert change == 0 if rule.startswith("fed") else change > 50 * TOLERANCE


@pytest.mark.parametrize(
    ("faults", "worker", "steps"),
    [
        # With two steps, it is a race whether the others have all that they need from it.
        pytest.param(("", "update:8:kill", ""), 1, [4, 8], id="after a merge"),
        pytest.param(("update:8:throw", "update:8:kill", ""), 1, [8], id="one has committed"),
        pytest.param(("", "", "validate:8:kill"), 2, [4, 8], id="in validation"),
        pytest.param(("", "connect:0:kill", ""), 1, [0], id="while connecting"),
        pytest.param(("heal:0:kill", "", ""), 0, [0], id="the only donor"),
        pytest.param(("", "", "heal:0:kill"), 2, [0], id="while being healed"),
        pytest.param(("", "gather:12:kill", ""), 1, [8, 12], id="gathering a checkpoint"),
        pytest.param(("result:20:kill", "", ""), 0, [20], id="saving the model"),
    ],
)
def test_a_kill_in_the_other_phases(cluster, faults, worker, steps):
    """Under a rule with every kind of state."""
    assert_lost(cluster, run_with_faults(cluster, "overlap", faults), worker, steps)


def test_a_kill_while_a_checkpoint_is_written(cluster):
    """Training waits for the best one, which fixes the round that the loss hits."""
    faults = ("checkpoint:8:kill", "", "")
    job = run_with_faults(cluster, "diloco", faults, checkpoint={"keep_best": True})
    assert_lost(cluster, job, 0, [8])


def test_a_freeze_during_a_background_merge(cluster):
    """The round's first step comes long before a message of this size is through."""
    faults = ("", "forward:9:freeze", "")
    job = run_with_faults(cluster, "overlap", faults, widths=(1000, 1000), loss="mse")
    assert_lost(cluster, job, 1, [8])


def test_a_worker_stuck_behind_a_live_heartbeat(cluster):
    assert_lost(cluster, run_with_faults(cluster, "cocod", ("", "exchange:12:hang", "")), 1, [8])


@pytest.mark.parametrize("rule", ["fedavg", "diloco", "overlap"])
def test_faults_behind_the_relay(cluster, rule):
    faults = ("update:4:throw", "exchange:12:kill", "forward:18:throw")
    assert_lost(cluster, run_with_faults(cluster, rule, faults, transport="relay"), 1, [8])


def test_an_abort_of_a_call_that_grpc_logs(cluster, monkeypatch):
    """A line of the log asks the worker for its step, also in the middle of an abort."""
    monkeypatch.setenv("GRPC_TRACE", "api")
    job = run_with_faults(cluster, "fedavg", ("", "exchange:12:hang", ""), transport="relay")
    assert_lost(cluster, job, 1, [8])
    assert "grpc_call_cancel" in cluster.daemons[1].log


@pytest.mark.parametrize(("step", "lost"), [(3, {}), (10, {9: [2, 3]})], ids=["during", "after"])
def test_a_lost_partition_goes_on_with_the_warm_ups_optimizer(cluster, step, lost):
    faults = (f"forward:{step}:throw", f"forward:{step}:kill", "")
    job = run_with_faults(cluster, "local_sgd", faults, period={"steps": 4, "warmup_steps": 5})
    assert min(line["step"] for line in job.lines() if line["workers"] == 2) == step
    assert_matches(job, averaging.train(job, lost=lost))


def test_two_losses_in_turn_leave_fedavg_unchanged(cluster):
    job = run_with_faults(cluster, "fedavg", ("forward:10:kill", "", "forward:18:kill"))
    assert [line["workers"] for line in job.lines()] == [3] * 8 + [2] * 8 + [1] * 4
    assert_matches(job, averaging.train(job))


@pytest.mark.parametrize("rule", ["diloco", "elastic", "cocod"])
def test_when_every_worker_dies_the_result_does_not_change(cluster, tmp_path, rule):
    job = make_averaging_job(tmp_path, rule, workers={"min": 1}, checkpoint={"every_steps": 12})
    (worker,) = cluster.start_workers("forward:18:hang")
    cluster.submit(job)
    cluster.await_job(job, lambda status: status.get("checkpoint"), "the checkpoint")
    worker.await_log("fault fired")
    worker.kill()
    cluster.start_worker("fresh", "cpu,cpu")
    cluster.await_state(job)
    assert steps_loaded(cluster, job) == [12]
    assert_matches(job, averaging.train(job))


def endless_job(folder, rule, **fields):
    """Convex, so that the tolerance holds however long it runs. The logged losses show its past."""
    job = make_averaging_job(folder, rule, (410, 140, 270), (7, 3), "mse", max_steps=10**12)
    job.spec |= {"optimizer": {"learning_rate": 0.003, "sgd": {"momentum": 0.8}}}
    job.spec |= {"period": {"steps": 2}, "checkpoint": {"every_steps": 0}, "validate_every": 500}
    job.spec |= fields
    return job


def test_in_a_period_of_seconds_the_faster_worker_takes_more_steps(cluster, tmp_path):
    seconds = 0.5
    job = make_averaging_job(tmp_path, "fedavg", (41, 14), (300, 300), "mse", max_steps=None)
    job.spec |= {"optimizer": {"learning_rate": 0.01, "sgd": {}}, "workers": {"min": 2}}
    job.spec |= {"period": {"seconds": seconds}, "max_rounds": 1}
    _, slow = cluster.start_workers("", "forward:1:freeze")
    cluster.submit(job)
    slow.await_log("fault fired")
    end = time.monotonic() + seconds
    wait_for(lambda: time.monotonic() > end, "the end of the period")
    slow.signal(signal.SIGCONT)
    cluster.await_state(job)

    manifest = json.loads((job.checkpoints()[-1] / "manifest.json").read_text())
    steps = [int(it["steps"]) for it in manifest["counters"]["rounds"]["partitions"]]
    assert steps[0] > steps[1] == 1
    counted = job.variant(job.name, period={"per_partition": {"steps": steps}})
    assert_matches(job, averaging.train(counted))


@pytest.mark.parametrize("rule", ["bmuf_nesterov", "elastic", "overlap", "streaming"])
def test_joins_and_drains_move_partitions_whole(cluster, tmp_path, rule):
    job = endless_job(tmp_path, rule, workers={"min": 2})
    workers = cluster.start_workers("", "", "")
    cluster.submit(job)
    await_workers(cluster, job, 2)
    cluster.run("update", job.name, "workers.max=3")
    await_workers(cluster, job, 3)
    cluster.run("drain", "w0")
    await_workers(cluster, job, 2)
    cluster.finish(job)
    assert workers[0].wait() == 0
    assert cluster.events(job, "RECOVERED") == steps_loaded(cluster, job) == []
    assert_matches(job, averaging.train(job))


def test_a_newcomer_that_dies_while_partitions_move_takes_none_with_it(cluster, tmp_path):
    job = endless_job(tmp_path, "cocod", workers={"min": 2})
    cluster.start_workers("", "", "reshard:any:kill")
    cluster.submit(job)
    cluster.await_progress(job)
    cluster.run("update", job.name, "workers.max=3")
    wait_for(lambda: cluster.events(job, "WORKER_LOST"), "the loss")
    cluster.await_progress(job)
    cluster.finish(job)
    assert cluster.unfired_faults() == []
    assert_matches(job, averaging.train(job))


@pytest.mark.parametrize("rule", ["slowmo", "overlap"])
def test_a_pause_leaves_a_checkpoint_with_the_merge_in_flight(pool, tmp_path, rule):
    cluster, job = pool.cluster("cpu cpu"), endless_job(tmp_path, rule, workers={"min": 2})
    job = job.variant(rule, checkpoint={"every_steps": 0, "keep": 9})
    cluster.submit(job)
    cluster.await_progress(job)
    cluster.run("checkpoint", job.name)
    cluster.finish(job)
    assert_matches(job, averaging.train(job))
    saved = [int(path.name.split("-")[1]) for path in job.checkpoints()]
    assert saved[-2:] == [*steps_of(cluster, job, "PAUSED"), job.spec["max_steps"]]
    assert_resumes(pool, job, job.checkpoints()[-2], "cpu")


def update(cluster, job, setting):
    """Returns the step from which it holds."""
    cluster.await_progress(job)
    cluster.run("update", job.name, setting)
    return steps_of(cluster, job, "UPDATED")[-1]


@pytest.mark.parametrize(
    ("rule", "setting", "strategy"),
    [
        ("diloco", "diloco.momentum=0.5", {"diloco": {"momentum": 0.5}}),
        ("overlap", "overlap.alpha=0.2", {"overlap": {"alpha": 0.2}}),
    ],
)
def test_changes_apply_from_their_steps_and_are_replayed(
    cluster, tmp_path, rule, setting, strategy
):
    job = endless_job(tmp_path, rule, workers={"min": 2})
    workers = cluster.start_workers("", "")
    cluster.submit(job)
    cluster.await_progress(job)
    cluster.run("checkpoint", job.name)
    changes = {
        update(cluster, job, "period.per_partition.steps=[1,3,2]"): {
            "period": {"per_partition": {"steps": [1, 3, 2]}}
        },
        update(cluster, job, f"strategy.{setting}"): {"strategy": strategy},
    }
    cluster.await_progress(job)
    before = job.lines()
    for worker in workers:
        worker.kill()

    cluster.start_workers("", "")
    wait_for(lambda: steps_loaded(cluster, job), "the rollback")
    cluster.await_job(job, lambda status: status["step"] > len(before), "the replay")
    cluster.finish(job)
    assert steps_loaded(cluster, job)[0] < min(changes)
    expected = averaging.train(job, changes=changes)
    assert_matches(job, expected)
    assert [line["loss"] for line in before] == pytest.approx(
        expected.losses[: len(before)], abs=TOLERANCE
    )


def test_what_is_fixed_cannot_be_updated(pool, tmp_path):
    cluster, job = pool.cluster("cpu"), endless_job(tmp_path, "streaming", name="fixed")
    cluster.submit(job)
    cluster.await_progress(job)
    for setting, complaint in {
        "strategy=local_sgd": "the job's rule is diloco",
        "strategy.diloco.fragments=3": "strategy.diloco.fragments: cannot be changed",
        "period.warmup_steps=3": "period.warmup_steps: cannot be changed",
        "period.steps=0": "period.steps",
    }.items():
        assert complaint in cluster.run("update", job.name, setting, check=False).stderr
    assert cluster.status(job)["generation"] == 1
    cluster.run("update", job.name, "max_rounds=1")
    assert [cluster.await_state(job)["step"]] == steps_of(cluster, job, "UPDATED")


@pytest.mark.parametrize("rule", ["diloco", "overlap"])
def test_a_relayed_job_waits_for_its_coordinator(cluster, tmp_path, rule):
    job = endless_job(tmp_path, rule, workers={"min": 2}, transport="relay")
    cluster.start_workers("", "")
    cluster.submit(job)
    cluster.await_progress(job, 20)
    cluster.coordinator.kill()
    reached = job.lines()[-1]["step"]
    cluster.start_coordinator()
    cluster.await_job(job, lambda status: status["step"] > reached + 50, "more rounds")
    cluster.finish(job)
    assert cluster.events(job, "WORKER_LOST") == steps_loaded(cluster, job) == []
    assert_matches(job, averaging.train(job))


def test_checkpoints_do_not_pile_up_while_the_coordinator_is_down(cluster, tmp_path):
    job = endless_job(tmp_path, "local_sgd", workers={"min": 2}, checkpoint={"every_steps": 4})
    writer, other = cluster.start_workers("", "forward:20:freeze,forward:420:freeze")
    cluster.submit(job)
    other.await_log("fault fired: forward:20")
    cluster.coordinator.kill()
    writer.await_log("waiting for the coordinator")
    other.signal(signal.SIGCONT)
    other.await_log("fault fired: forward:420")
    # Four fell due before the outage, and a hundred in it.
    assert len(list((job.output / "checkpoints").iterdir())) <= 4 + 2


@pytest.mark.parametrize("rule", ["slowmo", "overlap"])
def test_outer_momentum_survives_a_rate_too_small_to_divide_by(pool, tmp_path, rule):
    job = make_averaging_job(tmp_path, rule, max_steps=60)
    job.spec["optimizer"]["schedule"] = {"step": {"every_steps": 1}}
    assert pool.run(job, "cpu").lines()[-1]["learning_rate"] < 1e-50
    assert all(np.isfinite(it).all() for it in job.weights().values())
