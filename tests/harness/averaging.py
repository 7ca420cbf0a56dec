"""What an averaging job should give: the formulas of docs/strategies.md, in single-process PyTorch.

Every partition has a module and an optimizer of its own.
"""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from tests.harness import checks
from tests.harness.eager import mean_loss, parameter_groups
from tests.harness.jobs import ADAMW, OPTIMIZERS, TOLERANCE, Job, make_job, write_rows
from tests.harness.reference import Outcome, load_module, make_optimizer

DEFAULTS: dict[str, dict[str, Any]] = {
    "slowmo": {"momentum": 0.5, "outer_learning_rate": 1},
    "bmuf": {"momentum": 0.5, "outer_learning_rate": 1, "nesterov": False},
    "diloco": {"momentum": 0.9, "outer_learning_rate": 0.7, "fragments": 1, "alpha": 0.5},
    "fedprox": {"mu": 0.01},
    "fednova": {"mu": 0, "momentum": 0, "outer_learning_rate": 1},
    "overlap": {"alpha": 0.6, "momentum": 0.7, "outer_learning_rate": 1},
}

MOMENTUM = OPTIMIZERS["momentum"]
# Each rule and variant, with an optimizer that has state.
RULES: dict[str, dict[str, Any]] = {
    name: {"strategy": strategy, "optimizer": optimizer}
    for name, strategy, optimizer in [
        ("local_sgd", {"local_sgd": {}}, ADAMW),
        ("slowmo", {"slowmo": {"outer_learning_rate": 0.8}}, MOMENTUM),
        ("bmuf", {"bmuf": {"momentum": 0.4, "outer_learning_rate": 0.9}}, ADAMW),
        ("bmuf_nesterov", {"bmuf": {"nesterov": True}}, OPTIMIZERS["nesterov"]),
        ("diloco", {"diloco": {}}, ADAMW),
        ("streaming", {"diloco": {"fragments": 2, "alpha": 0.4}}, ADAMW),
        ("fedavg", {"fedavg": {}}, ADAMW),
        ("fedprox", {"fedprox": {"mu": 0.5}}, MOMENTUM),
        ("fednova", {"fednova": {}}, MOMENTUM),
        ("fednova_mu", {"fednova": {"mu": 0.5}}, MOMENTUM),
        ("fednova_momentum", {"fednova": {"momentum": 0.5}}, MOMENTUM),
        ("elastic", {"elastic": {}}, MOMENTUM),
        ("overlap", {"overlap": {}}, MOMENTUM),
        ("cocod", {"cocod": {}}, ADAMW),
    ]
}


def make_averaging_job(
    folder: Path,
    rule: str,
    sizes: Sequence[int] = (41, 14, 27),
    widths: Sequence[int] = (7, 13, 3),
    loss: str = "cross_entropy",
    **fields: object,
) -> Job:
    """By default five rounds of four steps, over partitions whose epochs are 7, 3 and 6 steps."""
    job = make_job(folder, widths, loss=loss, period={"steps": 4}, ordering={"sequential": {}})
    job.spec["data"]["partition_by_file"] = True
    job.spec["data"]["train"] = [
        write_rows(folder / f"{index}.safetensors", rows, widths[0], widths[-1], loss, 10 + index)
        for index, rows in enumerate(sizes)
    ]
    job.spec |= copy.deepcopy(RULES[rule] | fields)
    job.spec = {name: value for name, value in job.spec.items() if value is not None}
    return job


@dataclass
class Rounds(Outcome):
    """`rounds` numbers each step's round. `validations` has z's loss after each, by step."""

    rounds: list[int] = field(default_factory=list)
    validations: dict[int, float] = field(default_factory=dict)


