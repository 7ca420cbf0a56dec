"""Every stage of `sharded` on real processes against single-process PyTorch."""

import pytest
import torch
from muster import export
from safetensors.numpy import load_file, save_file
from torch import nn

from tests.harness import eager, hugging_face, models, reference
from tests.harness.checks import assert_matches
from tests.harness.cluster import Cluster, muster
from tests.harness.jobs import (
    ADAMW,
    OPTIMIZERS,
    TOLERANCE,
    distance,
    make_endless_job,
    make_job,
    sharded,
)

pytest_plugins = ["tests.harness.fixtures"]

STAGES = [1, 2, 3]
# No layer divides evenly, and the last is too small to reach every shard.
WIDTHS = (7, 131, 11, 2)
WORKERS = ["cpu", "cpu cpu", "cpu cpu cpu", "cpu cpu cpu cpu"]
UNEVEN = "cpu,cpu cpu cpu,cpu,cpu"


@pytest.fixture(scope="module")
def gpt2(tmp_path_factory):
    torch.manual_seed(0)
    case = hugging_face.gpt2()
    job = case.job(tmp_path_factory.mktemp("gpt2"), optimizer=ADAMW | {"clip_norm": 1})
    return job, eager.train(job, case.module)


@pytest.mark.parametrize("setup", [*WORKERS, "cpu,cpu", UNEVEN])
@pytest.mark.parametrize("redundancy", [0, 1])
@pytest.mark.parametrize("stage", STAGES)
def test_the_mlp(pool, tmp_path, stage, redundancy, setup):
    # An epoch's last step has one row, and some devices have fewer passes than others.
    job = make_job(tmp_path, WIDTHS, 97, "mse", record_order=True, micro_batch_size=5)
    job.spec["strategy"] = sharded(stage, redundancy)
    assert_matches(pool.run(job, setup), reference.train(job))


@pytest.mark.parametrize("setup", WORKERS)
@pytest.mark.parametrize("stage", STAGES)
def test_gpt2(pool, gpt2, stage, setup):
    job = gpt2[0].variant(f"stage-{stage}-on-{len(setup.split())}", strategy=sharded(stage))
    assert_matches(pool.run(job, setup), gpt2[1], 1e-4)
    assert [line["gradient_norm"] for line in job.lines()] == pytest.approx(gpt2[1].norms, 1e-4)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_optimizers(pool, tmp_path, optimizer):
    job = make_job(tmp_path, optimizer=OPTIMIZERS[optimizer], strategy=sharded(), record_order=True)
    assert_matches(pool.run(job, "cpu cpu cpu"), reference.train(job))


@pytest.mark.parametrize("make", [models.lstm, models.oddities, models.convnet, models.tabular])
def test_exported_models_with_groups_and_accumulation(pool, tmp_path, make):
    torch.manual_seed(0)
    case = make()
    groups = [{"match": ["*bias*"], "weight_decay": 0.5, "learning_rate_factor": 2}]
    job = case.job(tmp_path, micro_batch_size=2, optimizer=ADAMW | {"groups": groups})
    expected = eager.train(job, case.module)
    for stage in STAGES:
        staged = job.variant(f"stage-{stage}", strategy=sharded(stage))
        staged.spec["model"]["recompute"] = stage == 3
        assert_matches(pool.run(staged, "cpu cpu cpu"), expected, 1e-4)


@pytest.mark.parametrize(
    ("make", "fields"),
    [
        (lambda: models.convnet(nn.BatchNorm2d), {}),
        (lambda: models.transformer(0.2), {"micro_batch_size": 3}),
        (models.mlp, {"precision": "bfloat16"}),
        (models.mlp, {"compression": "bfloat16"}),
    ],
    ids=["batch_norm", "dropout", "precision", "compression"],
)
def test_what_depends_on_the_devices_is_as_under_ddp(pool, tmp_path, make, fields):
    torch.manual_seed(0)
    job = make().job(tmp_path, **fields)
    expected = pool.run(job, "cpu cpu").weights()
    for stage in STAGES:
        staged = job.variant(f"stage-{stage}", strategy=sharded(stage))
        assert distance(pool.run(staged, "cpu cpu").weights(), expected) < TOLERANCE


def test_an_evaluation_graph_with_other_layers(pool, tmp_path):
    def forward(net, x):
        return net.out(x) + (net.extra(x) if net.training else net.last(net.out(x)))

    net = models.Net(forward, extra=nn.Linear(7, 3), out=nn.Linear(7, 3), last=nn.Linear(3, 3))
    job = models.Case(net, models.floats(7)).job(tmp_path, strategy=sharded())
    export(net, torch.ones(2, 7), tmp_path / "model.pt2")
    assert_matches(pool.run(job, "cpu cpu"), eager.train(job, net))


