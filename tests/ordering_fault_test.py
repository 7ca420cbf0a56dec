"""Balancing jobs are resumed, steered and hit by faults, and lose only what the manual says."""

import itertools

import pytest
import torch

from tests.harness.averaging import make_averaging_job
from tests.harness.balancing import (
    KINDS,
    assert_permutations,
    make_frozen_job,
    ordering,
    recorded_orders,
    replay,
    replay_rounds,
)
from tests.harness.faults import await_workers, steps_loaded, together
from tests.harness.jobs import TOLERANCE, distance, make_endless_job, make_job, sharded

pytest_plugins = ["tests.harness.fixtures"]

ONE, THREE = "cpu", "cpu cpu cpu"
DDP, FEDAVG = {"ddp": {}}, {"fedavg": {}}
every_kind = pytest.mark.parametrize("kind", KINDS)


def balanced_job(folder, kind, **fields):
    """Four epochs of nine steps. Each of three workers has the rows of one partition."""
    usual = {"batch_size": 12, "max_steps": 36, "workers": {"min": 1, "max": 3}}
    job = make_job(folder, **usual | {"checkpoint": {"every_steps": 11}} | ordering(kind) | fields)
    job.spec["data"]["partitions"] = 3
    return job


def resumed(job, checkpoint, **changes):
    return job.variant(f"from-{checkpoint.name}", resume_from=str(checkpoint), **changes)


def assert_same(job, whole, tolerance=TOLERANCE):
    assert recorded_orders(job) == recorded_orders(whole)
    assert distance(job.weights(), whole.weights()) <= tolerance


@every_kind
@pytest.mark.parametrize("sketch_size", [0, 20])
def test_resuming_from_any_step(pool, tmp_path, kind, sketch_size):
    """Shares of 5, 4 and 4 leave half pairs at a checkpoint, and pairs that wait for their turn."""
    fields = ordering(kind, sketch_size=sketch_size) | {
        "checkpoint": {"every_steps": 3, "keep": 20}
    }
    whole = pool.run(balanced_job(tmp_path, kind, batch_size=13, **fields), THREE)
    early, _, epoch_end, _, late, *_ = whole.checkpoints()
    assert_same(pool.run(resumed(whole, early), THREE), whole, tolerance=0)
    assert_same(pool.run(resumed(whole, epoch_end), ONE), whole)
    assert_same(pool.run(resumed(whole, late, strategy=sharded(3)), THREE), whole)


@every_kind
@pytest.mark.parametrize("steps", [13, 18], ids=["within an epoch", "at its end"])
def test_a_finished_job_can_go_on(pool, tmp_path, kind, steps):
    job = balanced_job(tmp_path, kind, batch_size=13, max_steps=steps, strategy=sharded(2))
    longer = resumed(job, pool.run(job, THREE).output, max_steps=36, strategy=DDP)
    whole = pool.run(job.variant("whole", max_steps=36), ONE)
    replay(whole).assert_orders(pool.run(longer, ONE))
    assert_same(longer, whole)


@pytest.mark.parametrize(("kind", "rule"), [("pair_balance", "overlap"), ("grab", "diloco")])
def test_resuming_an_averaging_job(pool, tmp_path, kind, rule):
    """Its partitions' epochs end at the checkpoints, between them, and in the warm-up."""
    whole = make_averaging_job(tmp_path, rule, max_steps=27, **ordering(kind))
    whole.spec |= {"period": {"steps": 4, "warmup_steps": 6}}
    whole.spec |= {"checkpoint": {"every_steps": 3, "keep": 20}}
    replay_rounds(pool.run(whole, THREE)).assert_matches(whole)
    for checkpoint, setup in zip(whole.checkpoints()[:5], itertools.cycle([ONE, THREE])):
        assert_same(pool.run(resumed(whole, checkpoint), setup), whole)