class Replica:
    def __init__(self, job: Job, module: nn.Module) -> None:
        self.job = job
        self.module = copy.deepcopy(module).train()
        self.clear_optimizer()

    def clear_optimizer(self) -> None:
        settings = self.job.spec["optimizer"]
        optimizer = make_optimizer(settings, parameter_groups(settings, self.module), self.module)
        assert isinstance(optimizer, torch.optim.Optimizer)
        self.optimizer = optimizer

    @property
    def x(self) -> Tensor:
        return parameters_to_vector(self.module.parameters()).detach()

    @x.setter
    def x(self, values: Tensor) -> None:
        vector_to_parameters(values.clone(), self.module.parameters())

    def step(self, batch: dict[str, Tensor], rate: float) -> float:
        """Returns the loss. If that is not finite, the step was skipped."""
        self.module.zero_grad()
        loss = mean_loss(self.job, self.module, batch)
        loss.backward()
        if loss.isfinite():
            if limit := self.job.spec["optimizer"].get("clip_norm"):
                nn.utils.clip_grad_norm_(self.module.parameters(), limit)
            self.optimizer.param_groups[0]["lr"] = rate
            self.optimizer.step()
        return loss.item()


class Partition(Replica):
    def __init__(
        self, job: Job, module: nn.Module, size: int, share: int, orders: Iterator[list[int]]
    ) -> None:
        super().__init__(job, module)
        self.size = size
        self.steps_per_epoch = math.ceil(size / share)
        self.batches = (list(rows) for it in orders for rows in itertools.batched(it, share))
        self.position = 0
        # CoCoD's s, and FedNova's A and number of steps.
        self.snapshot = self.x
        self.work = 0.0
        self.steps = 0

    def next_rows(self) -> list[int]:
        self.position += 1
        return next(self.batches)


def make_partitions(job: Job, module: nn.Module, rows_per_file: list[int]) -> list[Partition]:
    data = job.spec["data"]
    if data.get("partition_by_file"):
        ends = itertools.pairwise([0, *itertools.accumulate(rows_per_file)])
        members = [range(begin, end) for begin, end in ends]
    else:
        count = data["partitions"]
        members = [range(first, sum(rows_per_file), count) for first in range(count)]

    def orders(index: int) -> Iterator[list[int]]:
        if "sequential" in job.spec.get("ordering", {}):
            return itertools.repeat(list(members[index]))
        return (line["rows"] for line in job.lines("order.jsonl") if line["partition"] == index)

    share, extra = divmod(job.spec["batch_size"], len(members))
    return [
        Partition(job, module, len(rows), share + (index < extra), orders(index))
        for index, rows in enumerate(members)
    ]


