"""What a balancing ordering should give: the rules of docs/strategies.md, on true row gradients.

PyTorch trains on the orders that a job recorded, and takes a backward pass for each single row.
The rules then say what each order after the first should have been.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from tests.harness import averaging, checks, reference
from tests.harness.eager import mean_loss
from tests.harness.jobs import TOLERANCE, Job

type Vectors = NDArray[np.float64]
# By epoch and partition.
type Orders = dict[tuple[int, int], list[int]]

KINDS = ("cd_grab", "pair_balance", "grab")
# Rounding moves the cosine of h and δ by some 1e-7.
LEAST_MARGIN = 3e-6


def ordering(kind: str, **settings: object) -> dict[str, Any]:
    """Fields of a job. It is exact unless `settings` say otherwise."""
    return {"ordering": {kind: {"sketch_size": 0} | settings}, "record_order": True}


@dataclass
class Scan:
    """`places` has each partition's next order, as places in this one."""

    places: list[list[int]]
    signs: str
    sums: Vectors
    # Of all sums together, after pair 0 of each partition, after pair 1, and so on.
    norms: list[float]
    # The least cosine that decided a sign.
    margin: float


def scan(kind: str, gradients: Sequence[Vectors], means: Sequence[Vectors] = ()) -> Scan:
    """One epoch. Each partition's `gradients` are in the order of their use."""
    if kind == "grab":
        deltas = [rows - mean for rows, mean in zip(gradients, means, strict=True)]
    else:
        with np.errstate(invalid="ignore"):
            deltas = [rows[:-1:2] - rows[1::2] for rows in gradients]
    sums = np.zeros((1 if kind == "cd_grab" else len(gradients), gradients[0].shape[1]))
    result = Scan([[len(rows) - 1] * len(rows) for rows in gradients], "", sums, [], 1)
    ends = [[0, len(rows) - 1] for rows in gradients]

    def put(partition: int, place: int, in_front: bool) -> None:
        end = 0 if in_front else 1
        result.places[partition][ends[partition][end]] = place
        ends[partition][end] += 1 if in_front else -1

    for k, turn in enumerate(itertools.zip_longest(*deltas)):
        for partition, delta in enumerate(turn):
            if delta is None:
                continue
            h, plus = sums[partition % len(sums)], True
            if np.isfinite(delta).all():
                if product := h @ delta:
                    cosine = abs(product) / np.linalg.norm(h) / np.linalg.norm(delta)
                    result.margin = min(result.margin, cosine)
                plus = product <= 0
                h += delta if plus else -delta
            result.signs += "+" if plus else "-"
            if kind == "grab":
                put(partition, k, plus)
            else:
                put(partition, 2 * k, plus)
                put(partition, 2 * k + 1, not plus)
        result.norms.append(float(np.linalg.norm(sums)))
    return result


def row_gradients(
    job: Job, module: nn.Module, batch: dict[str, Tensor], left_out: Collection[str] = ()
) -> Vectors:
    parameters = [
        parameter
        for name, parameter in module.named_parameters()
        if parameter.requires_grad and name not in left_out
    ]
    vectors = []
    for index in range(len(next(iter(batch.values())))):
        row = {name: values[index : index + 1] for name, values in batch.items()}
        # A causal language model predicts all of its labels but the first.
        labels = row["y"] if "y" in row else row["labels"][:, 1:]
        count = 1 if labels.is_floating_point() else (labels != -100).sum()
        loss = mean_loss(job, module, row) * count
        parts = torch.autograd.grad(loss, parameters, materialize_grads=True)
        vectors.append(torch.cat([part.flatten() for part in parts]))
    return torch.stack(vectors).double().numpy()


def recorded_orders(job: Job) -> Orders:
    return {(line["epoch"], line["partition"]): line["rows"] for line in job.lines("order.jsonl")}


def assert_permutations(job: Job) -> None:
    """Each epoch that was begun has each row of each partition once."""
    data = job.spec["data"]
    sizes = [len(next(iter(load_file(path).values()))) for path in data["train"]]
    file_order = job.variant(job.name, ordering={"sequential": {}})
    members = next(reference.epoch_orders(file_order, sizes))
    orders = recorded_orders(job)
    assert len(orders) == len(job.lines("order.jsonl")) >= 2 * sum(map(bool, members))
    for (epoch, partition), rows in orders.items():
        assert sorted(rows) == members[partition], f"epoch {epoch}, partition {partition}: {rows}"
        assert epoch == 0 or (epoch - 1, partition) in orders


