"""Jobs on rows of unequal length, and what PyTorch gives on their padded batches."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import muster
import torch
import transformers
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from tests.harness import eager
from tests.harness.hugging_face import SIZES
from tests.harness.jobs import ADAMW, Job
from tests.harness.models import Net
from tests.harness.reference import Outcome, make_optimizer

type Row = dict[str, Tensor]

library: Any = transformers
# Enough for the output layer and its loss to be fused.
WORDS = 131


def ids(least: int = 1) -> Tensor:
    return torch.randint(1, WORDS, (least + int(torch.rand(()) ** 3 * 60),))


def chat() -> Row:
    tokens = ids(2)
    return {"input_ids": tokens, "labels": tokens.where(torch.rand(len(tokens)) < 0.7, -100)}


def padded(rows: list[Row], *, mask: bool = False) -> Row:
    batch = {
        name: pad_sequence([row[name] for row in rows], True, -100 * (name in ("labels", "y")))
        if first.ndim
        else torch.stack([row[name] for row in rows])
        for name, first in rows[0].items()
    }
    if mask:
        batch["attention_mask"] = (batch["input_ids"] != 0).long()
    return batch


def train_padded(job: Job, module: nn.Module, rows: list[Row], *, mask: bool = False) -> Outcome:
    """One epoch in file order. The job's validation rows are its first batch."""
    torch.set_num_threads(1)
    module = copy.deepcopy(module).train()
    trained = [it for it in module.parameters() if it.requires_grad]
    optimizer = make_optimizer(job.spec["optimizer"], trained)
    size = job.spec["batch_size"]
    outcome = Outcome({}, [], len(rows))
    for first in range(0, len(rows), size):
        module.zero_grad()
        loss = eager.mean_loss(job, module, padded(rows[first : first + size], mask=mask))
        loss.backward()
        optimizer.step()
        outcome.losses.append(loss.item())
    outcome.weights = {name: it.float().numpy() for name, it in module.state_dict().items()}
    held = padded(rows[:size], mask=mask)
    outcome.validation_loss = eager.mean_loss(job, module.eval(), held).item()
    return outcome


@dataclass
class Unequal:
    module: nn.Module
    row: Callable[[], Row]
    loss: str = "model"
    mask: bool = False

    def job(self, folder: Path, **fields: object) -> Job:
        torch.manual_seed(1)
        self.rows = [self.row() for _ in range(45)]
        example = padded(self.rows[:4], mask=self.mask)
        example.pop("y", None)
        muster.export(self.module, example, folder / "model.pt2", dynamic=[1])
        for name, rows in (("train", self.rows), ("test", self.rows[:8])):
            columns = {key: [row[key] for row in rows] for key in rows[0]}
            muster.pack(folder / f"{name}.safetensors", **columns)
        spec = {
            "name": "job",
            "model": {"exported": {"path": str(folder / "model.pt2")}},
            "loss": self.loss,
            "data": {"train": ["train.safetensors"], "validation": ["test.safetensors"]},
            "batch_size": 8,
            "ordering": {"sequential": {}},
            "optimizer": copy.deepcopy(ADAMW),
            "log_every": 1,
        }
        return Job(folder, spec | fields)

    def expected(self, job: Job) -> Outcome:
        return train_padded(job, self.module, self.rows, mask=self.mask)


def gpt2(dropout: float = 0) -> Unequal:
    drops = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), dropout)
    config = library.GPT2Config(
        vocab_size=WORDS, n_positions=64, bos_token_id=0, eos_token_id=0, **SIZES, **drops
    )
    return Unequal(library.GPT2LMHeadModel(config), chat)


def bert(*, mask: bool = True) -> Unequal:
    config = library.BertConfig(
        vocab_size=WORDS,
        intermediate_size=24,
        hidden_dropout_prob=0,
        attention_probs_dropout_prob=0,
        **SIZES,
    )
    module = library.BertForSequenceClassification(config)
    return Unequal(module, lambda: {"input_ids": ids(), "labels": torch.randint(2, ())}, mask=mask)


def t5() -> Unequal:
    config = library.T5Config(
        vocab_size=WORDS, d_kv=8, d_ff=24, dropout_rate=0.0, decoder_start_token_id=0, **SIZES
    )
    module = library.T5ForConditionalGeneration(config)
    return Unequal(module, lambda: {"input_ids": ids(), "labels": ids()}, mask=True)


def tagger() -> Unequal:
    """It returns logits for each position, for the built-in loss."""
    net = Net(
        lambda net, x: net.out(net.words(x).cumsum(1).tanh()),
        words=nn.Embedding(WORDS, 12),
        out=nn.Linear(12, WORDS),
    )
    return Unequal(net, lambda: dict(zip("xy", chat().values(), strict=True)), "cross_entropy")


def pooler() -> Unequal:
    """Its mean takes in the padding."""
    net = Net(lambda net, x: net.out(x.mean(1)), out=nn.Linear(3, 2))
    return Unequal(
        net, lambda: {"x": torch.randn(len(ids()), 3), "y": torch.randint(2, ())}, "cross_entropy"
    )
