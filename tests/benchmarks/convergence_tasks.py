"""The jobs on public data that convergence.py trains under each ordering."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import muster
import torch
from safetensors.numpy import save_file
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from tests.benchmarks import public_data
from tests.benchmarks.public_data import Split
from tests.harness import hugging_face
from tests.harness.jobs import Job

EPOCHS = 12
SGD = {"learning_rate": 0.005, "sgd": {"momentum": 0.9}}


@dataclass(frozen=True)
class Problem:
    job: Job
    held_out: Path
    # The least training loss, where it is known.
    optimum: float | None = None


@dataclass(frozen=True)
class Task:
    title: str
    # From the folder of all data sets, into a scratch folder.
    prepare: Callable[[Path, Path], Problem]
    seeds: int = 5
    # The most that cd_grab's step loss above the optimum should be of reshuffle's.
    target: float | None = None


def write(folder: Path, split: Split, optimum: float | None = None, **fields: object) -> Problem:
    train, held_out = folder / "train.safetensors", folder / "held-out.safetensors"
    save_file(split[0], train)
    save_file(split[1], held_out)
    spec: dict[str, Any] = {
        "name": "convergence",
        # Validating on the training rows gives their loss at the end of each epoch.
        "data": {"train": [str(train)], "validation": [str(train)], "partitions": 4},
        "batch_size": 16,
        "epochs": EPOCHS,
        "optimizer": SGD,
        "log_every": 1,
        "checkpoint": {"every_steps": 0},
        "overwrite": True,
    }
    return Problem(Job(folder, spec | fields), held_out, optimum)


def logistic_regression(folder: Path, split: Split) -> Problem:
    x, y = split[0]["x"].astype(float), split[0]["y"]
    # One-hot columns make the Hessian singular without some penalty.
    best = LogisticRegression(C=1e5, solver="newton-cholesky", tol=1e-9).fit(x, y)
    start = folder / "start.safetensors"
    muster.pack(start, weight=torch.zeros(1, x.shape[1]), bias=torch.zeros(1))
    model = {"linear": {}, "initial_weights": str(start)}
    optimum = log_loss(y, best.predict_proba(x))
    return write(folder, split, optimum, model=model, loss="binary_cross_entropy")


def a9a(data: Path, folder: Path) -> Problem:
    return logistic_regression(folder, public_data.a9a(data / "a9a"))


def hmda(data: Path, folder: Path) -> Problem:
    rows = public_data.hmda(data / "hmda_nj_2017")
    return logistic_regression(folder, public_data.draw(rows, 2**16, 2**16))


def mnist(data: Path, folder: Path) -> Problem:
    split = public_data.draw(public_data.mnist(data / "mnist_t10k"), 8000, 2000)
    return write(folder, split, model={"mlp": {"hidden": [64]}}, loss="cross_entropy")


def shakespeare(data: Path, folder: Path) -> Problem:
    length = 32
    rows, alphabet = public_data.shakespeare(data / "tinyshakespeare", length)
    torch.manual_seed(0)
    module = hugging_face.gpt2(vocab_size=alphabet, n_positions=length, hidden_size=32).module
    example = {name: torch.tensor(values[:3]) for name, values in rows.items()}
    muster.export(module, example, folder / "model.pt2")
    return write(
        folder,
        public_data.draw(rows, 2048, 2048),
        model={"exported": {"path": str(folder / "model.pt2")}},
        loss="model",
        optimizer={"learning_rate": 0.003, "adamw": {}},
    )


TASKS = {
    "a9a": Task("Logistic regression on a9a", a9a, target=0.7),
    "hmda": Task("Logistic regression on HMDA", hmda),
    "mnist": Task("An MLP on MNIST", mnist),
    "shakespeare": Task("A small GPT-2 on Shakespeare", shakespeare, seeds=3),
}