def test_the_seed_gives_the_weights_of_ddp(pool, tmp_path):
    job = make_job(tmp_path, WIDTHS, optimizer={"learning_rate": 0}, max_steps=1)
    del job.spec["model"]["initial_weights"]
    staged = pool.run(job.variant("staged", strategy=sharded()), "cpu cpu cpu")
    assert distance(pool.run(job, "cpu").weights(), staged.weights()) == 0


def test_a_step_that_is_not_finite_is_skipped(pool, tmp_path):
    job = make_job(tmp_path, loss="mse", strategy=sharded(), ordering={"sequential": {}})
    data = load_file(tmp_path / "train.safetensors")
    data["y"][20] = 3e38
    save_file(data, tmp_path / "train.safetensors")
    assert distance(pool.run(job, "cpu cpu").weights(), reference.train(job).weights) < TOLERANCE
    assert job.summary()["skipped_steps"] == 3


def test_checkpoints_pass_between_all_strategies_and_sizes(pool, tmp_path):
    job = make_job(tmp_path, WIDTHS, loss="mse", ordering={"sequential": {}})
    legs = [
        ({"ddp": {}}, "cpu cpu"),
        (sharded(3), "cpu cpu cpu"),
        (sharded(1, 0), "cpu"),
        (sharded(2), UNEVEN),
        ({"ddp": {}}, "cpu"),
    ]
    resume = {}
    for index, (strategy, setup) in enumerate(legs):
        leg = job.variant(f"leg-{index}", strategy=strategy, max_steps=4 * index + 4, **resume)
        resume = {"resume_from": str(pool.run(leg, setup).output)}
        assert [line["step"] for line in leg.lines()] == [4 * index + it for it in (1, 2, 3, 4)]
    assert distance(leg.weights(), reference.train(job).weights) < TOLERANCE


@pytest.mark.parametrize("redundancy", [0, 1])
def test_fetch_checkpoint_pause_and_update(tmp_path, redundancy):
    job = make_endless_job(
        tmp_path, strategy=sharded(3, redundancy), workers={"min": 2}, ordering={"sequential": {}}
    )

    def assert_at(step, weights, rates=None):
        expected = reference.train(job.variant("expected", max_steps=step), rates)
        assert distance(weights, expected.weights) < TOLERANCE

    with Cluster(tmp_path) as cluster:
        cluster.start_workers("", "")
        cluster.submit(job)
        cluster.await_progress(job)
        fetched = cluster.run("fetch", job.name, tmp_path / "live.safetensors").stdout
        cluster.run("pause", job.name)
        step = int(fetched.partition("step ")[2].split()[0].rstrip(",.;"))
        assert_at(step, load_file(tmp_path / "live.safetensors"))

        cluster.run("fetch", job.name, tmp_path / "paused.safetensors")
        status = cluster.status(job)
        assert (status["state"], status["checkpoint"]["step"]) == ("PAUSED", status["step"])
        assert_at(status["step"], load_file(tmp_path / "paused.safetensors"))

        cluster.run("update", job.name, "optimizer.learning_rate=0.002")
        cluster.finish(job)
        assert_at(job.spec["max_steps"], job.weights(), {status["step"]: 0.002})


@pytest.mark.parametrize(
    ("strategy", "workers", "advice"),
    [
        ({"ddp": {}}, 1, "stage 3 on 8 workers"),
        (sharded(1, 0), 4, "stage 3 on 4 workers"),
        (sharded(3, 0), 2, "stage 3 on 4 workers"),
    ],
)
def test_a_state_that_cannot_fit_is_refused_with_what_would(tmp_path, strategy, workers, advice):
    """Twenty layers of 1 MiB, with gradients and two moments, are 80 MiB."""
    job = make_job(tmp_path, (7, *[512] * 21, 3), strategy=strategy, max_steps=1)
    with Cluster(tmp_path) as cluster:
        for index in range(8):
            cluster.start_worker(f"w{index}", flags=["--memory", "32MiB"])
        job.spec["workers"] = {"min": workers}
        message = cluster.run("submit", job.write(), "--wait", check=False).stderr
        assert "but the worker has 32 MiB" in message
        assert advice in message
        redundancy = strategy.get("sharded", {}).get("redundancy", 1)
        fits = job.variant("fits", strategy=sharded(3, redundancy))
        fits.spec["workers"] = {"min": int(advice.split()[3])}
        fits.spec["max_steps"] = 10**9
        cluster.submit(fits)
        cluster.await_progress(fits)
        refusal = cluster.run("update", fits.name, "workers.min=3", check=False).stderr
        assert f"only with {fits.spec['workers']['min']} workers or more" in refusal


@pytest.mark.parametrize(("field", "value"), [("stage", 0), ("stage", 4), ("redundancy", 2)])
def test_settings_out_of_range(tmp_path, field, value):
    job = make_job(tmp_path, strategy={"sharded": {field: value}})
    assert f"strategy.sharded.{field}: {value}" in muster("train", job.write(), check=False).stderr
