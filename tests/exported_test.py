"""Exported models on real processes against eager PyTorch."""

import copy
import json
import math

import pytest
import torch
import transformers
from muster import export, load, pack_tokens
from safetensors.torch import load_file, save_file
from torch import nn

from tests.harness import eager, hugging_face, models
from tests.harness.checks import assert_matches
from tests.harness.cluster import Cluster
from tests.harness.jobs import ADAMW, distance
from tests.harness.models import Case, Net

pytest_plugins = ["tests.harness.fixtures"]

# Ten steps move the weights by about 0.1.
TOLERANCE = 1e-4
CASES = [
    models.mlp,
    models.convnet,
    models.lstm,
    models.transformer,
    models.masked_attention,
    models.segmenter,
    models.tabular,
    models.oddities,
    hugging_face.gpt2,
    hugging_face.llama,
    hugging_face.bert,
    hugging_face.t5,
    hugging_face.bart,
    hugging_face.vit,
]


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("make", CASES)
def test_two_workers_match_pytorch(pool, tmp_path, make):
    case = make()
    job = case.job(tmp_path)
    expected = eager.train(job, case.module)
    start = {name: values.numpy() for name, values in case.module.state_dict().items()}
    assert distance(start, expected.weights) > 300 * TOLERANCE
    assert_matches(pool.run(job, "cpu cpu"), expected, TOLERANCE)

    lean = job.variant("lean", micro_batch_size=3)
    lean.spec["model"]["recompute"] = True
    assert_matches(pool.run(lean, "cpu,cpu"), expected, TOLERANCE)
    load(case.module, lean.output)


def test_frozen_and_unused_parameters_have_no_optimizer_state(pool, tmp_path):
    job = pool.run(models.oddities().job(tmp_path), "cpu")
    moments = load_file(job.checkpoints()[-1] / "optimizer.safetensors")
    trained = {"first.weight", "first.bias", "second.weight", "second.bias", "column"}
    assert {name.rsplit(".", 1)[0] for name in moments} == trained


def test_what_checkpoints_know_a_model_by_stays_the_same(pool, tmp_path):
    """Another description would keep users from resuming."""
    (checkpoint,) = pool.run(models.mlp().job(tmp_path), "cpu").checkpoints()
    identity = json.loads((checkpoint / "manifest.json").read_text())["identity"]
    first_release = "exported graph 7e1008d9 of 320 trained parameters"
    assert identity["model"] == f"{first_release} and settings 876e84d5 with cross_entropy"


def test_batch_norm_on_one_device(pool, tmp_path):
    case = models.convnet(nn.BatchNorm2d)
    job = case.job(tmp_path)
    expected = eager.train(job, case.module)
    assert_matches(pool.run(job, "cpu"), expected, TOLERANCE)
    again = job.variant("recomputed")
    again.spec["model"]["recompute"] = True
    assert_matches(pool.run(again, "cpu"), expected, TOLERANCE)


@pytest.mark.parametrize("setup", ["cpu cpu", "cpu,cpu"])
def test_batch_norm_across_devices(pool, tmp_path, setup):
    """Each device normalizes its own rows. The statistics are the mean by rows, and count steps."""
    case = Case(
        Net(lambda net, x: net.out(net.norm(x)), norm=nn.BatchNorm1d(7), out=nn.Linear(7, 3)),
        models.floats(7),
    )
    optimizer = {"learning_rate": 0.1, "sgd": {}}
    job = pool.run(
        case.job(tmp_path, rows=8, batch_size=5, max_steps=2, optimizer=optimizer), setup
    )

    data = load_file(tmp_path / "train.safetensors")
    state = case.module.state_dict()
    # The last three rows stay together, since one row alone has no variance.
    for slices in ([range(3), range(3, 5)], [range(5, 8)]):
        total = sum(map(len, slices))
        mean = {name: torch.zeros(values.shape) for name, values in state.items()}
        for rows in slices:
            replica = copy.deepcopy(case.module)
            replica.load_state_dict(state)
            eager.mean_loss(job, replica, {name: it[rows] for name, it in data.items()}).backward()
            torch.optim.SGD(replica.parameters(), 0.1).step()
            for name, values in replica.state_dict().items():
                mean[name] += values * len(rows) / total
        state = mean
    assert distance(job.weights(), {name: it.numpy() for name, it in state.items()}) < 1e-6
    assert job.weights()["norm.num_batches_tracked"] == 2


