"""Tokenizes files on all cores, with a bounded number of records in memory."""

import multiprocessing
import os
import sys
import time
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from .._unequal import RowWriter, end_to_end, writing_rows
from . import JobError, records
from .encoding import Encoded, Encoder, Row

_RECORDS_PER_BLOCK = 256
_SECONDS_BETWEEN_REPORTS = 5
# The forked processes inherit it, which spares sending them the tokenizer.
_shared: list[Encoder] = []


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def _encode(block: list[records.Record]) -> Encoded:
    return _shared[0].encode(block)


def _blocks(all_records: Iterable[records.Record]) -> Iterator[list[records.Record]]:
    block = []
    for record in all_records:
        block.append(record)
        if record.continues or len(block) == _RECORDS_PER_BLOCK:
            yield block
            block = []
    yield block


def _in_parallel(encoder: Encoder, file: Path) -> Iterator[Encoded]:
    _shared[:] = [encoder]
    cores = len(os.sched_getaffinity(0))
    with ProcessPoolExecutor(cores, multiprocessing.get_context("fork")) as pool:
        # This forks before a reader has started threads.
        waiting: deque[Future[Encoded]] = deque([pool.submit(_encode, [])])
        reading = encoder.columns.reading(encoder.task, keeps_all=not encoder.labelled)
        for block in _blocks(records.read(file, reading)):
            waiting.append(pool.submit(_encode, block))
            if len(waiting) > 2 * cores:
                yield waiting.popleft().result()
        yield from (it.result() for it in waiting)


def _with_stream_in_rows(encoder: Encoder, blocks: Iterable[Encoded]) -> Iterator[Encoded]:
    """A row starts with the last token of the one before, which it cannot predict."""
    length = encoder.max_length
    left: list[int] = []
    for block in blocks:
        left += block.stream
        starts = range(0, len(left) - length + 1, length - 1)
        block.rows += [
            dict.fromkeys(("input_ids", "labels"), left[at : at + length]) for at in starts
        ]
        left = left[len(starts) * (length - 1) :]
        yield block
    if len(left) > 1:
        yield Encoded([{"input_ids": left, "labels": left}])


def _append(writer: RowWriter, rows: list[Row]) -> None:
    for name in rows[0] if rows else ():
        values = [row[name] for row in rows]
        writer.append({name: np.array(values)} if name == "y" else end_to_end(name, values))


def write(encoder: Encoder, files: Sequence[Path], path: Path) -> dict[str, Any]:
    """Writes the rows of all `files` to `path`. Returns the counts and places for `describe`."""
    counts: Counter[str] = Counter()
    places: dict[str, str] = {}
    reported = time.monotonic()
    pad = encoder.tokenizer.pad_token_id
    with writing_rows(path, {} if pad is None else {"input_ids": pad}) as writer:
        for file in files:
            for block in _with_stream_in_rows(encoder, _in_parallel(encoder, file)):
                _append(writer, block.rows)
                tokens = sum(len(row["input_ids"]) for row in block.rows)
                counts.update(block.counts, rows=len(block.rows), tokens=tokens)
                places = block.places | places
                if time.monotonic() > reported + _SECONDS_BETWEEN_REPORTS:
                    reported = time.monotonic()
                    say(f"tokenizing {file.name}: {counts['rows']:,} rows so far")
        if counts["rows"] == 0:
            raise JobError(
                f"{files[0]}: has no record with anything to learn within data.max_length"
                if counts["unlabelled"] or counts["empty"]
                else f"{files[0]}: has no records"
            )
    return {"counts": dict(counts), "places": places}


def describe(name: str, report: dict[str, Any], max_length: int) -> None:
    counts, places = report["counts"], report["places"]
    say(f"{name}: {counts['rows']:,} rows of {counts['tokens']:,} tokens")
    for what, text in (
        ("cut", f"rows cut to the max_length of {max_length}"),
        ("unlabelled", "records left out since they have no label to learn"),
        ("empty", "records left out since a text is empty"),
    ):
        if what in places:
            say(f"{name}: {text}: {counts[what]:,}, the first at {places[what]}")
