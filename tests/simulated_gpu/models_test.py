"""The usual kinds of model on simulated GPUs, against eager PyTorch on the CPU."""

import shutil

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file
from torch import nn

from tests.gpu.job_checks import with_cudas_autocast
from tests.harness import balancing, eager, hugging_face, models, reference, unequal
from tests.harness.checks import assert_matches
from tests.harness.jobs import Job, distance, make_job, sharded, write_weights
from tests.harness.models import Case, Net
from tests.simulated_gpu.fixtures import THREE_GPUS, TWO_WORKERS

pytest_plugins = ["tests.simulated_gpu.fixtures"]

# As for exported models on CPUs. Ten steps move the weights by about 0.1.
TOLERANCE = 1e-4
SGD = {"learning_rate": 0.1, "sgd": {}}
SETUPS = pytest.mark.parametrize("setup", [THREE_GPUS, TWO_WORKERS], ids=["3 gpus", "2 workers"])


@pytest.fixture(scope="module")
def gpt2(tmp_path_factory):
    """A job and its module, which takes seconds to export."""
    torch.manual_seed(0)
    case = hugging_face.gpt2()
    return case.job(tmp_path_factory.mktemp("gpt2")), case.module


@SETUPS
def test_the_demos_digits(pool, tmp_path, setup):
    table = np.loadtxt(shutil.copy("external/deps/digits.csv.gz", tmp_path), "f4", delimiter=",")
    save_file({"x": table[:, :64].copy(), "y": table[:, 64].astype(np.int64)}, tmp_path / "rows")
    start = write_weights(tmp_path / "start.safetensors", (64, 128, 10))
    spec = {
        "name": "digits",
        "model": {"mlp": {"hidden": [128]}, "initial_weights": start},
        "loss": "cross_entropy",
        "data": {"train": ["digits.csv.gz"], "csv": {"header": False}, "label": "64"},
        "batch_size": 64,
        "epochs": 2,
        "optimizer": {"learning_rate": 0.003, "sgd": {"momentum": 0.9}},
        "record_order": True,
    }
    job = pool.run(Job(tmp_path, spec), setup)
    expected = reference.train(job.variant(job.name, data={"train": [tmp_path / "rows"]}))
    assert distance(job.weights(), expected.weights) < 1e-5
    assert expected.losses[-1] < expected.losses[0] / 5


@SETUPS
@pytest.mark.parametrize("stage", range(4), ids=["ddp", "stage 1", "stage 2", "stage 3"])
def test_gpt2(pool, gpt2, setup, stage):
    job, module = gpt2
    job = job.variant(f"stage-{stage}-{len(setup)}")
    if stage:
        job.spec |= {"strategy": sharded(stage), "micro_batch_size": 2}
    graphs = pool.cluster(setup).count_in_logs("replaying a CUDA graph")
    assert_matches(pool.run(job, setup), eager.train(job, module), TOLERANCE)
    assert (pool.cluster(setup).count_in_logs("replaying a CUDA graph") > graphs) == (stage == 0)


@pytest.mark.parametrize("make", [unequal.gpt2, unequal.tagger])
def test_unequal_rows_and_the_fused_loss(pool, tmp_path, make):
    torch.manual_seed(0)
    case = make()
    job = case.job(tmp_path)
    expected = case.expected(job)
    assert_matches(pool.run(job, THREE_GPUS), expected, TOLERANCE)
    shards = job.variant("shards", strategy=sharded())
    assert_matches(pool.run(shards, TWO_WORKERS), expected, TOLERANCE)
    rounded = job.variant("rounded", precision="bfloat16", optimizer=SGD)
    wanted = case.expected(rounded).weights
    moved = distance({name: it.numpy() for name, it in case.module.state_dict().items()}, wanted)
    assert distance(pool.run(rounded, THREE_GPUS).weights(), wanted) < moved / 40


def test_the_fused_loss_is_replayed_if_every_position_has_a_label(pool, tmp_path):
    def rows(count):
        return {name: torch.randint(unequal.WORDS, (count, 9)) for name in "xy"}

    case = Case(unequal.tagger().module, rows)
    job = case.job(tmp_path)
    graphs = pool.cluster(THREE_GPUS).count_in_logs("replaying a CUDA graph")
    assert_matches(pool.run(job, THREE_GPUS), eager.train(job, case.module), TOLERANCE)
    assert pool.cluster(THREE_GPUS).count_in_logs("replaying a CUDA graph") > graphs


def assert_near_in_bfloat16(job, module):
    """The GPU's autocast keeps more in float32 than the CPU's, so their roundings differ."""
    expected = eager.train(job, module).weights
    start = {name: values.numpy() for name, values in module.state_dict().items()}
    moved = distance(start, expected)
    assert distance(job.weights(), expected) < moved / 80


