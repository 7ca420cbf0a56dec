"""muster.export on plain PyTorch modules."""

import copy
import json
import random
import zipfile

import muster
import pytest
import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint


class Lstm(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(11, 6)
        self.lstm = nn.LSTM(6, 6, num_layers=2, dropout=0.3, batch_first=True)
        self.head = nn.Linear(6, 11)
        self.head.weight = self.embed.weight
        self.unused = nn.Parameter(torch.ones(2))

    def forward(self, tokens):
        return self.head(self.lstm(self.embed(tokens))[0])


class Then(nn.Linear):
    """A linear layer, followed by `function(self, output)`."""

    def __init__(self, function):
        super().__init__(4, 3)
        self.function = function
        self.register_buffer("seen", torch.zeros(3))

    def forward(self, x):
        return self.function(self, super().forward(x))


class MaskedLoss(nn.Linear):
    def __init__(self, count):
        super().__init__(4, 1)
        self.count = count

    def forward(self, x, keep):
        return (super().forward(x)[:, 0].square() * keep).sum() / keep.sum(), self.count(keep)


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 1

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


def convnet():
    return nn.Sequential(
        nn.Conv2d(1, 3, 3), nn.BatchNorm2d(3), nn.Dropout(0.5), nn.Flatten(), nn.Linear(12, 2)
    )


@pytest.fixture
def path(tmp_path):
    torch.manual_seed(0)
    return tmp_path / "model.pt2"


def files(path):
    return sorted(file.name for file in path.parent.iterdir())


def member(path, suffix):
    with zipfile.ZipFile(path) as archive:
        return next((archive.read(n) for n in archive.namelist() if n.endswith(suffix)), None)


def input_names(path):
    specs = json.loads(member(path, "models/model.json"))["graph_module"]["signature"]
    inputs = [spec["user_input"] for spec in specs["input_specs"] if "user_input" in spec]
    return [spec["arg"]["as_tensor"]["name"] for spec in inputs]


@pytest.mark.parametrize(
    ("build", "example", "name"),
    [(convnet, torch.rand(1, 1, 4, 4), "input"), (Lstm, torch.randint(11, (3, 5)), "tokens")],
)
def test_trains_like_the_module_at_another_batch_size(path, build, example, name):
    module = build().eval()
    muster.export(module, example, path)
    assert files(path) == ["model.pt2"]
    assert input_names(path) == [name]
    assert not member(path, "sample_inputs/model.pt")
    assert member(path, "muster_evaluation") is None

    program = torch.export.load(path)
    assert program.state_dict.keys() == module.state_dict().keys()
    rows = torch.cat([example] * 7)
    torch.manual_seed(1)
    actual = program.module()(rows)
    torch.manual_seed(1)
    torch.testing.assert_close(actual, module.train()(rows))


def test_leaves_the_module_and_the_generators_alone(path):
    module = nn.Sequential(nn.Embedding(9, 4), nn.BatchNorm1d(4), nn.Dropout())
    module[1].eval()
    module[1].weight.grad = torch.full([4], 7.0)
    state = copy.deepcopy(module.state_dict())
    generators = torch.get_rng_state(), random.getstate()
    with torch.no_grad():
        muster.export(module, torch.arange(3), path)
    torch.testing.assert_close(module.state_dict(), state, rtol=0, atol=0)
    assert [part.training for part in module.modules()] == [True, True, False, True]
    assert module[0].weight.grad is None
    assert module[1].weight.grad.tolist() == [7] * 4
    assert torch.equal(torch.get_rng_state(), generators[0])
    assert random.getstate() == generators[1]


@pytest.mark.parametrize("keep_modes", [False, True])
def test_keep_modes_keeps_batch_norm_frozen(path, keep_modes):
    module = convnet()
    module[1].eval()
    muster.export(module, torch.rand(2, 1, 4, 4), path, keep_modes=keep_modes)
    loaded = torch.export.load(path).module()
    loaded(torch.rand(3, 1, 4, 4))
    assert bool(loaded.state_dict()["1.running_mean"].any()) != keep_modes


@pytest.mark.parametrize(
    "build",
    [
        lambda: Then(lambda self, y: y + torch.randn_like(y) if self.training else y),
        lambda: Then(lambda self, y: y + 0 * self.seen.add_(1) if self.training else y),
        lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(4, 3)),
    ],
    ids=["noise", "buffer", "spectral_norm"],
)
def test_writes_an_evaluation_graph_when_the_code_asks_for_the_mode(path, build):
    module, x = build(), torch.rand(5, 4)
    muster.export(module, x[:2], path)
    assert files(path) == ["model.eval.pt2", "model.pt2"]
    assert member(path, "extra/muster_evaluation") == b"model.eval.pt2"
    evaluation = torch.export.load(path.with_name("model.eval.pt2")).module()
    torch.testing.assert_close(evaluation(x), module.eval()(x))


def test_attention_and_batch_statistics_need_no_evaluation_graph(path):
    module = nn.Sequential(
        nn.TransformerEncoderLayer(4, 2, 8, batch_first=True),
        nn.BatchNorm1d(3, track_running_stats=False),
    )
    muster.export(module, torch.rand(2, 3, 4), path)
    assert files(path) == ["model.pt2"]


def test_refuses_a_custom_backward(path):
    with pytest.raises(muster.ExportError, match=r"gradient of weight, bias.*autograd\.Function"):
        muster.export(Then(lambda _, y: Reverse.apply(y)), torch.rand(2, 4), path)
    assert files(path) == []


