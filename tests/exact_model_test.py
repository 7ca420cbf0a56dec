"""Models about which a trainer could guess wrongly: each trains as in PyTorch, or is refused."""

import json
import math
import zipfile

import muster as package
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from tests.harness import eager, hugging_face, models
from tests.harness.checks import assert_matches
from tests.harness.cluster import muster
from tests.harness.hugging_face import PackageCase
from tests.harness.jobs import distance
from tests.harness.models import Case, Net

pytest_plugins = ["tests.harness.fixtures"]

TWO = "cpu cpu"
WORDS = 12


def refusal(pool, job):
    return pool.cluster("cpu").refusal(job, "--wait")


class OwnLoss(nn.Module):
    def __init__(self, loss):
        super().__init__()
        self.head, self.loss = nn.Linear(7, 3), loss
        self.register_buffer("weights", torch.tensor([1.0, 2.0, 20.0]))

    def forward(self, features, labels):
        return (self.loss(self, self.head(features), labels),)


def own_loss(loss):
    def rows(count):
        labels = torch.randint(3, (count,)).where(torch.arange(count) % 8 % 3 != 2, -100)
        return {"features": torch.randn(count, 7), "labels": labels}

    return Case(OwnLoss(loss), rows, "model")


def by_hand(_, logits, labels):
    chosen = logits.log_softmax(-1).gather(-1, labels.clamp(min=0)[..., None])[..., 0]
    return -(chosen * (labels >= 0)).sum() / (labels >= 0).sum().clamp(min=1)


@pytest.mark.parametrize(
    "loss",
    [
        lambda net, logits, labels: F.cross_entropy(logits, labels, net.weights),
        lambda _, logits, labels: 0.5 * F.cross_entropy(logits, labels, label_smoothing=0.1),
        lambda _, logits, labels: logits[labels >= 0].square().mean(),
        by_hand,
        lambda net, s, t: by_hand(net, s, t) + by_hand(net, 2 * s, t),
        lambda net, s, t: F.cross_entropy(s, t) + net.head.weight.norm(),
        lambda _, s, t: F.cross_entropy(s, t.view(-1)) + F.cross_entropy(-s, t.view(-1)),
    ],
    ids=[
        "class_weights",
        "ignored_labels",
        "picked_rows",
        "by_hand",
        "two_divisors",
        "penalty",
        "two_heads",
    ],
)
def test_the_count_of_a_mean_is_found(pool, tmp_path, loss):
    case = own_loss(loss)
    job = case.job(tmp_path, micro_batch_size=3)
    assert_matches(pool.run(job, TWO), eager.train(job, case.module))


def contrastive(_, logits, labels):
    return F.cross_entropy(logits @ logits.T, torch.arange(labels.shape[0]))


def two_counts(_, logits, labels):
    return F.cross_entropy(logits, labels) + logits.square().mean()


def dice(_, logits, labels):
    shares = logits[:, 0].sigmoid()
    return 1 - (shares * (labels == 0)).sum() / (shares.sum() + 1)


def hinge_that_starts_idle(_, logits, __):
    return (logits - 5).square().mean() + F.relu(logits.mean() - 0.5)


def rare_second_term(_, logits, labels):
    rare = (labels == 2) & (logits.new_ones(labels.shape).cumsum(0) < 0)
    return logits.square().mean() + (logits[:, 0] * rare).sum() / rare.sum().clamp(min=1)


def per_positive(_, logits, labels):
    return logits.square().sum() / (labels == 7).sum().clamp(min=1) / 20