def test_another_ordering_cannot_resume(pool, tmp_path):
    whole = pool.run(balanced_job(tmp_path, "cd_grab"), ONE)
    for fields in (
        ordering("pair_balance"),
        ordering("cd_grab", sketch_size=20),
        ordering("cd_grab", shuffle_first_epoch=False),
        {"ordering": {"reshuffle": {}}},
    ):
        with pytest.raises(RuntimeError, match="the order of rows differs"):
            pool.run(resumed(whole, whole.output, **fields), ONE)


def test_a_checkpoint_with_damaged_signs_is_passed_over(pool, tmp_path):
    whole = pool.run(balanced_job(tmp_path, "cd_grab", max_steps=20), ONE)
    signs = whole.checkpoints()[-1] / "balance.binpb"
    signs.write_bytes(bytes(it ^ (at == 8) for at, it in enumerate(signs.read_bytes())))
    job = pool.run(resumed(whole, whole.output), ONE)
    assert job.lines()[0]["step"] == 12
    assert_same(job, whole, tolerance=0)


STEERED = [
    pytest.param("cd_grab", DDP, id="ddp"),
    pytest.param("grab", sharded(3), id="sharded"),
    pytest.param("pair_balance", FEDAVG, id="averaging"),
]


def assert_as_if_left_alone(pool, cluster, job, setup):
    assert cluster.events(job, "RECOVERED") == []
    cluster.run("delete", job.name)
    assert_same(job, pool.run(job.variant("alone"), setup), tolerance=0)


@pytest.mark.parametrize(("kind", "strategy"), STEERED)
def test_pauses_updates_and_checkpoints_change_no_order(pool, tmp_path, kind, strategy):
    job = make_endless_job(tmp_path, strategy=strategy, workers={"min": 3}, **ordering(kind))
    job.spec["data"]["partitions"] = 3
    job.spec["name"] = f"paused-{kind}"
    cluster = pool.cluster(THREE)
    cluster.submit(job)
    cluster.await_progress(job)
    cluster.run("pause", job.name)
    cluster.run("resume", job.name)
    cluster.await_progress(job)
    cluster.run("update", job.name, "checkpoint.every_steps=50")
    cluster.await_progress(job)
    cluster.run("checkpoint", job.name)
    cluster.finish(job, 150)
    assert_as_if_left_alone(pool, cluster, job, THREE)


@pytest.mark.parametrize(("kind", "strategy"), STEERED)
def test_joins_and_departures_change_no_order(pool, tmp_path, kind, strategy):
    x = torch.randn(1001, 7, generator=torch.Generator().manual_seed(0))
    job = make_frozen_job(tmp_path, x, strategy=strategy, max_steps=10**12, **ordering(kind))
    job.spec["data"]["partitions"] = 3
    job.spec["name"] = f"joined-{kind}"
    cluster = pool.cluster(THREE)
    cluster.submit(job)
    cluster.await_progress(job)
    for count in (3, 2):
        cluster.run("update", job.name, f"workers.max={count}")
        await_workers(cluster, job, count)
    cluster.finish(job, 150)
    assert_as_if_left_alone(pool, cluster, job, ONE)


def run_with_faults(cluster, job, faults):
    cluster.start_workers(*faults)
    cluster.submit(job)
    cluster.await_state(job)
    assert cluster.unfired_faults() == []
    return job


def after_meeting(step, fault):
    """The last worker's fault waits until all have left the collectives before that step."""
    meeting = f"forward:{step}:meet3"
    return meeting, meeting, f"{meeting},{fault}"


def assert_balanced_but_for(expected, steps):
    """Each partition lost its vectors of the last few of these steps, or none, and no others."""
    recorded = recorded_orders(expected.job)
    assert any(
        expected.balance(lambda step, partition, cuts=cuts: step in steps[cuts[partition] :])[0]
        == recorded
        for cuts in itertools.product(range(len(steps) + 1), repeat=3)
    )