def test_refuses_a_hook_and_keeps_the_earlier_file(path):
    path.write_text("earlier")
    module = nn.Linear(4, 3)
    module.bias.register_hook(lambda gradient: gradient * 0.9)
    with pytest.raises(muster.ExportError, match=r"gradient of bias\."):
        muster.export(module, torch.rand(2, 4), path)
    assert files(path) == ["model.pt2"]
    assert path.read_text() == "earlier"


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda _, y: y * random.random(), "in output 0"),
        (lambda self, y: y + 0 * self.seen.add_(random.random()), "in seen"),
        (lambda _, y: y * len(y), "any number of rows"),
        (lambda _, y: y if y.sum() > 0 else -y, "values of tensors"),
        (lambda _, y: y.argmax(1), "logits, or its mean loss, first"),
    ],
)
def test_refuses_what_tracing_gets_wrong(path, function, message):
    with pytest.raises(muster.ExportError, match=message):
        muster.export(Then(function), torch.rand(2, 4), path)
    assert files(path) == []


def test_checks_the_count_of_a_loss(path):
    x, keep = torch.rand(3, 4), torch.tensor([1.0, 0.0, 1.0])
    for example in [(x, keep), {"keep": keep, "x": x}]:
        muster.export(MaskedLoss(torch.sum), example, path)
        assert input_names(path) == ["x", "keep"]
    with pytest.raises(muster.ExportError, match="not a mean over the count"):
        muster.export(MaskedLoss(lambda keep: torch.ones_like(keep).sum()), (x, keep), path)


def test_input_names_keep_their_case(path):
    class Difference(nn.Linear):
        def forward(self, X, x):
            return super().forward(X - x)

    module, example = Difference(4, 3), (torch.rand(2, 4), torch.rand(2, 4))
    muster.export(module, example, path)
    assert input_names(path) == ["X", "x"]
    torch.testing.assert_close(torch.export.load(path).module()(*example), module(*example))


def test_further_dimensions_are_dynamic_on_request(path):
    module = Then(lambda _, y: F.softmax(y, 1))
    muster.export(module, torch.rand(2, 5, 4), path, dynamic={"x": [1]})
    x = torch.rand(3, 9, 4)
    torch.testing.assert_close(torch.export.load(path).module()(x), module(x))


def on_a_gpu():
    module = nn.Linear(4, 3)
    with FakeTensorMode():
        module.register_buffer("scale", torch.empty(3, device="cuda"))
    return module


@pytest.mark.parametrize(
    ("module", "example", "dynamic", "message"),
    [
        (nn.Linear(4, 3).bfloat16(), torch.rand(2, 4), (), r"weight .*\.float\(\).*bfloat16"),
        (on_a_gpu(), torch.rand(2, 4), (), r"\.cpu\(\)"),
        (nn.Linear(4, 3).requires_grad_(False), torch.rand(2, 4), (), "no parameter"),
        (nn.Bilinear(4, 4, 3), (torch.rand(2, 4), torch.rand(3, 4)), (), "same number of rows"),
        (nn.Linear(4, 3), {"input": 3}, (), "'input' must be a tensor"),
        (nn.Linear(4, 3), torch.rand(2, 4), [2], "no input has"),
        (nn.Linear(4, 3), torch.rand(2, 4), {"x": [1]}, "not among the inputs"),
        (nn.Linear(4, 3), torch.rand(2, 1, 4), [1], "at least 2"),
    ],
)
def test_says_what_is_wrong_with_the_arguments(path, module, example, dynamic, message):
    with pytest.raises((TypeError, ValueError), match=message):
        muster.export(module, example, path, dynamic=dynamic)


def test_a_rare_branch_of_training_gets_an_evaluation_graph(path):
    rare = Then(lambda self, y: y.where(y < 99, 0) if self.training else y)
    noisy = Then(lambda _, y: y.where(torch.rand_like(y) > 1e-9, 0))
    for module in (rare, noisy):
        muster.export(module, torch.rand(2, 4), path)
        assert member(path, "muster_evaluation") == b"model.eval.pt2"


def clamped(self, y):
    self.weight.data.clamp_(-1, 1)
    return y


def listed():
    module = Then(lambda self, y: y + self.held[0])
    module.held = [module.bias]
    return module


def transposed_tie():
    module = nn.Sequential(nn.Linear(4, 3), nn.Linear(3, 4))
    module[1].weight = nn.Parameter(module[0].weight.t())
    return module


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Then(clamped), r"parameter's \.data"),
        (listed, "held holds bias in a Python list"),
        (lambda: Then(lambda _, y: checkpoint(F.gelu, y, use_reentrant=True)), "reentrant"),
        (transposed_tie, r"0\.weight and 1\.weight are two tensors that share memory"),
        (lambda: nn.BatchNorm1d(4, momentum=None), "momentum=None"),
        (lambda: nn.Embedding(4, 4, max_norm=1), "max_norm"),
        (lambda: nn.Sequential(Then(lambda _, y: y.i0())), r"aten\.i0\.default in 0 is not on"),
    ],
)
def test_names_the_habit_that_cannot_be_exported(path, build, message):
    with pytest.raises(muster.ExportError, match=message):
        muster.export(build(), torch.rand(2, 4), path)


def test_the_archive_has_no_path_of_the_exporter(path):
    muster.export(Then(lambda _, y: y.tanh()), torch.rand(2, 4), path)
    assert b".py" not in member(path, "models/model.json")