def linear(function, **parts):
    return Case(Net(function, out=nn.Linear(7, 3), **parts), models.floats(7))


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: own_loss(contrastive), "loss does not add up"),
        (lambda: own_loss(two_counts), "loss does not add up"),
        (lambda: own_loss(lambda _, logits, __: logits.square().sum()), "loss does not add up"),
        (lambda: own_loss(dice), "loss does not add up"),
        (lambda: own_loss(hinge_that_starts_idle), "loss does not add up"),
        (lambda: own_loss(rare_second_term), "loss does not add up"),
        (lambda: own_loss(per_positive), "loss does not add up"),
        (lambda: linear(lambda net, x: net.out(x + 1e-7 * x @ x.T @ x)), "the other rows"),
        (lambda: linear(lambda net, x: net.out(x - x.mean(0))), "depends on the other rows"),
        (lambda: linear(lambda net, x: net.out(net.bn(x)), bn=nn.SyncBatchNorm(7)), "SyncBatch"),
    ],
    ids=range(10),
)
def test_a_batch_that_does_not_add_up_is_not_cut(pool, tmp_path, make, reason):
    case = make()
    job = case.job(tmp_path)
    said = pool.submit(job, TWO)
    assert reason in said
    assert distance(job.weights(), eager.train(job, case.module).weights) < 1e-5
    alone = pool.run(job.variant("alone"), "cpu").summary()["validation"]["loss"]
    assert job.summary()["validation"]["loss"] == pytest.approx(alone, rel=1e-5)
    assert reason in refusal(pool, job.variant("small", micro_batch_size=4, workers={"min": 1}))


def test_a_row_that_is_not_finite_does_not_hide_it(pool, tmp_path):
    job = own_loss(lambda _, logits, __: logits.square().sum()).job(tmp_path)
    rows = load_file(tmp_path / "train.safetensors")
    next(it for it in rows.values() if it.is_floating_point())[0] = 1e30
    save_file(rows, tmp_path / "train.safetensors")
    assert "loss does not add up" in pool.submit(job, TWO)


def test_averaging_validates_such_a_model_in_whole_batches(pool, tmp_path):
    net = models.Net(lambda net, x: net.out(x - x.mean(0)), out=nn.Linear(7, 3))
    job = models.Case(net, models.floats(7)).job(tmp_path, strategy={"fedavg": {}})
    job.spec["data"]["partitions"] = 2
    alone = pool.run(job.variant("alone"), "cpu").summary()["validation"]["loss"]
    assert pool.run(job, TWO).summary()["validation"]["loss"] == pytest.approx(alone, rel=1e-5)


class NextToken(nn.Module):
    def __init__(self, loss):
        super().__init__()
        self.words, self.head, self.loss = nn.Embedding(WORDS, 16), nn.Linear(16, WORDS), loss
        nn.init.zeros_(self.head.weight)

    def forward(self, input_ids, labels):
        return self.loss(self.head(self.words(input_ids)), labels)


def entropy(logits, labels, **options):
    return F.cross_entropy(logits.flatten(0, 1), labels.flatten(), **options)


def gathered(logits, labels):
    return -logits.log_softmax(-1).gather(-1, labels[..., None]).mean()


def token_job(folder, loss):
    ids = torch.zeros(3, 8, dtype=torch.long)
    case = Case(NextToken(loss), lambda _: {"input_ids": ids, "labels": ids.clone()}, "model")
    job = case.job(folder, max_steps=30, optimizer={"learning_rate": 0.05})
    # The last row has one label. Were its padding learnt, the token 0 would predict itself.
    package.pack_tokens(folder / "train.safetensors", [torch.arange(1, 19) % WORDS])
    del job.spec["data"]["validation"]
    return job