@pytest.mark.parametrize(("setup", "stage"), [(THREE_GPUS, 0), (TWO_WORKERS, 3)])
def test_gpt2_in_bfloat16(pool, gpt2, setup, stage):
    job, module = gpt2
    strategy = sharded(stage) if stage else {"ddp": {}}
    job = job.variant(f"bfloat16-{stage}", strategy=strategy, precision="bfloat16", optimizer=SGD)
    assert_near_in_bfloat16(pool.run(job, setup), module)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_batch_norm_on_one_gpu(pool, tmp_path, precision):
    case = models.convnet(nn.BatchNorm2d)
    # Muster divides by the rows after the backward pass, which rounds alike for a power of two.
    job = pool.run(case.job(tmp_path, rows=48, precision=precision, optimizer=SGD), "cuda:3")
    assert_matches(job, eager.train(job, case.module), TOLERANCE)


def test_bfloat16_is_cudas_autocast_and_not_the_cpus(pool, tmp_path):
    case = models.mlp()
    job = pool.run(case.job(tmp_path, rows=48, precision="bfloat16", optimizer=SGD), "cuda:3")
    assert distance(job.weights(), eager.train(job, case.module).weights) > TOLERANCE
    assert_matches(job, eager.train(job, with_cudas_autocast(case.module)))


@SETUPS
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_batch_norm_on_several_gpus_is_as_on_as_many_cpus(pool, tmp_path, setup, precision):
    """PyTorch has no one process that normalizes each device's rows apart."""
    job = models.convnet(nn.BatchNorm2d).job(tmp_path, rows=48, batch_size=12, precision=precision)
    on_cpus = pool.run(job.variant("cpus"), "cpu,cpu,cpu" if setup == THREE_GPUS else "cpu,cpu")
    assert distance(pool.run(job, setup).weights(), on_cpus.weights()) < TOLERANCE


def stacked(kind, **settings):
    rnn = kind(5, 4, num_layers=3, dropout=0.3, **settings)
    width = 8 if rnn.bidirectional else 4

    def forward(net, x):
        output, last = net.rnn(x if rnn.batch_first else x.transpose(0, 1))
        changes = [it[0] - it[-1] for it in (last if kind is nn.LSTM else [last])]
        states = sum(changes).reshape(-1, 4).mean(1)
        return net.out(output.mean(1 if rnn.batch_first else 0)) * (1 + states[:, None])

    return Case(Net(forward, rnn=rnn, out=nn.Linear(width, 3)), models.floats(3, 5))


@pytest.mark.parametrize(
    ("make", "setup"),
    [
        (lambda: models.lstm(0.3), THREE_GPUS),
        (lambda: models.lstm(0.3), TWO_WORKERS),
        (lambda: stacked(nn.LSTM, bidirectional=True), THREE_GPUS),
        (lambda: stacked(nn.GRU, batch_first=True, bias=False), TWO_WORKERS),
    ],
    ids=["lstm on 3 gpus", "lstm on 2 workers", "bidirectional", "gru"],
)
def test_recurrent_layers_with_dropout(pool, tmp_path, make, setup):
    """A simulated GPU draws the CPU's numbers, where ATen runs all the layers in one call."""
    job = make().job(tmp_path, micro_batch_size=3)
    on_cpus = pool.run(job.variant("cpus"), "cpu,cpu")
    assert distance(pool.run(job, setup).weights(), on_cpus.weights()) < TOLERANCE


def test_an_lstm_with_dropout_in_bfloat16(pool, tmp_path):
    case = models.lstm(dropout=1)
    job = pool.run(case.job(tmp_path, precision="bfloat16", optimizer=SGD), THREE_GPUS)
    job.spec["precision"] = "float32"
    assert_near_in_bfloat16(job, case.module)


def test_operators_that_cuda_refuses_as_they_are(pool, tmp_path):
    def forward(net, x):
        left, right = net.out(x).tensor_split(torch.tensor([2]), dim=1)
        wanted = (x[:, :2] > 0).float()
        return nn.functional.binary_cross_entropy((left * right).sigmoid(), wanted), None

    net = Net(forward, out=nn.Linear(7, 4))
    case = Case(net, lambda rows: {"x": torch.randn(rows, 7)}, "model")
    job = case.job(tmp_path, precision="bfloat16", optimizer=SGD)
    assert_near_in_bfloat16(pool.run(job, TWO_WORKERS), net)


def test_cd_grab_on_three_gpus(pool, tmp_path):
    job = make_job(tmp_path)
    job.spec |= balancing.ordering("cd_grab")
    job.spec["data"]["partitions"] = 3
    balancing.replay(pool.run(job, THREE_GPUS)).assert_orders(job)
    assert_matches(job, reference.train(job))
