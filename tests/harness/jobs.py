"""Job files with seeded random data, and the results that they leave."""

from __future__ import annotations

import copy
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

type Weights = dict[str, NDArray[np.float32]]

# Adam's usual epsilon magnifies rounding in gradients near zero, so that PyTorch differs from
# itself under another slicing of the batch. This one keeps that far below the tolerance.
ADAMW = {"learning_rate": 0.01, "adamw": {"epsilon": 1e-4}}
OPTIMIZERS = {
    "sgd": {"learning_rate": 0.1, "sgd": {}},
    "momentum": {"learning_rate": 0.05, "sgd": {"momentum": 0.9, "weight_decay": 0.01}},
    "nesterov": {"learning_rate": 0.05, "sgd": {"momentum": 0.9, "nesterov": True}},
    "adam": {
        "learning_rate": 0.01,
        "adam": {"epsilon": 1e-4, "weight_decay": 0.1, "beta1": 0.8, "beta2": 0.99},
    },
    "adamw": ADAMW,
    "lion": {"learning_rate": 0.003, "lion": {"weight_decay": 0.5}},
    "legacy": {
        "learning_rate": 0.01,
        "adamw": {"epsilon": 1e-4, "weight_decay": 0.01, "legacy": True},
    },
}
# One step moves the weights by about 1e-2.
TOLERANCE = 1e-5


@dataclass
class Job:
    folder: Path
    spec: dict[str, Any]

    @property
    def name(self) -> str:
        return str(self.spec["name"])

    @property
    def output(self) -> Path:
        return self.folder / str(self.spec.get("output", self.name))

    def variant(self, name: str, **changes: object) -> Job:
        """The same job under another name and output."""
        return Job(self.folder, copy.deepcopy(self.spec) | {"name": name} | changes)

    def write(self) -> Path:
        path = self.folder / f"{self.name}.json"
        path.write_text(json.dumps(self.spec | {"output": str(self.output)}))
        return path

    def weights(self) -> Weights:
        return load_file(self.output / "model.safetensors")

    def lines(self, name: str = "metrics.jsonl") -> list[dict[str, Any]]:
        """The whole lines, which is all but the last while it is being written."""
        return [json.loads(line) for line in (self.output / name).read_text().split("\n")[:-1]]

    def last_line(self) -> dict[str, Any]:
        """The last whole line of metrics, without reading all; empty if there is none."""
        with (self.output / "metrics.jsonl").open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - 4096, 0))
            lines = file.read().split(b"\n")[:-1]
        line: dict[str, Any] = json.loads(lines[-1]) if lines else {}
        return line

    def summary(self) -> dict[str, Any]:
        summary: dict[str, Any] = json.loads((self.output / "summary.json").read_text())
        return summary

    def checkpoints(self) -> list[Path]:
        """The committed ones, oldest first."""
        return sorted(path.parent for path in self.output.glob("checkpoints/*/manifest.json"))


def sharded(stage: int = 3, redundancy: int = 1) -> dict[str, Any]:
    return {"sharded": {"stage": stage, "redundancy": redundancy}}


def write_rows(path: Path, rows: int, inputs: int, outputs: int, loss: str, seed: int) -> str:
    random = np.random.default_rng(seed)
    x = random.standard_normal((rows, inputs), np.float32)
    signal = x[:, np.arange(outputs) % inputs] + random.standard_normal((rows, outputs), np.float32)
    labels = {
        "cross_entropy": signal.argmax(1),
        "mse": signal,
        "binary_cross_entropy": (signal > 0).astype(np.float32),
    }
    if loss == "cross_entropy":
        labels[loss][0] = outputs - 1
    save_file({"x": x, "y": np.ascontiguousarray(labels[loss])}, path)
    return str(path)


def write_weights(path: Path, widths: Sequence[int]) -> str:
    random = np.random.default_rng(0)
    weights = {}
    for layer, (inputs, outputs) in enumerate(pairwise(widths)):
        prefix = f"{2 * layer}." if len(widths) > 2 else ""
        for name, shape in (("weight", (outputs, inputs)), ("bias", (outputs,))):
            weights[prefix + name] = (random.uniform(-1, 1, shape) / inputs**0.5).astype(np.float32)
    save_file(weights, path)
    return str(path)


def make_job(
    folder: Path,
    widths: Sequence[int] = (7, 13, 3),
    rows: int = 101,
    loss: str = "cross_entropy",
    **fields: object,
) -> Job:
    """By default 20 steps over three epochs, each of which ends with a short batch."""
    kind = {"mlp": {"hidden": list(widths[1:-1])}} if len(widths) > 2 else {"linear": {}}
    spec = {
        "name": "job",
        "model": kind | {"initial_weights": write_weights(folder / "start.safetensors", widths)},
        "loss": loss,
        "data": {
            "train": [
                write_rows(folder / "train.safetensors", rows, widths[0], widths[-1], loss, seed=1)
            ],
            "validation": [
                write_rows(folder / "test.safetensors", 37, widths[0], widths[-1], loss, seed=2)
            ],
        },
        "batch_size": 16,
        "max_steps": 20,
        "optimizer": copy.deepcopy(ADAMW),
        "log_every": 1,
    }
    return Job(folder, spec | fields)


def make_endless_job(folder: Path, **fields: object) -> Job:
    """For tests that act while a job runs: `linear` with SGD keeps the tolerance however long."""
    defaults = {
        "max_steps": 10**12,
        "log_every": 10,
        "optimizer": {"learning_rate": 0.01, "sgd": {"momentum": 0.9}},
    }
    job = make_job(folder, (7, 3), rows=1001, loss="mse")
    del job.spec["data"]["validation"]
    job.spec |= defaults | fields
    return job


def distance(a: Weights, b: Weights) -> float:
    """The largest difference between any two elements; NaN if there is one."""
    if {name: values.shape for name, values in a.items()} != {
        name: values.shape for name, values in b.items()
    }:
        raise ValueError(f"different tensors: {list(a)} and {list(b)}")
    return float(np.max([np.abs(a[name] - b[name]).max() for name in a]))