@pytest.mark.parametrize(
    "loss",
    [
        entropy,
        gathered,
        lambda s, t: entropy(s, t, ignore_index=-1),
        lambda s, t: entropy(s[:, 1:], t[:, 1:]),
        lambda s, t: entropy(s[:, :-1], t[:, 1:].detach()),
        lambda s, t: gathered(s[:, :-1], t[:, 1:]),
        lambda s, t: by_hand(None, s[:, :-1], t[:, 1:]),
        lambda s, t: entropy(s[:, :-1], t.roll(-1, 1)[:, :-1]),
    ],
    ids=["plain", "gather", "nanogpt", "burn_in", "detach", "shift_gather", "by_hand", "roll"],
)
def test_a_language_model_learns_the_next_token(pool, tmp_path, loss):
    job = pool.run(token_job(tmp_path, loss), TWO)
    module = NextToken(loss)
    package.load(module, job.output)
    seen = torch.tensor([0, 2, 3, 4, 5, 6, 7, 10, 11])
    assert module.head(module.words(seen)).argmax(1).tolist() == ((seen + 1) % WORDS).tolist()
    scored = muster("eval", job.output, tmp_path / "train.safetensors", "--json").stdout
    assert json.loads(scored)["loss"] < 0.01


@pytest.mark.parametrize(
    "loss",
    [
        lambda s, t: (entropy(s, t, reduction="none") * (t != 0).flatten()).sum() / (t != 0).sum(),
        lambda s, t: entropy(s[:, :-1], t.roll(-1, 1)[:, :-1], ignore_index=0),
    ],
    ids=["masked_by_hand", "rolled"],
)
def test_padding_gets_the_label_that_the_loss_leaves_out(pool, tmp_path, loss):
    job = token_job(tmp_path, loss)
    package.pack_tokens(tmp_path / "train.safetensors", [torch.arange(1, 6)])
    # The head starts with zero weights, so each label has nearly the same loss.
    assert pool.run(job, "cpu").lines()[0]["loss"] == pytest.approx(math.log(WORDS), rel=0.15)


def test_labels_that_are_used_in_another_way_are_refused(pool, tmp_path):
    job = token_job(tmp_path, lambda s, t: entropy(s[:, :-2], t[:, 2:]))
    assert "cannot be told whether the model shifts labels" in refusal(pool, job)


def test_random_numbers_in_validation_need_the_evaluation_graph(pool, tmp_path):
    case = linear(lambda net, x: net.out(x + torch.randn_like(x) if net.training else x))
    job = case.job(tmp_path)
    assert "draws random numbers with randn_like" in refusal(pool, job)
    del job.spec["data"]["validation"]
    output = pool.run(job.variant("unvalidated"), "cpu").output
    predicted = muster("predict", output, tmp_path / "test.safetensors", check=False)
    assert "evaluation graph" in predicted.stderr


def shared(view):
    case = linear(lambda net, x: net.out(x) + net.twin(x), twin=nn.Linear(7, 3))
    case.module.twin.weight = nn.Parameter(view(case.module.out.weight.detach()))
    return case


def listed():
    case = linear(lambda net, x: F.linear(x, net.held[0], net.out.bias))
    case.module.held = [case.module.out.weight]
    return case


def listed_zeros():
    case = linear(lambda net, x: net.out(x) * (1 + net.held[0]))
    case.module.held = [nn.init.zeros_(case.module.out.bias)]
    return case


def reentrant():
    def forward(net, x):
        hidden = net.out(x)
        return hidden + checkpoint(net.inner, hidden, use_reentrant=True)

    return linear(forward, inner=nn.Linear(3, 3))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: shared(lambda w: w), "out.weight and twin.weight are two tensors that share"),
        (lambda: shared(lambda w: w.view(7, 3).t()), "are two tensors that share"),
        (listed, "a fixed copy of out.weight"),
        (listed_zeros, "a fixed copy of out.bias"),
        (reentrant, "also how torch.export records reentrant checkpointing"),
    ],
    ids=["same_view", "transposed", "list", "list_of_zeros", "reentrant"],
)
def test_what_a_plain_export_has_lost_is_named(pool, tmp_path, make, message):
    assert message in refusal(pool, make().job(tmp_path))


