"""Small models of the usual kinds, each with seeded data that suits it."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional

from tests.harness.jobs import ADAMW, Job

type Rows = Callable[[int], dict[str, Tensor]]

VOCABULARY = 37
LENGTH = 9


@dataclass
class Case:
    module: nn.Module
    rows: Rows
    loss: str = "cross_entropy"

    def export(self, path: Path) -> None:
        """With PyTorch alone, as a user without Muster's package would."""
        inputs = {name: values for name, values in self.rows(3).items() if name != "y"}
        batch = torch.export.Dim("batch")
        with warnings.catch_warnings(action="ignore"):
            program = torch.export.export(
                self.module, (), inputs, dynamic_shapes={name: {0: batch} for name in inputs}
            )
            torch.export.save(program, path)

    def job(self, folder: Path, rows: int = 45, **fields: object) -> Job:
        """By default ten steps, of which the sixth is short."""
        torch.manual_seed(1)
        self.export(folder / "model.pt2")
        save_file(self.rows(rows), folder / "train.safetensors")
        save_file(self.rows(13), folder / "test.safetensors")
        spec = {
            "name": "job",
            "model": {"exported": {"path": str(folder / "model.pt2")}},
            "loss": self.loss,
            "data": {
                "train": [str(folder / "train.safetensors")],
                "validation": [str(folder / "test.safetensors")],
            },
            "batch_size": 8,
            "max_steps": 10,
            "ordering": {"sequential": {}},
            "optimizer": copy.deepcopy(ADAMW),
            "log_every": 1,
        }
        return Job(folder, spec | fields)


class Net(nn.Module):
    """Named parts, and a function of them and one input."""

    def __init__(self, function: Callable[[Any, Tensor], Any], **parts: object) -> None:
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x: Tensor) -> object:
        return self.function(self, x)


def floats(*shape: int, classes: int = 3, labels: tuple[int, ...] = ()) -> Rows:
    return lambda rows: {
        "x": torch.randn(rows, *shape),
        "y": torch.randint(classes, (rows, *labels)),
    }


def tokens(rows: int) -> dict[str, Tensor]:
    labels = torch.randint(VOCABULARY, (rows, LENGTH))
    labels[torch.arange(LENGTH) > torch.randint(LENGTH, (rows, 1))] = -100
    return {"x": torch.randint(VOCABULARY, (rows, LENGTH)), "y": labels}


def mlp(dropout: float = 0) -> Case:
    layers = [nn.Linear(7, 13), nn.LayerNorm(13), nn.GELU(), nn.Dropout(dropout)]
    layers += [nn.Linear(13, 11), nn.ReLU(), nn.Linear(11, 3)]
    return Case(Net(lambda net, x: net.layers(x), layers=nn.Sequential(*layers)), floats(7))


def adapted(dtype: torch.dtype = torch.bfloat16, width: int = 33, blocks: int = 3) -> Case:
    """Low-rank adapters on a frozen base, of which some tensors have an odd number of bytes."""

    def block(part: Any, x: Tensor) -> Tensor:
        out: Tensor = part.base(x.to(dtype)).float() + part.up(part.down(x))
        gate: Tensor = part.gate
        return x + out.tanh() * gate

    def make() -> nn.Module:
        base = nn.Linear(width, width, dtype=dtype).requires_grad_(False)
        part = Net(block, base=base, down=nn.Linear(width, 2), up=nn.Linear(2, width))
        part.register_buffer("gate", torch.arange(width) % 3 > 0)
        return part

    layers = nn.Sequential(*(make() for _ in range(blocks)), nn.Linear(width, 3))
    return Case(Net(lambda net, x: net.layers(x), layers=layers), floats(width))


def wide(scale: int = 1) -> Case:
    """Several buckets of gradient."""
    widths = [7, 600 * scale, 500 * scale, 700 * scale, 3]
    layers = [it for pair in pairwise(widths) for it in (nn.Linear(*pair), nn.Tanh())][:-1]
    return Case(Net(lambda net, x: net.layers(x), layers=nn.Sequential(*layers)), floats(7))


def adapter() -> Case:
    """A frozen base of 1.2 MB below a small head."""
    torch.manual_seed(0)
    net = Net(
        lambda net, x: net.head(net.base(x).tanh()),
        base=nn.Linear(600, 500).requires_grad_(False),
        head=nn.Linear(500, 3),
    )
    return Case(net, floats(600))


def convnet(norm: Callable[[int], nn.Module] = lambda width: nn.GroupNorm(2, width)) -> Case:
    def residual(block: Any, x: Tensor) -> Tensor:
        out: Tensor = block.body(x)
        out += x
        return out.relu_()

    def body() -> nn.Module:
        first = [nn.Conv2d(4, 4, 3, padding=1, bias=False), norm(4), nn.ReLU(inplace=True)]
        return nn.Sequential(*first, nn.Conv2d(4, 4, 3, padding=1, bias=False), norm(4))

    layers = [nn.Conv2d(1, 4, 3), nn.ReLU(inplace=True), nn.MaxPool2d(2)]
    layers += [Net(residual, body=body()), Net(residual, body=body())]
    layers += [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 3)]
    return Case(Net(lambda net, x: net.layers(x), layers=nn.Sequential(*layers)), floats(1, 8, 8))


