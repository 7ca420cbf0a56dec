"""The jobs that the benchmarks time, on random data."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch

from examples.convnet.model import ConvNet
from tests.harness import hugging_face, models
from tests.harness.jobs import Job, make_job

ROWS = 4096


@dataclass(frozen=True)
class Workload:
    make: Callable[[Path], Job]
    batch_size: int
    steps_per_block: int
    blocks: int = 12

    def job(self, folder: Path) -> Job:
        job = self.make(folder)
        del job.spec["data"]["validation"]
        job.spec |= {
            "batch_size": self.batch_size,
            "ordering": {"reshuffle": {}},
            "optimizer": {"learning_rate": 1e-3, "adamw": {}},
            "log_every": self.steps_per_block,
            "max_steps": self.steps_per_block * self.blocks,
        }
        return job


def mlp(*widths: int) -> Callable[[Path], Job]:
    return lambda folder: make_job(folder, widths, ROWS, "mse")


def exported(case: models.Case, folder: Path) -> Job:
    torch.save(case.module, folder / "module.pt")
    return case.job(folder, ROWS)


def gpt2(folder: Path) -> Job:
    sizes = {"num_hidden_layers": 4, "hidden_size": 128, "num_attention_heads": 4}
    case = hugging_face.gpt2(vocab_size=8192, n_positions=64, **sizes)

    def rows(count: int) -> dict[str, torch.Tensor]:
        ids = torch.randint(8192, (count, 64))
        return {"input_ids": ids, "labels": ids.clone()}

    case.rows = rows
    return exported(case, folder)


def convnet(folder: Path) -> Job:
    return exported(models.Case(ConvNet(), models.floats(1, 8, 8, classes=10)), folder)


WORKLOADS = {
    "small": Workload(mlp(64, 128, 10), 64, 200),
    "medium": Workload(mlp(784, 1024, 10), 128, 30),
    "large": Workload(mlp(1024, 4096, 1024), 128, 4),
    "gpt2": Workload(gpt2, 8, 5),
    "convnet": Workload(convnet, 64, 30),
    # 101 million parameters.
    "deep": Workload(mlp(64, *[2048] * 25, 10), 32, 1, blocks=5),
}