@pytest.mark.parametrize("start", [1e9, math.inf])
def test_buffers_keep_extreme_and_unchanged_values(pool, tmp_path, start):
    def forward(net, x):
        with torch.no_grad():
            net.seen[:7] = torch.minimum(net.seen[:7], x.amin(0))
        return net.out(x)

    net = Net(forward, out=nn.Linear(7, 3))
    net.register_buffer("seen", torch.tensor([start] * 8 + [0.1]))
    job = Case(net, models.floats(7)).job(tmp_path, batch_size=7)
    expected = eager.train(job, net).weights["seen"].tolist()
    assert pool.run(job, "cpu").weights()["seen"].tolist() == expected
    assert pool.run(job.variant("spread"), "cpu,cpu").weights()["seen"][7:].tolist() == expected[7:]


def test_spectral_norm_and_a_sparse_embedding(pool, tmp_path):
    out = nn.utils.parametrizations.spectral_norm(nn.Linear(4, models.VOCABULARY))
    table = nn.Embedding(models.VOCABULARY, 4, sparse=True)
    net = Net(lambda net, x: net.out(net.table(x)), table=table, out=out)
    job = Case(net, models.tokens).job(tmp_path)
    table.sparse = False
    assert distance(pool.run(job, "cpu").weights(), eager.train(job, net).weights) < TOLERANCE


@pytest.mark.parametrize("cubic", [0.044715, 0.05])
def test_the_shortcuts_and_what_only_resembles_them(pool, tmp_path, cubic):
    def forward(net, x):
        h = net.table(x) * 2
        h = 0.5 * h * (1.0 + torch.tanh(math.sqrt(2 / math.pi) * (h + cubic * torch.pow(h, 3.0))))
        logits, labels = net.out(h).flatten(0, 1), x.flip(1).flatten()
        mean = nn.functional.cross_entropy(logits, labels, ignore_index=3)
        return 2 * mean + nn.functional.cross_entropy(logits, labels, label_smoothing=0.1), None

    net = Net(forward, table=nn.Embedding(37, 5, padding_idx=1), out=nn.Linear(5, 37))
    case = Case(net, lambda rows: {"x": torch.randint(37, (rows, 9))}, "model")
    # One pass takes all of the validation rows.
    job = case.job(tmp_path, batch_size=13)
    assert_matches(pool.run(job, "cpu"), eager.train(job, net))


def test_a_second_output_that_depends_on_the_weights_is_no_count(pool, tmp_path):
    def forward(net, x):
        return (output := net.out(x)).square().mean(), (output > 0).float().mean()

    case = Case(
        Net(forward, out=nn.Linear(7, 3)), lambda rows: {"x": torch.randn(rows, 7)}, "model"
    )
    job = case.job(tmp_path, micro_batch_size=3)
    assert_matches(pool.run(job, "cpu"), eager.train(job, case.module))


def test_a_mask_of_the_least_float32_works_in_bfloat16(pool, tmp_path):
    def forward(net, x):
        output = net.out(x)
        return output.masked_fill(x[:, :3] > 9, torch.finfo(output.dtype).min)

    net = Net(forward, out=nn.Linear(7, 3))
    job = Case(net, models.floats(7)).job(tmp_path, rows=48, precision="bfloat16")
    assert_matches(pool.run(job, "cpu"), eager.train(job, net))


def test_a_resumed_job_has_a_best_checkpoint_of_its_own(pool, tmp_path):
    job = models.mlp().job(tmp_path, max_steps=60, validate_every=5, checkpoint={"keep_best": True})
    assert pool.run(job, "cpu").summary()["best"]["step"] < 60
    longer = pool.run(job.variant("longer", max_steps=70, resume_from=str(job.output)), "cpu")
    best = min(longer.lines("validation.jsonl"), key=lambda line: line["loss"])
    assert longer.summary()["best"]["step"] == best["step"]


