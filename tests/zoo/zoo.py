"""Trains each architecture on two workers, and compares it with eager PyTorch."""

from __future__ import annotations

import argparse
import copy
import sys
import tempfile
from collections import Counter
from pathlib import Path

import muster
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from tests.harness.cluster import Pool
from tests.harness.eager import mean_loss
from tests.harness.jobs import Job
from tests.harness.models import Case
from tests.zoo.architectures import ARCHITECTURES

STEPS = 3
BATCH = 16
# Larger steps let deep nets with BatchNorm magnify rounding.
RATE = 1e-3
# Of how far training has moved the weights, and of the validation loss.
WEIGHT_TOLERANCE = 1e-3
LOSS_TOLERANCE = 1e-5


def train_eagerly(job: Job, module: nn.Module) -> nn.Module:
    """With BatchNorm, each half of a batch is a pass, and the buffers are the mean of both."""
    module = copy.deepcopy(module).train()
    has_statistics = any(name.endswith("running_mean") for name, _ in module.named_buffers())
    passes = 2 if has_statistics else 1
    optimizer = torch.optim.SGD(module.parameters(), RATE)
    data = load_file(job.spec["data"]["train"][0])
    for batch in torch.arange(STEPS * BATCH).split(BATCH):
        optimizer.zero_grad()
        before = [buffer.clone() for buffer in module.buffers()]
        after: list[list[Tensor]] = []
        for rows in batch.chunk(passes):
            for buffer, start in zip(module.buffers(), before, strict=True):
                buffer.data = start.clone()
            loss = mean_loss(job, module, {name: values[rows] for name, values in data.items()})
            (loss / passes).backward()
            after.append([buffer.clone() for buffer in module.buffers()])
        for buffer, *ends in zip(module.buffers(), *after, strict=True):
            if buffer.is_floating_point():
                buffer.data = torch.stack(ends).mean(0)
        optimizer.step()
    return module


def distance(a: dict[str, Tensor], b: dict[str, Tensor], names: list[str]) -> float:
    return float(torch.cat([(a[name] - b[name]).flatten() for name in names]).norm())


def compare(job: Job, case: Case) -> tuple[str, str]:
    expected = train_eagerly(job, case.module)
    start, end = case.module.state_dict(), expected.state_dict()
    trained = load_file(job.output / "model.safetensors")
    parameters = [name for name, _ in expected.named_parameters()]
    buffers = [name for name in end if name.endswith(("running_mean", "running_var"))]
    error = max(
        distance(trained, end, names) / distance(start, end, names)
        for names in (parameters, buffers)
        if names
    )
    loss = mean_loss(job, expected.eval(), load_file(job.spec["data"]["validation"][0])).item()
    loss_error = abs(job.summary()["validation"]["loss"] / loss - 1)
    right = (
        error < WEIGHT_TOLERANCE and loss_error < LOSS_TOLERANCE and trained.keys() == end.keys()
    )
    return "trains" if right else "WRONG", f"weights {error:.0e}, validation {loss_error:.0e}"


def attempt(name: str, pool: Pool, folder: Path) -> tuple[str, str]:
    torch.manual_seed(0)
    case = ARCHITECTURES[name]()
    optimizer = {"learning_rate": RATE, "sgd": {}}
    try:
        job = case.job(
            folder, STEPS * BATCH, batch_size=BATCH, max_steps=STEPS, optimizer=optimizer
        )
    except muster.ExportError as error:
        return "refused", " ".join(str(error).split())[:300]
    try:
        said = pool.submit(job, "cpu cpu")
    except AssertionError as error:
        return "FAILED", " ".join(str(error).split())[-300:]
    outcome, figures = compare(job, case)
    return outcome, figures + (", on one device" if "devices get rows" in said else "")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(ARCHITECTURES), help="by default all")
    names = parser.parse_args().names
    torch.set_num_threads(1)
    outcomes: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as root, Pool(Path(root)) as pool:
        for name in names:
            with tempfile.TemporaryDirectory() as folder:
                outcome, detail = attempt(name, pool, Path(folder))
            outcomes[outcome] += 1
            print(f"{name:<32} {outcome:<8} {detail}", flush=True)
    print(f"PyTorch {torch.__version__}:", ", ".join(f"{n} {it}" for it, n in outcomes.items()))
    return int(outcomes["WRONG"] + outcomes["FAILED"] > 0)


if __name__ == "__main__":
    sys.exit(main())