@pytest.mark.parametrize(
    ("kind", "strategy", "faults", "at_risk"),
    [
        pytest.param("cd_grab", DDP, ("", "forward:14:kill", ""), [12, 13], id="in forward"),
        pytest.param("grab", DDP, ("exchange:14:kill", "", ""), [12, 13], id="the first worker"),
        pytest.param(
            "pair_balance",
            DDP,
            together(["update:12:throw", "update:12:kill", ""]),
            [12],
            id="in the update",
        ),
        pytest.param("cd_grab", DDP, ("validate:9:kill", "", ""), [7, 8, 9], id="between epochs"),
        pytest.param(
            "grab", DDP, after_meeting(10, "forward:10:kill"), [], id="in an epoch's first step"
        ),
        pytest.param("cd_grab", sharded(3), ("scatter:14:kill", "", ""), [12, 13], id="sharded"),
        pytest.param("grab", sharded(1), ("", "update:12:kill", ""), [12], id="sharded update"),
    ],
)
def test_a_killed_worker_costs_only_the_pairs_on_their_way(
    cluster, tmp_path, kind, strategy, faults, at_risk
):
    """A checkpoint and an epoch's end bring all vectors in, so only later steps are at risk."""
    job = balanced_job(tmp_path, kind, strategy=strategy)
    job.spec["checkpoint"] = {"every_steps": 6 if 9 in at_risk else 11}
    expected = replay(run_with_faults(cluster, job, faults))
    assert job.lines()[-1]["workers"] == 2
    assert steps_loaded(cluster, job) == []
    expected.assert_training(job)
    assert_balanced_but_for(expected, at_risk)


@pytest.mark.parametrize(
    ("kind", "fault"),
    [
        pytest.param("cd_grab", "exchange:14:hang", id="whole"),
        pytest.param("grab", "forward:14:hang", id="in part"),
    ],
)
def test_a_step_that_the_order_server_has_seen_counts_once(cluster, tmp_path, kind, fault):
    """While one worker hangs, all vectors so far arrive. The others then cut the step anew."""
    job = run_with_faults(cluster, balanced_job(tmp_path, kind, batch_size=13), ("", fault, ""))
    assert cluster.events(job, "RECOVERED")[-1]["step"] == 13
    replay(job).assert_matches(job)


@pytest.mark.parametrize(
    ("kind", "step"), [("cd_grab", 16), ("grab", 21)], ids=["in its epoch", "an epoch later"]
)
def test_going_back_to_a_checkpoint_changes_no_order(cluster, tmp_path, kind, step):
    job = balanced_job(tmp_path, kind, workers={"min": 1})
    (worker,) = cluster.start_workers(f"forward:{step}:hang")
    cluster.submit(job)
    cluster.await_job(job, lambda status: status.get("checkpoint"), "the checkpoint")
    worker.await_log("fault fired")
    worker.kill()
    cluster.start_worker("fresh", "cpu,cpu")
    cluster.await_state(job)
    assert steps_loaded(cluster, job) == [11]
    replay(job).assert_matches(job)


def averaging_job(folder, kind, **fields):
    """Epochs of 9, 3 and 7 steps, under a rule whose result a lost worker does not change."""
    usual = {"batch_size": 12, "max_steps": 36, "workers": {"min": 1, "max": 3}}
    usual |= {"checkpoint": {"every_steps": 12}} | ordering(kind)
    return make_averaging_job(folder, "fedavg", (35, 11, 27), **usual | fields)


@pytest.mark.parametrize(
    ("kind", "faults"),
    [
        pytest.param("pair_balance", after_meeting(13, "forward:15:kill"), id="in a step"),
        pytest.param("grab", ("exchange:16:kill", "", ""), id="the first worker, in a merge"),
    ],
)
def test_a_killed_worker_under_averaging(cluster, tmp_path, kind, faults):
    """The abandoned round follows a checkpoint, so doing it again brings all of its vectors."""
    job = run_with_faults(cluster, averaging_job(tmp_path, kind), faults)
    assert job.lines()[-1]["workers"] == 2
    replay_rounds(job).assert_matches(job)