def noisy():
    def forward(net, x):
        keep = x.new_empty(x.shape[0], 1).bernoulli_(0.8) * torch.bernoulli(x.sigmoid())
        noise = torch.randn_like(x) + torch.rand(7) + torch.empty_like(x).exponential_()
        noise = noise + torch.randint(3, (7,)) + torch.randint_like(x, 3) + torch.normal(x, 0.1)
        noise = noise + torch.multinomial(x.abs(), 1) + torch.rand_like(x) + torch.randn(7)
        return net.out(net.act(net.drop(x * keep + noise)[:, torch.randperm(7)] - 4))

    parts = {"drop": nn.AlphaDropout(), "act": nn.RReLU(), "out": nn.Linear(7, 3)}
    return Case(Net(forward, **parts), models.floats(7))


@pytest.mark.parametrize(
    "make", [lambda: models.lstm(0.3), lambda: models.transformer(0.3), noisy], ids=range(3)
)
def test_randomness_follows_the_seed_and_not_the_devices(pool, tmp_path, make):
    job = make().job(tmp_path, micro_batch_size=3)
    del job.spec["data"]["validation"]
    pool.run(job, "cpu")
    recomputed = job.variant("recomputed")
    recomputed.spec["model"]["recompute"] = True
    for other, setup in ((job.variant("spread"), "cpu cpu"), (recomputed, "cpu,cpu")):
        assert distance(pool.run(other, setup).weights(), job.weights()) < TOLERANCE
    reseeded = pool.run(job.variant("reseeded", seed=1), "cpu")
    assert distance(reseeded.weights(), job.weights()) > 100 * TOLERANCE


def test_dropout_differs_by_step_and_pass_and_is_off_in_validation(pool, tmp_path):
    """With inputs of one and this loss, a weight's change counts the passes that kept it."""
    net = Net(lambda net, x: net.out(net.drop(x)).mean(), drop=nn.Dropout(0.25))
    net.out = nn.Linear(4000, 1, bias=False)
    nn.init.zeros_(net.out.weight)
    case = Case(net, lambda rows: {"x": torch.ones(rows, 4000)}, "model")
    optimizer = {"learning_rate": 1.5, "sgd": {}}
    job = case.job(tmp_path, batch_size=2, micro_batch_size=1, max_steps=2, optimizer=optimizer)
    kept = -torch.from_numpy(pool.run(job, "cpu,cpu").weights()["out.weight"])[0]
    binomial = [math.comb(4, count) * 0.75**count * 0.25 ** (4 - count) for count in range(5)]
    assert (kept.round().long().bincount() / 4000).tolist() == pytest.approx(binomial, abs=0.03)
    assert job.summary()["validation"]["loss"] == pytest.approx(-kept.sum().item(), rel=1e-5)


def test_a_branch_on_the_mode_uses_the_second_graph(pool, tmp_path):
    net = Net(lambda net, x: net.out(x) * (1 if net.training else 3), out=nn.Linear(7, 3))
    job = Case(net, models.floats(7)).job(tmp_path)
    export(net, torch.ones(2, 7), tmp_path / "model.pt2")
    assert_matches(pool.run(job, "cpu cpu"), eager.train(job, net))


def test_a_killed_worker_leaves_gpt2_with_dropout_unchanged(pool, tmp_path):
    job = hugging_face.gpt2(dropout=0.1).job(tmp_path, micro_batch_size=2)
    calm = pool.run(job.variant("calm"), "cpu cpu")
    job.spec["workers"] = {"min": 1, "max": 3}
    with Cluster(tmp_path) as cluster:
        cluster.start_workers("exchange:4:kill", "", "update:7:kill")
        cluster.submit(job)
        cluster.await_state(job)
        assert cluster.unfired_faults() == []
    assert {line["workers"] for line in job.lines()} == {1, 2, 3}
    assert distance(job.weights(), calm.weights()) < TOLERANCE / 10