def lstm(dropout: float = 0) -> Case:
    """With tied weights."""
    net = Net(
        lambda net, x: net.head(net.lstm(net.embed(x))[0]),
        embed=(embed := nn.Embedding(VOCABULARY, 6)),
        lstm=nn.LSTM(6, 6, num_layers=2, batch_first=True, dropout=dropout),
        head=(head := nn.Linear(6, VOCABULARY)),
    )
    head.weight = embed.weight
    return Case(net, tokens)


def transformer(dropout: float = 0) -> Case:
    def forward(net: Any, x: Tensor) -> object:
        mask = nn.Transformer.generate_square_subsequent_mask(LENGTH)
        return net.head(net.encoder(net.embed(x), mask, is_causal=True))

    layer = nn.TransformerEncoderLayer(8, 2, 16, dropout, batch_first=True)
    net = Net(
        forward,
        embed=nn.Embedding(VOCABULARY, 8),
        encoder=nn.TransformerEncoder(layer, 2, enable_nested_tensor=False),
        head=nn.Linear(8, VOCABULARY),
    )
    return Case(net, tokens)


def masked_attention() -> Case:
    """Its float mask passes from layer to layer, and decides the kernels."""
    layer = nn.TransformerEncoderLayer(8, 2, 16, 0, batch_first=True)
    net = Net(
        lambda net, x: net.head(net.encoder(net.embed(x), src_key_padding_mask=x > 33)),
        embed=nn.Embedding(VOCABULARY, 8),
        encoder=nn.TransformerEncoder(layer, 2, enable_nested_tensor=False),
        head=nn.Linear(8, VOCABULARY),
    )
    return Case(net, tokens)


def segmenter() -> Case:
    def forward(net: Any, x: Tensor) -> object:
        low = functional.silu(net.norm(net.down(functional.pad(x, (1, 1, 1, 1), "reflect"))))
        wide = functional.interpolate(low, scale_factor=2, mode="bilinear")
        return net.out(torch.cat([net.up(low), wide], 1))

    net = Net(
        forward,
        down=nn.Conv2d(2, 4, 3, stride=2),
        norm=nn.InstanceNorm2d(4, affine=True),
        up=nn.ConvTranspose2d(4, 2, 2, stride=2),
        out=nn.Conv2d(6, 3, 1),
    )
    return Case(net, floats(2, 6, 6, labels=(6, 6)))


class Tabular(nn.Module):
    """Several inputs, and its own loss."""

    def __init__(self) -> None:
        super().__init__()
        self.bag = nn.EmbeddingBag(11, 4)
        self.gru = nn.GRU(1, 3, batch_first=True)
        self.head = nn.Linear(7, 1)

    def forward(self, kinds: Tensor, history: Tensor, known: Tensor, price: Tensor) -> object:
        features = torch.cat([self.bag(kinds), self.gru(history[..., None])[1][0]], 1)
        errors = functional.huber_loss(self.head(features)[:, 0], price, reduction="none")
        return (errors * known).sum() / known.sum(), known.sum()


def tabular() -> Case:
    def rows(count: int) -> dict[str, Tensor]:
        return {
            "kinds": torch.randint(11, (count, 3), dtype=torch.int32),
            "history": torch.randn(count, 4),
            # The second half of each batch has none, so one device's mean is NaN.
            "known": torch.arange(count) % 8 < 3,
            "price": torch.randn(count),
        }

    return Case(Tabular(), rows, "model")


def out_of_range() -> Case:
    """From the second half of its third step on, it looks up rows that its table lacks."""

    def forward(net: Any, x: Tensor) -> object:
        return net.head(net.table(x[:, 0].long()))

    def rows(count: int) -> dict[str, Tensor]:
        return {"x": (torch.arange(count)[:, None] // 4).float(), "y": torch.randint(3, (count,))}

    return Case(Net(forward, table=nn.Embedding(5, 4), head=nn.Linear(4, 3)), rows)


def oddities() -> Case:
    """Frozen, unused and detached parameters, constants, blocks, and writes through views."""

    def forward(net: Any, x: Tensor) -> object:
        with torch.no_grad():
            teacher = net.teacher(x)
        with torch.autocast("cpu", enabled=False):
            hidden = net.first(x) + net.offset * torch.tensor(0.5) + net.scale.detach()
        with torch.no_grad():
            hidden.clamp_(-2, 2)
        padded = hidden.new_zeros(x.shape[0], 6)
        padded[:, 1:5] = net.frozen(hidden)
        padded[:, 0] = net.column
        hidden = net.second(padded).masked_fill(teacher > 9, float("-inf"))
        # The same branch for any slice of the batch.
        return torch.cond(x.abs().sum() > 0, lambda h: h.sin() + h, lambda h: h.cos(), (hidden,))

    net = Net(
        forward,
        teacher=nn.Linear(7, 3),
        first=nn.Linear(7, 4),
        frozen=nn.Linear(4, 4).requires_grad_(False),
        second=nn.Linear(6, 3),
        unused=nn.Linear(2, 2),
        scale=nn.Parameter(torch.ones(4)),
        column=nn.Parameter(torch.ones(())),
    )
    net.register_buffer("offset", torch.arange(4.0), persistent=False)
    return Case(net, floats(7))
