"""Workers of sharded jobs fail, join and leave, and the result is that of an undisturbed run."""

import pytest
import torch
from torch import nn

from tests.harness import eager, models, reference
from tests.harness.faults import (
    assert_undisturbed,
    await_workers,
    elastic_job,
    messages,
    steps_loaded,
    together,
)
from tests.harness.jobs import ADAMW, TOLERANCE, distance, make_endless_job, sharded

pytest_plugins = ["tests.harness.fixtures"]

WIDTHS = (7, 33, 17, 9, 3)
every_stage = pytest.mark.parametrize("stage", [1, 2, 3])


def run(cluster, strategy, faults, every_steps=5):
    job = elastic_job(cluster.folder, len(faults), widths=WIDTHS, strategy=strategy)
    job.spec["checkpoint"] = {"every_steps": every_steps}
    cluster.start_workers(*together(faults))
    cluster.submit(job)
    cluster.await_state(job)
    assert_undisturbed(cluster, job)
    assert sorted((job.output / "checkpoints").iterdir()) == job.checkpoints()
    return job


ONE_LOSS = {
    "in forward": ("forward:8:kill", "", ""),
    "in a gather": ("", "gather:8:kill", ""),
    "in a reduce-scatter": ("", "", "scatter:8:kill"),
    "before the copies have the gradient": ("", "exchange:8:kill", ""),
    "after the last collective": ("", "update:8:kill", ""),
    "one survivor has applied the step": ("update:8:throw", "update:8:kill", ""),
    "in validation": ("", "validate:7:kill", ""),
}


# tests/engine has most of these losses at every stage, without processes.
@pytest.mark.parametrize(
    ("stage", "place"),
    [(3, place) for place in ONE_LOSS]
    + [(it, "one survivor has applied the step") for it in (1, 2)],
)
def test_with_a_copy_no_checkpoint_is_read(cluster, stage, place):
    job = run(cluster, sharded(stage, 1), ONE_LOSS[place])
    assert steps_loaded(cluster, job) == []
    assert cluster.events(job, "RECOVERED")[0]["step"] >= 7
    assert job.lines()[-1]["workers"] == 2


@pytest.mark.parametrize("faults", list(ONE_LOSS.values())[1::2], ids=list(ONE_LOSS)[1::2])
def test_without_a_copy_the_job_goes_back_to_its_checkpoint(cluster, faults):
    job = run(cluster, sharded(3, 0), faults)
    assert steps_loaded(cluster, job) == [5]


@pytest.mark.parametrize(
    ("stage", "faults", "loaded"),
    [
        pytest.param(
            3, ("forward:8:kill", "forward:8:kill", "", ""), [5], id="a shard and its copy"
        ),
        pytest.param(
            3, ("forward:8:kill", "", "forward:8:kill", ""), [], id="two that share nothing"
        ),
        pytest.param(3, ("forward:8:kill", "", "reshard:7:kill", ""), [], id="in resharding"),
        pytest.param(3, ("forward:8:kill", "reshard:7:kill", "", ""), [5], id="the copy, in that"),
        *(
            pytest.param(
                it, ("forward:8:kill", "commit:7:kill", "", ""), None, id=f"{it}: as that ends"
            )
            for it in (1, 2, 3)
        ),
        pytest.param(
            3, ("forward:8:kill", "commit:7:throw", "", ""), [], id="an error as that ends"
        ),
        *(
            pytest.param(it, ("reshard:0:kill", "", "", ""), [], id=f"{it}: the loader")
            for it in (1, 2, 3)
        ),
        *(
            pytest.param(
                it,
                ("update:8:throw", "update:8:throw", "heal:8:kill", ""),
                [],
                id=f"{it}: the donor",
            )
            for it in (1, 2, 3)
        ),
    ],
)
def test_harder_losses(cluster, stage, faults, loaded):
    job = run(cluster, sharded(stage, 1), faults)
    # In one case, it is a race whether the others have received all that they need.
    assert steps_loaded(cluster, job) in ([[], [5]] if loaded is None else [loaded])


@pytest.mark.parametrize(
    ("redundancy", "faults", "loaded"),
    [
        pytest.param(1, ("", "gather:8:freeze", ""), [], id="frozen in a gather"),
        pytest.param(1, ("scatter:8:hang", "", ""), [], id="stuck in a reduce-scatter"),
        pytest.param(1, ("checkpoint:10:kill", "", ""), [], id="the writer of a checkpoint"),
        pytest.param(1, ("result:20:kill", "", ""), [], id="the writer of the model"),
        pytest.param(1, ("forward:4:kill", "forward:9:kill", ""), [], id="down to one worker"),
        pytest.param(0, ("", "update:8:throw", ""), [], id="an error that kills nobody"),
        pytest.param(0, ("checkpoint:10:kill", "", ""), [5], id="a checkpoint half written"),
        pytest.param(0, ("", "forward:3:kill", ""), [], id="before the first checkpoint"),
        pytest.param(0, ("", "forward:8:kill", "reshard:5:kill"), [5], id="while loading"),
    ],
)
def test_other_faults(cluster, redundancy, faults, loaded):
    job = run(cluster, sharded(3, redundancy), faults)
    assert sorted(set(steps_loaded(cluster, job))) == loaded


