"""LoRA on chats of long-tailed lengths, against transformers.Trainer."""

from __future__ import annotations

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import transformers
from muster._pretrained.encoding import CAUSAL, Columns, Encoder
from muster._pretrained.records import Record

from tests.benchmarks.measure import memory_mib, spread
from tests.harness.cluster import BIN, Cluster, wait_for
from tests.harness.jobs import Job
from tests.harness.text import write_lines

type Chat = dict[str, Any]

library: Any = transformers
WORDS = "the a of to and in is it you that for on with as are this be at have from or one".split()  # noqa: SIM905
# On a large data set, group_by_length sorts this many batches at a time.
SORTED_BATCHES = 50
MAX_LENGTH = 1024
LARGE_VOCABULARY = 150_000
LEAST_SPEEDS = {"padded": 1.7, "grouped": 1.25}
MOST_MEMORY = 0.5


def grouped_chats(batches: int, batch_size: int) -> list[Chat]:
    """Evenly spaced ones of the batches that group_by_length would make."""
    draw = random.Random(0)

    def turn(role: str, words: float) -> dict[str, str]:
        return {"role": role, "content": " ".join(draw.choices(WORDS, k=1 + int(words)))}

    sizes = sorted(
        min(draw.lognormvariate(4.2, 0.9), 950) for _ in range(SORTED_BATCHES * batch_size)
    )
    starts = [int((it + 0.5) / batches * SORTED_BATCHES) * batch_size for it in range(batches)]
    return [
        {"messages": [turn("user", 0.35 * size), turn("assistant", 0.65 * size)]}
        for start in starts
        for size in sizes[start : start + batch_size]
    ]


def rows_of(model: str, chats: list[Chat]) -> list[dict[str, list[int]]]:
    tokenizer = library.AutoTokenizer.from_pretrained(model)
    encoder = Encoder(tokenizer, CAUSAL, MAX_LENGTH, Columns("", "", {}), {})
    return encoder.encode([Record("", chat) for chat in chats]).rows


def run_trainer(model: str, chats: list[Chat], batch_size: int, folder: Path) -> dict[str, float]:
    (folder / "rows.json").write_text(json.dumps(rows_of(model, chats)))
    command = ["-m", "tests.benchmarks.trainer_peer", model, folder / "rows.json", batch_size]
    said = subprocess.check_output([sys.executable, *map(str, command)], text=True)
    return dict(json.loads(said.splitlines()[-1]))


def run_muster(model: str, chats: list[Chat], batch_size: int, folder: Path) -> dict[str, float]:
    spec = {
        "name": "chats",
        "model": {"pretrained": {"name": model, "lora": {"rank": 8, "alpha": 16}}},
        "data": {"train": write_lines(folder / "chats.jsonl", chats), "max_length": MAX_LENGTH},
        "batch_size": batch_size,
        "ordering": {"sequential": {}},
        "log_every": 1,
        "overwrite": True,
    }
    job = Job(folder, spec)
    with tempfile.TemporaryDirectory() as scratch, Cluster(Path(scratch)) as cluster:
        # This worker has its default devices and threads.
        worker = subprocess.Popen(
            [BIN / "muster-worker", "--coordinator", cluster.address], stderr=subprocess.DEVNULL
        )
        try:
            wait_for(cluster.pool, "the worker")
            submit = ["submit", str(job.write()), "--wait", "--coordinator", cluster.address]
            subprocess.run([BIN / "muster", *submit], check=True, stdout=subprocess.DEVNULL)
            peak = memory_mib(worker.pid, "VmHWM")
        finally:
            worker.kill()
            worker.wait()
    loss = statistics.mean(line["loss"] for line in job.lines())
    return {"seconds": job.summary()["train_seconds"], "peak_mib": peak, "loss": loss}


def compare_speed(model: str, batches: int, rounds: int, folder: Path) -> None:
    grouped = grouped_chats(batches, 16)
    shuffled = random.Random(1).sample(grouped, len(grouped))
    rows = rows_of(model, grouped)
    labelled = sum(label != -100 for row in rows for label in row["labels"])
    lengths = [len(row["labels"]) for row in rows]
    print(
        f"{len(rows)} chats of {spread(lengths, 0)} tokens; {labelled} of {sum(lengths)} labelled"
    )
    runs = [
        {
            "padded": run_trainer(model, shuffled, 16, folder),
            "grouped": run_trainer(model, grouped, 16, folder),
            "muster": run_muster(model, shuffled, 16, folder),
        }
        for _ in range(rounds)
    ]
    for name, first in runs[0].items():
        speed = spread([labelled / run[name]["seconds"] for run in runs], 0)
        peak, loss = first["peak_mib"], first["loss"]
        print(f"{name:8} {speed} labelled tokens/s, {peak:.0f} MiB, loss {loss:.3f}")
    for name, least in LEAST_SPEEDS.items():
        ratios = [run[name]["seconds"] / run["muster"]["seconds"] for run in runs]
        print(
            f"against {name}: {spread(ratios)}",
            "met" if statistics.median(ratios) >= least else "MISSED",
        )


def compare_memory(model: str, folder: Path) -> None:
    wide = library.AutoModelForCausalLM.from_pretrained(model, dtype="auto")
    wide.resize_token_embeddings(LARGE_VOCABULARY, mean_resizing=False)
    wide.save_pretrained(folder / "wide")
    library.AutoTokenizer.from_pretrained(model).save_pretrained(folder / "wide")
    chats = random.Random(1).sample(grouped_chats(8, 8), 16)
    theirs, ours = (
        run(str(folder / "wide"), chats, 8, folder) for run in (run_trainer, run_muster)
    )
    share = ours["peak_mib"] / theirs["peak_mib"]
    print(
        f"{LARGE_VOCABULARY} words: Trainer {theirs['peak_mib']:.0f} MiB, "
        f"Muster {ours['peak_mib']:.0f} MiB"
    )
    print(f"share {share:.2f}", "met" if share <= MOST_MEMORY else "MISSED")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--batches", type=int, default=5)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    os.environ["MUSTER_PYTHON"] = sys.executable
    with tempfile.TemporaryDirectory() as folder:
        compare_speed(arguments.model, arguments.batches, arguments.rounds, Path(folder))
        compare_memory(arguments.model, Path(folder))


if __name__ == "__main__":
    main()