def test_buffers_survive_a_failure_and_a_resume(pool, tmp_path):
    def forward(net, x):
        net.calls.add_(1)
        return net.out(net.norm(x)) * net.calls.sqrt()

    net = Net(forward, norm=nn.BatchNorm1d(7), out=nn.Linear(7, 3))
    net.register_buffer("calls", torch.zeros(()), persistent=False)
    job = Case(net, models.floats(7)).job(tmp_path)
    expected = eager.train(job, net)
    first = job.variant("first", max_steps=6)
    with Cluster(tmp_path) as cluster:
        cluster.start_workers("exchange:3:throw")
        cluster.submit(first)
        cluster.await_state(first)
        assert cluster.unfired_faults() == []
    job.spec["resume_from"] = str(first.output)
    assert distance(pool.run(job, "cpu").weights(), expected.weights) < TOLERANCE


@pytest.mark.parametrize("loss", ["model", "cross_entropy"])
def test_a_token_stream(pool, tmp_path, loss):
    case = hugging_face.gpt2()
    job = case.job(tmp_path, loss=loss)
    ids = torch.randint(models.VOCABULARY, (2, 8))
    example = {"input_ids": ids} | ({"labels": ids} if loss == "model" else {})
    export(case.module, example, tmp_path / "model.pt2", dynamic=[1])

    stream = torch.randint(models.VOCABULARY, (6 * 20 + 4,))
    mask = torch.rand(len(stream)) < 0.8
    pack_tokens(tmp_path / "tokens.safetensors", [(stream.tolist(), mask.tolist())])
    streamed = job.variant("streamed")
    path = [str(tmp_path / "tokens.safetensors")]
    streamed.spec["data"] = {"train": path, "validation": path, "sequence_length": 6}
    pool.run(streamed, "cpu cpu")

    inputs = nn.functional.pad(stream, (0, 2)).view(-1, 6)
    labels = nn.functional.pad(stream.where(mask, -100), (0, 3), value=-100)
    if loss == "model":
        rows, module = {"input_ids": inputs, "labels": labels[:-1].view(-1, 6)}, case.module
    else:
        rows = {"x": inputs, "y": labels[1:].view(-1, 6)}
        module = Net(lambda net, x: net.inner(x).logits, inner=case.module)
    for name in ("train", "test"):
        save_file(rows, tmp_path / f"{name}.safetensors")
    expected = eager.train(job, module)
    expected.weights = {name.removeprefix("inner."): it for name, it in expected.weights.items()}
    assert_matches(streamed, expected, TOLERANCE)
    perplexity = streamed.summary()["validation"]["perplexity"]
    assert perplexity == pytest.approx(math.exp(expected.validation_loss), rel=TOLERANCE)


@pytest.mark.parametrize("make", [models.mlp, models.wide])
@pytest.mark.parametrize("setup", ["cpu", "cpu,cpu", "cpu cpu", "cpu,cpu cpu cpu"])
def test_clipping_and_groups(pool, tmp_path, make, setup):
    case = make()
    groups = [
        {"match": ["*.bias", "layers.1.*"], "weight_decay": 0},
        {"match": ["layers.[04].*"], "learning_rate_factor": 0.25},
    ]
    sgd = {"momentum": 0.9, "weight_decay": 0.1}
    optimizer = {"learning_rate": 0.05, "sgd": sgd, "groups": groups, "clip_norm": 1e9}
    # The last step of an epoch has one row, so that some devices have none.
    job = case.job(tmp_path, rows=41, optimizer=optimizer)
    optimizer["clip_norm"] = sorted(eager.train(job, case.module).norms)[4]
    expected = eager.train(job, case.module)
    assert min(expected.norms) < optimizer["clip_norm"] < max(expected.norms)
    assert_matches(pool.run(job, setup), expected)
    assert [line["gradient_norm"] for line in job.lines()] == pytest.approx(expected.norms, 1e-4)


SCHEDULES = {
    "constant": ({}, lambda it: transformers.get_constant_schedule_with_warmup(it, 3)),
    "linear": ({"linear": {}}, lambda it: transformers.get_linear_schedule_with_warmup(it, 3, 10)),
    "cosine": ({"cosine": {}}, lambda it: transformers.get_cosine_schedule_with_warmup(it, 3, 10)),
    "floor": (
        {"linear": {"final_factor": 0.2, "total_steps": 7}},
        lambda it: transformers.get_polynomial_decay_schedule_with_warmup(it, 3, 7, lr_end=0.002),
    ),
    "step": (
        {"warmup_steps": 0, "step": {"every_steps": 4, "factor": 0.5}},
        lambda it: torch.optim.lr_scheduler.StepLR(it, 4, 0.5),
    ),
}