def test_guards_are_checked_for_each_file(pool, tmp_path):
    def forward(net, x):
        return net.out(x[:, 1:] if x.shape[1] % 4 else x).mean(1)

    case = Case(Net(forward, out=nn.Linear(7, 3)), models.floats(8, 7))
    job = case.job(tmp_path)
    package.export(case.module, torch.randn(2, 16, 7), tmp_path / "model.pt2", dynamic=[1])
    assert_matches(pool.run(job, TWO), eager.train(job, case.module))
    save_file(models.floats(19, 7)(5), tmp_path / "test.safetensors")
    complaint = "% 4) == 0, but x has the shape ["
    assert complaint in refusal(pool, job.variant("odd", workers={"min": 1}))
    assert (
        complaint in muster("eval", job.output, tmp_path / "test.safetensors", check=False).stderr
    )


def test_a_resume_needs_the_same_arguments_and_constants(pool, tmp_path):
    def scaled(factor, offset):
        return linear(lambda net, x: net.out(x * factor + net.offset), offset=torch.tensor(offset))

    first = pool.run(scaled(2, 1.0).job(tmp_path), "cpu")
    resumed = first.variant("again", resume_from=str(first.output), max_steps=12)
    for index, other in enumerate([scaled(3, 1.0), scaled(2, 1.5)]):
        other.export(tmp_path / "model.pt2")
        assert "the model differs" in refusal(pool, resumed.variant(f"other-{index}"))
    scaled(2, 1.0).export(tmp_path / "model.pt2")
    assert pool.run(resumed, "cpu").summary()["steps"] == 12


def test_a_cast_to_a_tensors_own_type_follows_it_in_bfloat16(pool, tmp_path):
    def forward(net, x):
        hidden = net.out(x)
        share = (hidden * torch.tensor([0.3, 0.7, 1.1])).to(hidden.dtype)
        return hidden.index_add(1, torch.tensor([2, 0, 1]), share)

    case = linear(forward)
    # Whole batches, since only a power of two divides without rounding.
    job = case.job(tmp_path, rows=48, precision="bfloat16")
    assert_matches(pool.run(job, "cpu"), eager.train(job, case.module))


class Stock(PackageCase):
    def export(self, path):
        package.export(self.module, self.rows(3)["x"], path)


def stock(function, part):
    net = Net(lambda net, x: function(net.part, net.first(x)), first=nn.Linear(7, 3), part=part)
    return Stock(net, models.floats(7))


def causal_encoder():
    layer = nn.TransformerEncoderLayer(1, 1, 4, 0.0, batch_first=True, norm_first=True)
    mask = nn.Transformer.generate_square_subsequent_mask
    encoder = nn.TransformerEncoder(layer, 1, enable_nested_tensor=False)
    return stock(lambda part, h: part(h[..., None], mask=mask(3))[..., 0], encoder)


def mixtral():
    sizes = {"vocab_size": models.VOCABULARY, "intermediate_size": 8, "num_key_value_heads": 1}
    config = hugging_face.library.MixtralConfig(**sizes, **hugging_face.SIZES)
    return PackageCase(
        hugging_face.library.MixtralForCausalLM(config), hugging_face.padded, "model"
    )


@pytest.mark.parametrize(
    "make",
    [
        causal_encoder,
        lambda: stock(lambda _, h: torch.distributions.Normal(h, h.exp()).log_prob(h * h), None),
        lambda: stock(lambda part, h: torch.cdist(h, part.weight), nn.Embedding(3, 3)),
        lambda: stock(nn.Module.__call__, nn.utils.parametrizations.orthogonal(nn.Linear(3, 3))),
        mixtral,
    ],
    ids=["encoder_with_mask", "normal", "cdist", "orthogonal", "mixtral"],
)
def test_stock_parts_train(pool, tmp_path, make):
    torch.manual_seed(0)
    case = make()
    job = case.job(tmp_path, rows=80, batch_size=32)
    assert_matches(pool.run(job, TWO), eager.train(job, case.module), 1e-4)


