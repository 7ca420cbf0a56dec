"""Groups, and frozen weights in shards, on simulated GPUs."""

import pytest
import torch
from safetensors.torch import load_file

from tests.harness import averaging, models
from tests.harness.averaging import RULES, make_averaging_job
from tests.harness.faults import assert_undisturbed, elastic_job, steps_loaded
from tests.harness.jobs import sharded

pytest_plugins = ["tests.simulated_gpu.fixtures"]

PAIRS = {"workers": 2, "sharded": {}}
# The groups have three GPUs and one.
UNEQUAL = "cuda:0,cuda:1 cuda:2 cuda:3"


def start(cluster, *scripts):
    for index, script in enumerate(scripts):
        cluster.start_worker(f"w{index}", f"cuda:{index}", script)
    cluster.await_pool(len(scripts))


@pytest.mark.parametrize("rule", RULES)
def test_every_rule_matches_its_reference_on_groups(pool, tmp_path, rule):
    group = PAIRS if list(RULES).index(rule) % 2 == 0 else {"workers": 2}
    job = pool.run(make_averaging_job(tmp_path, rule, group=group), UNEQUAL)
    averaging.assert_matches(job, averaging.train(job))


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("layout", [{"strategy": sharded()}, {"group": PAIRS}], ids=str)
def test_sharded_frozen_weights_leave_the_result_unchanged(pool, tmp_path, layout, precision):
    case = models.adapted(torch.float32 if precision == "bfloat16" else torch.bfloat16)
    whole = case.job(tmp_path, precision=precision, micro_batch_size=1, max_steps=4)
    jobs = (pool.run(job, UNEQUAL) for job in (whole.variant("sharded", **layout), whole))
    ours, theirs = (load_file(job.output / "model.safetensors") for job in jobs)
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    "faults",
    [
        pytest.param(("", "scatter:8:kill", "", ""), id="a member"),
        pytest.param(("", "", "forward:8:kill", "forward:8:kill"), id="a group"),
        pytest.param(("checkpoint:10:kill", "", "", ""), id="in a checkpoint"),
    ],
)
def test_under_ddp_another_group_covers_a_loss(cluster, faults):
    job = elastic_job(cluster.folder, 4, group=PAIRS, checkpoint={"every_steps": 5})
    start(cluster, *faults)
    cluster.submit(job)
    cluster.await_state(job)
    assert_undisturbed(cluster, job)
    assert steps_loaded(cluster, job) == []


def test_under_averaging_a_lost_member_takes_nothing_along(cluster):
    job = make_averaging_job(cluster.folder, "diloco", group=PAIRS, workers={"min": 1, "max": 4})
    start(cluster, "", "", "update:12:kill", "")
    cluster.submit(job)
    cluster.await_state(job)
    assert (cluster.unfired_faults(), steps_loaded(cluster, job)) == ([], [])
    averaging.assert_matches(job, averaging.train(job))
