"""What a job should give, by single-process PyTorch."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from tests.harness.jobs import Job, Weights
from tests.harness.muon import Muon

LOSSES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cross_entropy": functional.cross_entropy,
    "mse": functional.mse_loss,
    "binary_cross_entropy": functional.binary_cross_entropy_with_logits,
}


@dataclass
class Outcome:
    weights: Weights
    losses: list[float]
    examples: int
    validation_loss: float | None = None
    validation_accuracy: float | None = None
    norms: list[float] = field(default_factory=list)


class LegacyAdamW:
    def __init__(self, parameters: list[nn.Parameter], settings: dict[str, Any]) -> None:
        self.settings = settings
        self.param_groups = [{"lr": settings["lr"]}]
        self.state = [(p, torch.zeros_like(p), torch.zeros_like(p)) for p in parameters]
        self.steps = 0

    @torch.no_grad()
    def step(self) -> None:
        self.steps += 1
        beta1, beta2 = self.settings.get("betas", (0.9, 0.999))
        rate = (
            self.param_groups[0]["lr"] * math.sqrt(1 - beta2**self.steps) / (1 - beta1**self.steps)
        )
        for parameter, first, second in self.state:
            assert parameter.grad is not None
            first.lerp_(parameter.grad, 1 - beta1)
            second.lerp_(parameter.grad.square(), 1 - beta2)
            parameter.mul_(1 - self.settings.get("weight_decay", 0))
            parameter.sub_(rate * first / (second.sqrt() + self.settings.get("eps", 1e-8)))


class Lion(torch.optim.Optimizer):
    def __init__(self, parameters: list[Any], **settings: Any) -> None:
        super().__init__(parameters, {"betas": (0.9, 0.99), "weight_decay": 0} | settings)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            beta1, beta2 = group["betas"]
            for parameter in group["params"]:
                moment = self.state[parameter].setdefault("exp_avg", torch.zeros_like(parameter))
                parameter.mul_(1 - group["lr"] * group["weight_decay"])
                parameter.sub_(group["lr"] * parameter.grad.lerp(moment, beta1).sign())
                moment.lerp_(parameter.grad, 1 - beta2)


def load_module(path: str) -> nn.Module:
    """The `Linear` or `Sequential` whose state_dict the file holds."""
    state = load_file(path)
    shapes = [
        state[name].shape
        for name in sorted(state, key=lambda it: (len(it), it))
        if name.endswith("weight")
    ]
    layers = [nn.Linear(inputs, outputs) for outputs, inputs in shapes]
    with_relus = [module for layer in layers for module in (layer, nn.ReLU())][:-1]
    module = layers[0] if "weight" in state else nn.Sequential(*with_relus)
    module.load_state_dict(state, strict=True)
    return module


def make_optimizer(
    spec: dict[str, Any], parameters: list[Any], module: nn.Module | None = None
) -> torch.optim.Optimizer | LegacyAdamW:
    """Only Muon needs the `module`, to find its matrices."""
    if "muon" in spec and module is not None:
        return Muon(spec, parameters, module)
    optimizers = {
        "sgd": torch.optim.SGD,
        "adam": torch.optim.Adam,
        "adamw": torch.optim.AdamW,
        "lion": Lion,
    }
    (kind,) = spec.keys() & optimizers.keys()
    settings = dict(spec[kind], lr=spec["learning_rate"])
    if "epsilon" in settings:
        settings["eps"] = settings.pop("epsilon")
    if "beta1" in settings:
        settings["betas"] = (settings.pop("beta1"), settings.pop("beta2"))
    if settings.pop("legacy", False):
        return LegacyAdamW(parameters, settings)
    optimizer: torch.optim.Optimizer = optimizers[kind](parameters, **settings)
    return optimizer


def epoch_orders(job: Job, rows_per_file: list[int]) -> Iterator[list[list[int]]]:
    """File order if the job is sequential; otherwise the orders that it recorded."""
    data = job.spec["data"]
    if "sequential" not in job.spec.get("ordering", {}):
        for _, lines in itertools.groupby(job.lines("order.jsonl"), lambda line: line["epoch"]):
            yield [line["rows"] for line in lines]
    elif data.get("partition_by_file"):
        ends = itertools.pairwise([0, *itertools.accumulate(rows_per_file)])
        yield from itertools.repeat([list(range(begin, end)) for begin, end in ends])
    else:
        count = data.get("partitions", 1)
        yield from itertools.repeat(
            [list(range(first, sum(rows_per_file), count)) for first in range(count)]
        )


def batches(job: Job, rows_per_file: list[int]) -> Iterator[list[int]]:
    for orders in itertools.islice(epoch_orders(job, rows_per_file), job.spec.get("epochs")):
        share, extra = divmod(job.spec["batch_size"], len(orders))
        pieces = [
            itertools.batched(order, share + (index < extra)) for index, order in enumerate(orders)
        ]
        for step in itertools.zip_longest(*pieces, fillvalue=()):
            yield list(itertools.chain(*step))


def train(
    job: Job,
    rates: dict[int, float] | None = None,
    decays: dict[int, float] | None = None,
    clip_norms: dict[int, float | None] | None = None,
) -> Outcome:
    """The last three hold new settings, by the number of steps done when each takes over."""
    torch.set_num_threads(1)
    module = load_module(job.spec["model"]["initial_weights"])
    optimizer = make_optimizer(job.spec["optimizer"], list(module.parameters()), module)
    criterion = LOSSES[job.spec["loss"]]
    files = [load_file(path) for path in job.spec["data"]["train"]]
    x, y = (torch.cat([file[name] for file in files]) for name in "xy")

    outcome = Outcome({}, [], 0)
    clip_norm = None
    steps = itertools.islice(
        batches(job, [len(file["x"]) for file in files]), job.spec.get("max_steps")
    )
    for done, rows in enumerate(steps):
        if rates and done in rates:
            optimizer.param_groups[0]["lr"] = rates[done]
        if decays and done in decays:
            optimizer.param_groups[0]["weight_decay"] = decays[done]
        clip_norm = (clip_norms or {}).get(done, clip_norm)
        module.zero_grad()
        loss = criterion(module(x[rows]), y[rows])
        loss.backward()
        if clip_norm:
            nn.utils.clip_grad_norm_(module.parameters(), clip_norm)
        if loss.isfinite():
            optimizer.step()
        outcome.losses.append(loss.item())
        outcome.examples += len(rows)

    outcome.weights = {name: values.numpy() for name, values in module.state_dict().items()}
    for path in job.spec["data"].get("validation", []):
        held_out = load_file(path)
        output = module(held_out["x"])
        outcome.validation_loss = criterion(output, held_out["y"]).item()
        if job.spec["loss"] != "mse":
            predicted = (
                output.argmax(1) if job.spec["loss"] == "cross_entropy" else (output > 0).float()
            )
            outcome.validation_accuracy = (predicted == held_out["y"]).double().mean().item()
    return outcome