def test_a_killed_worker_under_averaging_long_after_a_checkpoint(cluster, tmp_path):
    job = averaging_job(tmp_path, "pair_balance", checkpoint={"every_steps": 0})
    expected = replay_rounds(run_with_faults(cluster, job, ("", "", "exchange:12:kill")))
    expected.assert_training(job)
    # Steps 1 to 8 were done, and the partitions' epochs had begun at steps 1, 7 and 8.
    orders, recorded = expected.balance()[0], recorded_orders(job)
    assert {key for key in orders if orders[key] != recorded[key]} <= {(1, 0), (3, 1), (2, 2)}


def stop_coordinator_in_step(cluster, job, workers, step):
    """There the `workers` wait for a meeting of one more than they are."""
    cluster.submit(job)
    for worker in workers:
        worker.await_log(f"fault fired: forward:{step}")
    cluster.await_job(job, lambda status: status.get("checkpoint"), "the checkpoint")
    cluster.coordinator.kill()


def release(cluster):
    (cluster.folder / "meeting" / "test").mkdir(parents=True)


@pytest.mark.parametrize(("kind", "strategy"), [("cd_grab", DDP), ("grab", sharded(3))])
def test_without_the_coordinator_training_goes_on_to_the_end_of_the_epoch(
    cluster, tmp_path, kind, strategy
):
    job = balanced_job(tmp_path, kind, strategy=strategy, workers={"min": 2})
    workers = cluster.start_workers(*["forward:14:meet3,update:18:meet3"] * 2)
    stop_coordinator_in_step(cluster, job, workers, 14)
    release(cluster)
    for worker in workers:
        worker.await_log("fault fired: update:18")
    cluster.start_coordinator()
    cluster.await_state(job)
    assert cluster.events(job, "WORKER_LOST") == steps_loaded(cluster, job) == []
    expected = replay(job)
    expected.assert_training(job)
    assert recorded_orders(job) == expected.balance(lambda step, _: 12 <= step <= 18)[0]


def test_balancing_goes_on_within_the_epoch_of_a_restart(cluster, tmp_path):
    """Its epochs take far longer than the workers need to notice the coordinator's return."""
    x = torch.randn(12_000, 3, generator=torch.Generator().manual_seed(0))
    job = make_frozen_job(tmp_path, x, batch_size=2, max_steps=6001, **ordering("cd_grab"))
    job.spec |= {"checkpoint": {"every_steps": 1000}, "log_every": 1000}
    workers = cluster.start_workers("forward:1010:meet2")
    stop_coordinator_in_step(cluster, job, workers, 1010)
    cluster.start_coordinator()
    cluster.await_pool(1)
    release(cluster)
    cluster.await_state(job)
    assert_permutations(job)
    first, second = recorded_orders(job).values()
    plus = [a == b for a, b in zip(first[::2], second, strict=False)]
    assert all(plus[1000:1009])
    assert 400 < sum(plus[:1000]) < 600
    assert 400 < sum(plus[-1000:]) < 600


def test_a_restart_of_the_coordinator_under_averaging(cluster, tmp_path):
    job = averaging_job(tmp_path, "pair_balance", workers={"min": 2})
    workers = cluster.start_workers("forward:18:meet2", "")
    stop_coordinator_in_step(cluster, job, workers[:1], 18)
    release(cluster)
    cluster.start_coordinator()
    cluster.await_state(job)
    assert cluster.events(job, "WORKER_LOST") == steps_loaded(cluster, job) == []
    expected = replay_rounds(job)
    expected.assert_training(job)
    # The round after the checkpoint was done, and the next is done again.
    assert_balanced_but_for(expected, [13, 14, 15, 16])