class Simulation:
    def __init__(self, job: Job, module: nn.Module) -> None:
        self.job = job = job.variant(job.name)
        self.spec = job.spec
        files = [load_file(path) for path in job.spec["data"]["train"]]
        self.data = {name: torch.cat([file[name] for file in files]) for name in files[0]}
        self.held_out = [load_file(path) for path in job.spec["data"].get("validation", [])]
        self.partitions = make_partitions(job, module, [len(file["x"]) for file in files])
        # Takes the warm-up's steps, and afterwards keeps the shared buffers.
        self.shared = Replica(job, module)
        (self.rule,) = job.spec["strategy"]
        self.z = self.shared.x
        # u, d or v.
        self.momentum = torch.zeros_like(self.z)
        self.round = 0
        self.outcome = Rounds({}, [], 0)
        # Of the latest round.
        self.active: list[Partition] = []
        self.last_rate = 0.0
        self.never_drawn = set(self.partitions)
        self.tau = job.spec["period"].get("adaptive", {}).get("initial_steps", 8)
        self.adjusted_at = job.spec["period"].get("warmup_steps", 0)
        self.first_round: tuple[float, float] | None = None

    @property
    def step(self) -> int:
        return len(self.outcome.losses)

    @property
    def settings(self) -> dict[str, Any]:
        own: dict[str, Any] = self.spec["strategy"][self.rule]
        return DEFAULTS.get(self.rule, {"alpha": 0.9 / len(self.partitions)}) | own

    @property
    def lags(self) -> bool:
        return self.rule in ("overlap", "cocod") or self.settings.get("fragments", 1) > 1

    def rate(self, done: int) -> float:
        rate: float = self.spec["optimizer"]["learning_rate"]
        schedule = self.spec["optimizer"].get("schedule", {})
        warmup: int = schedule.get("warmup_steps", 0)
        if done < warmup:
            return rate * done / warmup
        if stairs := schedule.get("step"):
            return float(rate * stairs["factor"] ** ((done - warmup) // stairs["every_steps"]))
        if "cosine" in schedule:
            total = schedule["cosine"].get("total_steps") or self.spec["max_steps"]
            return rate * (1 + math.cos(math.pi * min(1, (done - warmup) / (total - warmup)))) / 2
        return rate

    def batch(self, rows: list[int]) -> dict[str, Tensor]:
        self.outcome.examples += len(rows)
        return {name: values[rows] for name, values in self.data.items()}

    def steps_to_epochs(self, partition: Partition) -> int:
        return int(self.spec["epochs"]) * partition.steps_per_epoch - partition.position

    def finished(self) -> bool:
        return bool(
            self.step >= self.spec.get("max_steps", math.inf)
            or self.round >= self.spec.get("max_rounds", math.inf)
            or ("epochs" in self.spec and max(map(self.steps_to_epochs, self.partitions)) <= 0)
        )

    def warm_up(self) -> None:
        while self.step < self.spec["period"].get("warmup_steps", 0) and not self.finished():
            rows = [row for it in self.partitions if it.size for row in it.next_rows()]
            self.outcome.losses.append(self.shared.step(self.batch(rows), self.rate(self.step)))
            self.outcome.rounds.append(0)
            self.z = self.shared.x
            self.validate()

    def restart(self, partition: Partition) -> None:
        """With what all workers have: z, and the warm-up's optimizer."""
        partition.optimizer.load_state_dict(copy.deepcopy(self.shared.optimizer.state_dict()))
        partition.x = partition.snapshot = self.start()

    def start(self) -> Tensor:
        if self.settings.get("nesterov"):
            return self.z - self.momentum.mul(self.settings["momentum"])
        return self.z

    def plan(self, drawn: Sequence[int]) -> dict[Partition, int]:
        period = self.spec["period"]
        plan = {}
        for index in drawn:
            partition = self.partitions[index]
            if "per_partition" in period:
                plan[partition] = period["per_partition"]["steps"][index]
            elif "local_epochs" in period:
                plan[partition] = period["local_epochs"] * partition.steps_per_epoch
            else:
                plan[partition] = period.get("steps", self.tau)
        most = self.spec.get("max_steps", math.inf) - self.step
        if "epochs" in self.spec and all(
            self.steps_to_epochs(it) <= plan.get(it, 0) for it in self.partitions
        ):
            most = min(most, max(map(self.steps_to_epochs, self.partitions)))
        return {it: min(steps, most) for it, steps in plan.items() if it.size}

    def train_locally(self, partition: Partition, steps: int) -> list[tuple[float, int]]:
        """Returns each step's loss and rows."""
        if self.rule.startswith("fed"):
            partition.clear_optimizer()
        for own, shared in zip(
            partition.module.buffers(), self.shared.module.buffers(), strict=True
        ):
            own.copy_(shared)
        mu = self.settings.get("mu", 0)
        rho = self.spec["optimizer"].get("sgd", {}).get("momentum", 0)
        c, partition.work, partition.steps = 0.0, 0.0, 0
        losses = []
        for done in range(self.step, self.step + steps):
            eta, rows = self.rate(done), partition.next_rows()
            pull = mu * (partition.x - self.z) if mu else None
            losses.append((loss := partition.step(self.batch(rows), eta), len(rows)))
            if math.isfinite(loss):
                if pull is not None:
                    partition.x = partition.x - eta * pull
                c = rho * c + 1
                partition.work = (1 - eta * mu) * partition.work + c
                partition.steps += 1
        return losses

    def shares(self, partitions: Sequence[Partition]) -> dict[Partition, float]:
        sizes = {it: it.size if self.rule.startswith("fed") else 1 for it in partitions}
        return {it: size / sum(sizes.values()) for it, size in sizes.items()}

    def mean(self, values: Mapping[Partition, Tensor]) -> Tensor:
        return torch.stack([w * values[it] for it, w in self.shares(list(values)).items()]).sum(0)

    def slowmo(self, delta: Tensor, eta: float) -> None:
        beta, zeta = self.settings["momentum"], self.settings["outer_learning_rate"]
        self.z = self.z - zeta * (delta + beta * eta * self.momentum)
        self.momentum = beta * self.momentum + (delta / eta if eta else 0)

    def diloco(self, delta: Tensor, where: Tensor) -> None:
        beta, zeta = self.settings["momentum"], self.settings["outer_learning_rate"]
        self.momentum = torch.where(where, beta * self.momentum + delta, self.momentum)
        self.z = torch.where(where, self.z - zeta * (delta + beta * self.momentum), self.z)

    def merge(self, active: list[Partition], eta: float) -> None:
        settings = self.settings
        delta = self.mean({it: self.start() - it.x for it in active})
        match self.rule:
            case "local_sgd" | "fedavg" | "fedprox":
                self.z = self.z - delta
            case "slowmo":
                self.slowmo(delta, eta)
            case "bmuf":
                beta, zeta = settings["momentum"], settings["outer_learning_rate"]
                self.momentum = beta * self.momentum + zeta * delta
                self.z = self.z - self.momentum
            case "diloco":
                self.diloco(delta, torch.tensor(True))
            case "fednova":
                shares = self.shares(active).items()
                tau = sum(w * (it.steps if settings["mu"] else it.work) for it, w in shares)
                self.slowmo(tau * self.mean({it: (self.z - it.x) / it.work for it in active}), eta)
            case "elastic":
                gaps = {it: it.x - self.z for it in active}
                for partition, gap in gaps.items():
                    partition.x = partition.x - settings["alpha"] * gap
                self.z = self.z + settings["alpha"] * sum(gaps.values())
                return
        for partition in self.partitions:
            partition.x = self.start()

    def fragment(self, number: int) -> Tensor:
        """Which weights travel in that round."""
        count: int = self.settings["fragments"]
        return torch.arange(len(self.z)) * count // len(self.z) == (number - 1) % count

    def merge_in_background(self, senders: list[Partition], eta: float) -> None:
        if self.rule == "cocod":
            self.z = self.mean({it: it.snapshot for it in senders})
        elif self.rule == "overlap":
            self.slowmo(self.mean({it: self.z - it.x for it in senders}), eta)
        else:
            self.diloco(self.mean({it: self.z - it.x for it in senders}), self.fragment(self.round))

    def take_anchor(self, partition: Partition) -> None:
        x, alpha = partition.x, self.settings["alpha"]
        if self.rule == "cocod":
            partition.x = partition.snapshot = self.z + (x - partition.snapshot)
        elif self.rule == "overlap":
            partition.x = (1 - alpha) * x + alpha * self.z
        else:
            partition.x = torch.where(
                self.fragment(self.round - 1), (1 - alpha) * x + alpha * self.z, x
            )

    def merge_buffers(self, active: list[Partition]) -> None:
        for name, buffer in self.shared.module.named_buffers():
            own = {it: it.module.get_buffer(name) for it in active}
            buffer.copy_(self.mean(own) if buffer.is_floating_point() else own[active[0]])

    def adapt(self, eta: float, loss: float) -> None:
        adaptive = self.spec["period"]["adaptive"]
        first_eta, first_loss = self.first_round = self.first_round or (eta, loss)
        initial = adaptive.get("initial_steps", 8)
        every = adaptive.get("every_steps", 10 * initial)
        if self.step >= self.adjusted_at + every:
            self.adjusted_at = self.step
            tau = math.ceil(initial * math.sqrt(first_eta / eta * loss / first_loss))
            self.tau = tau if tau < self.tau else math.ceil(self.tau / 2)

    def run_round(self, drawn: Sequence[int]) -> None:
        plan = self.plan(drawn)
        active = self.active = list(plan)
        self.round += 1
        for partition in self.never_drawn.intersection(active):
            self.never_drawn.remove(partition)
            self.restart(partition)
        if self.lags and self.round > 1:
            for partition in active:
                self.take_anchor(partition)
            self.merge_in_background(active, self.last_rate)
        losses = [self.train_locally(partition, steps) for partition, steps in plan.items()]
        for step in itertools.zip_longest(*losses):
            self.outcome.losses.append(mean_by_rows([it for it in step if it]))
            self.outcome.rounds.append(self.round)

        self.last_rate = self.rate(self.step - 1)
        self.merge_buffers(active)
        if not self.lags:
            self.merge(active, self.last_rate)
        if "adaptive" in self.spec["period"]:
            self.adapt(self.last_rate, mean_by_rows(list(itertools.chain(*losses))))
        self.validate()

    def finish(self) -> None:
        if self.lags and self.active:
            self.z = self.mean({it: it.x for it in self.active})
            self.validate()

    def validate(self) -> None:
        self.shared.x = self.z
        for rows in self.held_out:
            loss = mean_loss(self.job, self.shared.module.eval(), rows).item()
            self.outcome.validation_loss = self.outcome.validations[self.step] = loss
        self.shared.module.train()


def mean_by_rows(losses: list[tuple[float, int]]) -> float:
    taken = [(loss, rows) for loss, rows in losses if math.isfinite(loss)]
    return sum(loss * rows for loss, rows in taken) / (sum(rows for _, rows in taken) or math.nan)


def train(
    job: Job,
    module: nn.Module | None = None,
    *,
    lost: Mapping[int, Sequence[int]] | None = None,
    changes: Mapping[int, dict[str, Any]] | None = None,
    drawn: Mapping[int, Sequence[int]] | None = None,
) -> Rounds:
    """`module` is for an exported model.

    `lost` partitions and `changes` to the job's fields go by the steps done when they happen, which
    must be between two rounds. `drawn` has the partitions that take part, by round.
    """
    torch.set_num_threads(1)
    lost, changes = dict(lost or {}), dict(changes or {})
    simulation = Simulation(job, module or load_module(job.spec["model"]["initial_weights"]))
    simulation.warm_up()
    while True:
        simulation.spec |= changes.pop(simulation.step, {})
        for index in lost.pop(simulation.step, []):
            simulation.restart(simulation.partitions[index])
        if simulation.finished():
            break
        everyone = range(len(simulation.partitions))
        simulation.run_round(drawn[simulation.round + 1] if drawn else everyone)
    simulation.finish()
    assert [*lost, *changes] == [], f"no round ends at {[*lost, *changes]}"
    state = simulation.shared.module.state_dict()
    simulation.outcome.weights = {name: it.numpy().copy() for name, it in state.items()}
    return simulation.outcome


def assert_matches(job: Job, expected: Rounds, tolerance: float = TOLERANCE) -> None:
    """Also the counters, and every validation on the way."""
    rounds = [(line["step"], line["round"]) for line in job.lines()]
    assert rounds == list(enumerate(expected.rounds, 1)), f"{rounds}, {expected.rounds}"
    checks.assert_matches(job, expected, tolerance)
    for line in job.lines("validation.jsonl"):
        loss = expected.validations[line["step"]]
        assert abs(line["loss"] - loss) < tolerance, f"{line}, {loss}"
    counters = [job.summary()[name] for name in ("steps", "rounds", "examples")]
    assert counters == [*rounds[-1], expected.examples], counters