def test_workers_with_unequal_devices(cluster, tmp_path):
    job = elastic_job(tmp_path, 3, widths=WIDTHS, strategy=sharded())
    cluster.start_worker("a", "cpu,cpu,cpu", faults="forward:4:kill")
    cluster.start_worker("b", "cpu", faults="update:12:kill")
    cluster.start_worker("c", "cpu,cpu", faults="update:8:throw")
    cluster.await_pool(3)
    cluster.submit(job)
    cluster.await_state(job)
    assert_undisturbed(cluster, job)
    assert len(cluster.events(job, "RECOVERED")) == 3
    assert not any("goes back" in text for text in messages(cluster, job, "NOTICE"))


@pytest.mark.parametrize("redundancy", [0, 1])
def test_clipping_a_schedule_and_buffers_come_through(cluster, tmp_path, redundancy):
    def forward(net, x):
        net.calls.add_(1)
        return net.out(net.first(x).tanh()) * net.calls.sqrt()

    torch.manual_seed(0)
    net = models.Net(forward, first=nn.Linear(7, 40), out=nn.Linear(40, 3))
    net.register_buffer("calls", torch.zeros(()))
    optimizer = ADAMW | {"clip_norm": 0.1, "schedule": {"step": {"every_steps": 3, "factor": 0.5}}}
    job = models.Case(net, models.floats(7)).job(tmp_path, optimizer=optimizer)
    job.spec |= {"strategy": sharded(3, redundancy), "workers": {"min": 1, "max": 3}}
    job.spec["checkpoint"] = {"every_steps": 4}
    cluster.start_workers("update:3:throw", "gather:8:kill", "")
    cluster.submit(job)
    cluster.await_state(job)
    assert cluster.unfired_faults() == []
    expected = eager.train(job, net, lambda it: torch.optim.lr_scheduler.StepLR(it, 3, 0.5))
    assert distance(job.weights(), expected.weights) < TOLERANCE


def endless_job(folder, strategy, **workers):
    job = make_endless_job(folder, strategy=strategy, workers=workers, ordering={"sequential": {}})
    job.spec["checkpoint"] = {"every_steps": 0}
    return job


@every_stage
@pytest.mark.parametrize("redundancy", [0, 1])
def test_joins_and_drains_reshard_live(cluster, tmp_path, stage, redundancy):
    job = endless_job(tmp_path, sharded(stage, redundancy), min=1, max=3)
    cluster.start_workers("")
    cluster.submit(job)
    await_workers(cluster, job, 1)
    cluster.start_worker("a", "cpu,cpu")
    leaver = cluster.start_worker("z")
    await_workers(cluster, job, 3)
    cluster.run("drain", "z")
    assert leaver.wait() == 0
    await_workers(cluster, job, 2)
    cluster.run("update", job.name, "workers.max=1")
    await_workers(cluster, job, 1)
    assert job.checkpoints() == []
    cluster.finish(job)
    assert distance(job.weights(), reference.train(job).weights) < TOLERANCE
    assert cluster.events(job, "RECOVERED") + cluster.events(job, "NOTICE") == []


@pytest.mark.parametrize("redundancy", [0, 1])
def test_a_drain_below_min_loses_no_step(cluster, tmp_path, redundancy):
    job = endless_job(tmp_path, sharded(3, redundancy), min=2)
    workers = cluster.start_workers("", "")
    cluster.submit(job)
    cluster.await_progress(job)
    cluster.run("drain", "w0")
    assert workers[0].wait() == 0
    status = cluster.status(job)
    assert status["checkpoint"]["step"] == status["step"]
    cluster.start_worker("next")
    cluster.await_progress(job)
    cluster.finish(job)
    assert steps_loaded(cluster, job) == ([] if redundancy else [status["step"]])
    assert distance(job.weights(), reference.train(job).weights) < TOLERANCE


def test_a_loss_below_min_saves_from_the_copies_and_outlives_the_coordinator(cluster, tmp_path):
    job = elastic_job(tmp_path, 3, widths=WIDTHS, strategy=sharded())
    job.spec["workers"]["min"] = 3
    cluster.start_workers("", "scatter:9:kill", "")
    cluster.submit(job)
    status = cluster.await_job(job, lambda status: status.get("checkpoint"), "the checkpoint")
    assert status["checkpoint"]["step"] == 8
    cluster.coordinator.kill()
    cluster.start_coordinator()
    cluster.start_worker("next")
    cluster.await_state(job)
    assert_undisturbed(cluster, job)
    assert steps_loaded(cluster, job) == []
