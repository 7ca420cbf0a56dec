"""Feeds mutated text files to the readers of jobs with model.pretrained."""

import argparse
import gzip
import json
import tempfile
import time
from functools import cache
from pathlib import Path
from random import Random

from muster._pretrained import JobError, records
from muster._pretrained.encoding import CAUSAL, CLASSIFICATION, Columns, Encoder

from tests.fuzz.mutate import change_bytes
from tests.harness import text

TABLE = b'Title\n\ntext;label\n"w1; ""w2""\nw3";a\nw4;b\n'
CHATS = b"\n".join(json.dumps(it).encode() for it in text.chats(2)[0])
PAIRS = b'{"prompt": "w1 ", "completion": "w2"}\n{"text": "w3 \\u00e9", "label": 1}'
SEEDS = {
    "a.csv": TABLE,
    "a.csv.gz": gzip.compress(TABLE, mtime=0),
    "chats.jsonl": CHATS,
    "pairs.jsonl": PAIRS,
    "a.txt": b"w1 w2\n\n w3\n",
}


@cache
def encoder_for(task: str) -> Encoder:
    return Encoder(text.tokenizer(), task, 16, Columns("", "", {}), {"a": 0, "b": 1})


def try_one(folder: Path, draw: Random) -> bool:
    """Returns whether the file is accepted. Any error but a refusal is a finding."""
    name = draw.choice(list(SEEDS))
    (folder / name).write_bytes(change_bytes(draw, SEEDS[name]))
    encoder = encoder_for(draw.choice([CAUSAL, CLASSIFICATION]))
    try:
        encoder.encode(list(records.read(folder / name, encoder.columns.reading(encoder.task))))
    except JobError:
        return False
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=time.time_ns())
    arguments = parser.parse_args()
    print("seed", arguments.seed)
    draw, end = Random(arguments.seed), time.monotonic() + arguments.seconds
    outcomes = []
    with tempfile.TemporaryDirectory() as folder:
        while time.monotonic() < end:
            outcomes.append(try_one(Path(folder), draw))
    print(f"{sum(outcomes)} of {len(outcomes)} files were accepted, and the others refused")


if __name__ == "__main__":
    main()