def test_a_compiled_module_with_other_names_in_its_state_dict(pool, tmp_path):
    def rename(_, state, *__):
        state["kernel"] = state.pop("out.weight")

    def rename_back(_, state, *__):
        state["out.weight"] = state.pop("kernel")

    case = linear(lambda net, x: net.out(x))
    job = case.job(tmp_path)
    case.module.register_state_dict_post_hook(rename)
    case.module.register_load_state_dict_pre_hook(rename_back)
    compiled = torch.compile(case.module, backend="eager")
    package.export(compiled, torch.randn(2, 7), tmp_path / "model.pt2")
    assert pool.run(job, "cpu").weights().keys() == {"kernel", "out.bias"}
    package.load(compiled, job.output)
    assert case.module.out.weight.tolist() == job.weights()["kernel"].tolist()


def test_compiled_parts_export(pool, tmp_path):
    inner = torch.compile(nn.Linear(3, 3), backend="eager")
    case = stock(lambda part, hidden: part(hidden), inner)
    job = case.job(tmp_path)
    expected = eager.train(job, case.module)
    case.module.first.compile(backend="eager")
    case.export(tmp_path / "model.pt2")
    assert_matches(pool.run(job, "cpu"), expected)


def test_outputs_have_no_path_of_the_exporter(pool, tmp_path):
    def program(path):
        with zipfile.ZipFile(path) as archive:
            return archive.read(next(n for n in archive.namelist() if n.endswith("model.json")))

    job = pool.run(models.mlp().job(tmp_path), "cpu")
    assert b"models.py" in program(tmp_path / "model.pt2")
    assert b".py" not in program(job.output / "muster-graph.pt2")


def test_initial_weights_in_shards(pool, tmp_path):
    case = linear(lambda net, x: net.out(x))
    job = case.job(tmp_path, optimizer={"learning_rate": 0, "sgd": {}})
    weights = {name: torch.randn_like(it) for name, it in case.module.state_dict().items()}
    for name, values in weights.items():
        save_file({name: values}, tmp_path / f"{name}.safetensors")
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": {it: f"{it}.safetensors" for it in weights}}))
    job.spec["model"]["initial_weights"] = str(index)
    saved = load_file(pool.run(job, "cpu").output / "model.safetensors")
    torch.testing.assert_close(saved, weights, rtol=0, atol=0)
    index.write_text(json.dumps({"weight_map": {"out.bias": "../out.bias.safetensors"}}))
    assert "not the name of a file beside the index" in refusal(pool, job.variant("outside"))


@pytest.mark.parametrize("strategy", [{"ddp": {}}, {"local_sgd": {}}])
def test_steps_without_labels_are_no_failures_unless_all_are(pool, tmp_path, strategy):
    job = models.mlp().job(tmp_path, rows=160, max_steps=20, strategy=strategy)
    rows = load_file(tmp_path / "train.safetensors")
    rows["y"][8:120] = -100
    save_file(rows, tmp_path / "some.safetensors")
    some = job.variant("some", data={"train": [str(tmp_path / "some.safetensors")]})
    assert pool.run(some, "cpu").summary()["skipped_steps"] == 14
    rows["y"][:] = -100
    save_file(rows, tmp_path / "none.safetensors")
    none = job.variant("none", data={"train": [str(tmp_path / "none.safetensors")]})
    assert "no label counted" in refusal(pool, none)


def test_the_checkpoint_of_an_unfinished_job_can_be_used(pool, tmp_path):
    case = models.mlp()
    job = case.job(tmp_path, max_steps=10**9, log_every=1000, name="unfinished")
    cluster = pool.cluster("cpu")
    cluster.submit(job)
    cluster.await_progress(job)
    cluster.run("checkpoint", job.name)
    cluster.run("cancel", job.name)
    saved = job.checkpoints()[-1]
    package.load(case.module, saved)
    expected = eager.mean_loss(job, case.module, load_file(tmp_path / "test.safetensors"))
    scored = muster("eval", saved, tmp_path / "test.safetensors", "--json").stdout
    assert json.loads(scored)["loss"] == pytest.approx(expected.item(), rel=1e-5)