@dataclass
class Replay:
    """A job's training done again, with the gradient of each use of each row."""

    job: Job
    left_out: Collection[str]
    outcome: reference.Outcome = field(init=False)
    # By row and then epoch: the step, from 1, and the gradient.
    uses: dict[int, list[tuple[int, Vectors]]] = field(default_factory=lambda: defaultdict(list))

    def note(self, step: int, module: nn.Module, rows: list[int], batch: dict[str, Tensor]) -> None:
        gradients = row_gradients(self.job, module, batch, self.left_out)
        for row, gradient in zip(rows, gradients, strict=True):
            self.uses[row].append((step, gradient))

    def balance(
        self, lost: Callable[[int, int], bool] = lambda step, partition: False
    ) -> tuple[Orders, list[Scan]]:
        """The orders that the rules give, and the scans that give them.

        `lost` says which steps' vectors of which partitions never reached the order server.
        """
        (kind,) = self.job.spec["ordering"]
        recorded = recorded_orders(self.job)
        orders = {key: rows for key, rows in recorded.items() if key[0] == 0}
        width = len(next(iter(self.uses.values()))[0][1])
        means: dict[int, Vectors] = defaultdict(lambda: np.zeros(width))
        scans = []
        for epoch in range(max(recorded)[0]):
            gradients = {}
            for partition in (index for number, index in recorded if number == epoch + 1):
                uses = [self.uses[row][epoch] for row in recorded[epoch, partition]]
                vectors = [it * np.nan if lost(step, partition) else it for step, it in uses]
                gradients[partition] = np.reshape(vectors, (-1, width))
            scans.append(scan(kind, list(gradients.values()), [means[it] for it in gradients]))
            for (partition, rows), places in zip(gradients.items(), scans[-1].places, strict=True):
                orders[epoch + 1, partition] = [recorded[epoch, partition][it] for it in places]
                finite = rows[np.isfinite(rows).all(1)]
                means[partition] = finite.sum(0) / max(len(finite), 1)
        return orders, scans

    def assert_orders(self, job: Job, but_for_epochs: Collection[int] = ()) -> None:
        """`job` is the replayed one, or one that should equal it."""
        orders, scans = self.balance()
        margin = min(it.margin for at, it in enumerate(scans, 1) if at not in but_for_epochs)
        assert margin > LEAST_MARGIN, f"a near tie, of {margin}: the test needs another seed"
        recorded = recorded_orders(job)
        assert recorded.keys() == orders.keys(), f"{list(recorded)}, {list(orders)}"
        for key, rows in recorded.items():
            assert key[0] in but_for_epochs or rows == orders[key], f"{key}: {rows}, {orders[key]}"

    def assert_training(self, job: Job, tolerance: float = TOLERANCE) -> None:
        assert_permutations(job)
        checks.assert_matches(job, self.outcome, tolerance)
        assert job.summary()["examples"] == self.outcome.examples

    def assert_matches(self, job: Job, tolerance: float = TOLERANCE) -> None:
        self.assert_orders(job)
        self.assert_training(job, tolerance)


def replay(job: Job, module: nn.Module | None = None, left_out: Collection[str] = ()) -> Replay:
    """Of a synchronous job. `module` is for an exported model."""
    torch.set_num_threads(1)
    result = Replay(job, left_out)
    outcome = result.outcome = reference.Outcome({}, [], 0)
    module = module or reference.load_module(job.spec["model"]["initial_weights"])
    replica = averaging.Replica(job, module)
    files = [load_file(path) for path in job.spec["data"]["train"]]
    data = {name: torch.cat([file[name] for file in files]) for name in files[0]}
    steps = reference.batches(job, [len(next(iter(file.values()))) for file in files])
    for step, rows in enumerate(itertools.islice(steps, job.spec.get("max_steps")), 1):
        batch = {name: values[rows] for name, values in data.items()}
        result.note(step, replica.module, rows, batch)
        outcome.losses.append(replica.step(batch, job.spec["optimizer"]["learning_rate"]))
        outcome.examples += len(rows)
    outcome.weights = {name: it.numpy() for name, it in replica.module.state_dict().items()}
    for path in job.spec["data"].get("validation", []):
        outcome.validation_loss = mean_loss(job, replica.module.eval(), load_file(path)).item()
    return result


class WatchedSimulation(averaging.Simulation):
    def __init__(self, job: Job) -> None:
        super().__init__(job, reference.load_module(job.spec["model"]["initial_weights"]))
        self.replay = Replay(job, ())
        self.replay.outcome = self.outcome
        self.stepping: averaging.Replica = self.shared
        self.local_steps = itertools.count(1)

    def train_locally(self, partition: averaging.Partition, steps: int) -> list[tuple[float, int]]:
        self.stepping, self.local_steps = partition, itertools.count(self.step + 1)
        return super().train_locally(partition, steps)

    def batch(self, rows: list[int]) -> dict[str, Tensor]:
        batch = super().batch(rows)
        self.replay.note(next(self.local_steps), self.stepping.module, rows, batch)
        return batch


def replay_rounds(job: Job, drawn: Mapping[int, Sequence[int]] | None = None) -> Replay:
    """Of an averaging job. `drawn` has the partitions that take part, by round."""
    torch.set_num_threads(1)
    simulation = WatchedSimulation(job)
    simulation.warm_up()
    while not simulation.finished():
        everyone = range(len(simulation.partitions))
        simulation.run_round(drawn[simulation.round + 1] if drawn else everyone)
    simulation.finish()
    state = simulation.shared.module.state_dict()
    simulation.outcome.weights = {name: it.numpy() for name, it in state.items()}
    return simulation.replay


def make_frozen_job(folder: Path, x: Tensor, y: Tensor | None = None, **fields: object) -> Job:
    """`linear` at zero: a row's gradient is always a multiple of y (x, 1), by default (x, 1).

    That takes no rounding, so the orders are the same on any number of devices.
    """
    y = torch.full((len(x), 1), -0.5) if y is None else y
    save_file({"x": x, "y": y}, folder / "train.safetensors")
    weights = {"weight": torch.zeros(y.shape[1], x.shape[1]), "bias": torch.zeros(y.shape[1])}
    save_file(weights, folder / "start.safetensors")
    spec = {
        "name": "job",
        "model": {"linear": {}, "initial_weights": str(folder / "start.safetensors")},
        "loss": "mse",
        "data": {"train": [str(folder / "train.safetensors")]},
        "batch_size": 16,
        "optimizer": {"learning_rate": 0, "sgd": {}},
    }
    return Job(folder, spec | fields)


def herding_bound(job: Job, gradients: Vectors, epoch: int) -> float:
    """How far the running sum of the centred `gradients` strays, for partitions of one size."""
    orders = [rows for key, rows in recorded_orders(job).items() if key[0] == epoch]
    steps = gradients[np.array(orders)].sum(0)
    return float(np.abs((steps - steps.mean(0)).cumsum(0)).max())
