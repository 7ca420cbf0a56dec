"""How well each ordering balances random vectors, through a real coordinator."""

from __future__ import annotations

import argparse
import json
import tempfile
from collections import deque
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save_file

from tests.harness.cluster import Pool
from tests.harness.jobs import Job

PARTITIONS = (5, 20, 100)
ORDERINGS = ("reshuffle", "pair_balance", "cd_grab")
DIMENSIONS = 16
PASSES = 15
BATCH_SIZE = 10_000
LARGEST_BOUND = 3.2

type Vectors = NDArray[np.float32]


def centred_vectors(rows: int, partitions: int, seed: int) -> Vectors:
    vectors = np.random.default_rng(seed).standard_normal((rows, DIMENSIONS))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    by_partition = vectors.reshape(-1, partitions, DIMENSIONS)
    by_partition -= by_partition.mean(0)
    return vectors.astype(np.float32)


def make_job(folder: Path, gradients: Vectors, partitions: int, seed: int) -> Job:
    """At zero weights, the gradient of (wx + b + 1/2)² is x. That of b cancels in pairs."""
    train, start = folder / "train.safetensors", folder / "start.safetensors"
    save_file({"x": gradients, "y": np.full(len(gradients), -0.5, np.float32)}, train)
    zeros = {"weight": np.zeros((1, DIMENSIONS), np.float32), "bias": np.zeros(1, np.float32)}
    save_file(zeros, start)
    spec = {
        "name": "herding",
        "model": {"linear": {}, "initial_weights": str(start)},
        "loss": "mse",
        "data": {"train": [str(train)], "partitions": partitions},
        "batch_size": BATCH_SIZE,
        "optimizer": {"learning_rate": 0, "sgd": {}},
        # An order is recorded once its epoch has begun.
        "max_steps": PASSES * len(gradients) // BATCH_SIZE + 1,
        "record_order": True,
        "checkpoint": {"every_steps": 0},
        "seed": seed,
        "overwrite": True,
    }
    return Job(folder, spec)


def last_orders(job: Job) -> NDArray[np.int64]:
    """A row for each partition. Parsing the earlier epochs would take longer than the job."""
    with (job.output / "order.jsonl").open() as file:
        lines = [json.loads(it) for it in deque(file, job.spec["data"]["partitions"])]
    if any(line["epoch"] != PASSES for line in lines):
        raise RuntimeError(f"order.jsonl does not end with epoch {PASSES}")
    return np.array([line["rows"] for line in lines])


def herding_bound(vectors: Vectors, orders: NDArray[np.int64]) -> float:
    own_rows = np.arange(len(vectors)).reshape(-1, len(orders)).T
    if not np.array_equal(np.sort(orders), own_rows):
        raise RuntimeError("an order is not a permutation of its partition's rows")
    return float(np.abs(vectors[orders].sum(0, np.float64).cumsum(0)).max())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=int, default=100, help=f"of {BATCH_SIZE} vectors each")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rows = arguments.batches * BATCH_SIZE
    print(f"The herding bound of {rows:,} vectors after {PASSES} passes.")
    print("".join(f"{it:14}" for it in ("partitions", *ORDERINGS)) + "target")
    with tempfile.TemporaryDirectory() as scratch, Pool(Path(scratch)) as pool:
        for partitions in PARTITIONS:
            vectors = centred_vectors(rows, partitions, arguments.seed)
            job = make_job(Path(scratch), vectors, partitions, arguments.seed)
            bounds = {}
            for ordering in ORDERINGS:
                done = pool.run(job.variant(job.name, ordering={ordering: {}}), "cpu")
                bounds[ordering] = herding_bound(vectors, last_orders(done))
            cells = "".join(f"{it:<14.2f}" for it in bounds.values())
            verdict = "met" if bounds["cd_grab"] <= LARGEST_BOUND else "MISSED"
            print(f"{partitions:<14}{cells}at most {LARGEST_BOUND} {verdict}", flush=True)


if __name__ == "__main__":
    main()