@pytest.mark.parametrize("name", SCHEDULES)
def test_schedules(pool, tmp_path, name):
    schedule, scheduler = SCHEDULES[name]
    case = models.mlp()
    job = case.job(tmp_path, optimizer=ADAMW | {"schedule": {"warmup_steps": 3} | schedule})
    assert_matches(pool.run(job, "cpu"), eager.train(job, case.module, scheduler))


def test_bfloat16_is_autocast(pool, tmp_path):
    case = models.mlp()
    # Muster divides by the rows after the backward pass, which rounds alike for a power of two.
    job = case.job(
        tmp_path, rows=48, precision="bfloat16", optimizer={"learning_rate": 0.1, "sgd": {}}
    )
    expected = eager.train(job, case.module)
    assert_matches(pool.run(job, "cpu"), expected)
    exact = eager.train(job.variant("exact", precision="float32"), case.module)
    assert distance(exact.weights, expected.weights) > 2e-4


@pytest.mark.parametrize("setup", ["cpu cpu", "cpu,cpu cpu cpu"])
def test_bfloat16_traffic_rounds_the_gradient_and_nothing_else(pool, tmp_path, setup):
    case = models.wide()
    optimizer = {"learning_rate": 1, "sgd": {}}
    job = case.job(tmp_path, compression="bfloat16", max_steps=1, optimizer=optimizer)
    expected = eager.train(job, case.module)
    start = {name: values.numpy() for name, values in case.module.state_dict().items()}
    error = distance(pool.run(job, setup).weights(), expected.weights)
    assert 2**-12 < error / distance(start, expected.weights) < 2**-6
    assert job.lines()[0]["loss"] == pytest.approx(expected.losses[0], abs=1e-6)


def test_a_failure_between_buckets_changes_nothing(tmp_path):
    case = models.wide()
    optimizer = {"learning_rate": 0.05, "sgd": {"momentum": 0.9}, "clip_norm": 1}
    job = case.job(tmp_path, optimizer=optimizer, workers={"min": 1, "max": 3})
    with Cluster(tmp_path, "--heartbeat-timeout", "2s") as cluster:
        cluster.start_workers("exchange:2:throw", "exchange:4:kill", "exchange:7:freeze")
        cluster.submit(job)
        cluster.await_state(job)
        assert cluster.unfired_faults() == []
    assert distance(job.weights(), eager.train(job, case.module).weights) < 1e-5


@pytest.mark.parametrize("faults", [("", ""), ("checkpoint:any:kill", "validate:6:throw")])
def test_early_stopping_keeps_the_best_checkpoint(tmp_path, faults):
    """The labels are random, so the model soon does worse on the validation rows."""
    case = models.mlp()
    job = case.job(tmp_path, max_steps=500, validate_every=3, early_stopping={"patience": 4})
    job.spec |= {"checkpoint": {"every_steps": 2, "keep": 1}, "workers": {"min": 1, "max": 2}}
    with Cluster(tmp_path) as cluster:
        cluster.start_workers(*faults)
        cluster.submit(job)
        cluster.await_state(job)
        assert cluster.unfired_faults() == []
    lines = job.lines("validation.jsonl")
    best = min(lines, key=lambda line: line["loss"])
    assert [line["step"] for line in lines] == list(range(3, best["step"] + 13, 3))
    kept = job.summary()["best"]
    assert (kept["step"], kept["loss"]) == (best["step"], pytest.approx(best["loss"]))
    assert len(job.checkpoints()) == 2
    expected = eager.train(job.variant("short", max_steps=best["step"]), case.module)
    load(case.module, job.output, best=True)
    loaded = {name: values.numpy() for name, values in case.module.state_dict().items()}
    assert distance(loaded, expected.weights) < TOLERANCE
