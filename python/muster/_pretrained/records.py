"""Reads text files of several formats as records, one at a time."""

import csv
import glob
import gzip
import json
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice, takewhile
from pathlib import Path
from typing import Any

from . import JobError

MAX_LINE_CHARACTERS = 16 << 20
# A header is looked for in this many lines.
_LINES_BEFORE_HEADER = 50
_PLAIN_BLOCK_CHARACTERS = 1 << 16
_TOTALS = ("total", "totals", "grand total", "sum")
_FORMATS = {
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "json"),
    **dict.fromkeys((".csv", ".tsv"), "csv"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".txt", ".text", ".md"), "plain"),
}


@dataclass(frozen=True)
class Record:
    # Such as "chats.jsonl: line 7".
    place: str
    # By their names as `normal` gives them.
    fields: dict[str, Any]
    # It is a stretch of running text, and not a whole row.
    continues: bool = False


@dataclass(frozen=True)
class Reading:
    # A table's header is the line that has one of these.
    columns: Sequence[str]
    csv: Mapping[str, Any]
    # The name of plain text, and whether each line of that is a record.
    text: str
    by_line: bool
    # Blank records and totals are kept, so that answers line up with the file.
    keeps_all: bool = False


def normal(name: str) -> str:
    return name.strip().casefold()


def format_of(path: Path) -> str:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix not in _FORMATS:
        raise JobError(
            f"{path}: a job with model.pretrained reads text from .jsonl, .csv, .parquet or .txt "
            "files; rename it, or export the model yourself to train on tensors"
        )
    return _FORMATS[suffix]


def files_of(name: str) -> list[Path]:
    """The file itself, or those of a folder or a pattern, with part-2 before part-10."""
    if "://" in name:
        raise JobError(f"{name}: text is prepared on this machine, so copy it here first")
    path = Path(name)
    if path.is_file():
        return [path]
    found = path.iterdir() if path.is_dir() else map(Path, glob.glob(name))
    files = [it for it in found if not it.name.lower().startswith((".", "_", "readme", "license"))]
    if folder := next((it for it in files if it.is_dir()), None):
        raise JobError(f"{name}: holds the folder {folder.name}; name files, or a pattern of them")
    if not files:
        raise JobError(f"{name}: {'has no files' if path.is_dir() else 'does not exist'}")
    return sorted(files, key=lambda it: re.sub(r"\d+", lambda n: n[0].zfill(20), str(it)))


def read(path: Path, reading: Reading) -> Iterator[Record]:
    kind = format_of(path)
    if kind == "parquet":
        return _parquet(path)
    if kind == "json":
        return _json_lines(path)
    return _table(path, reading) if kind == "csv" else _plain(path, reading)


def _lines(path: Path) -> Iterator[str]:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    number = 0
    try:
        with opener(path, "rt", encoding="utf-8-sig", errors="surrogateescape") as file:
            while line := file.readline(MAX_LINE_CHARACTERS + 1):
                number += 1
                if len(line) > MAX_LINE_CHARACTERS:
                    raise JobError(
                        f"{path}: line {number} is past the limit of {MAX_LINE_CHARACTERS} "
                        "characters; give each record a line of its own"
                    )
                if re.search("[\0\udc80-\udcff]", line):
                    raise JobError(f"{path}: line {number} is not UTF-8; save the file as that")
                yield line
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise JobError(f"{path}: cannot be unzipped after line {number}: {error}") from None


def _record(place: str, fields: Iterable[tuple[str, Any]]) -> Record:
    named: dict[str, Any] = {}
    for name, value in fields:
        if normal(name) in named and normal(name):
            raise JobError(f"{place}: has {name.strip()!r} twice; rename one")
        named[normal(name)] = value
    return Record(place, {name: value for name, value in named.items() if value is not None})


def _json_lines(path: Path) -> Iterator[Record]:
    for number, line in enumerate(_lines(path), 1):
        if not line.strip():
            continue
        place = f"{path}: line {number}"
        if line.lstrip().startswith("["):
            raise JobError(f"{place}: starts a list; write one JSON object on each line instead")
        try:
            fields = json.loads(line)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", "it is too deep or too long")
            raise JobError(f"{place}: is not one whole JSON object: {cause}") from None
        if not isinstance(fields, dict):
            raise JobError(f'{place}: is not an object, such as {{"text": "..."}}')
        yield _record(place, fields.items())


def _parquet(path: Path) -> Iterator[Record]:
    import pyarrow
    from pyarrow import parquet

    open_file: Any = parquet.ParquetFile
    try:
        with open_file(path, page_checksum_verification=True) as file:
            rows = chain.from_iterable(it.to_pylist() for it in file.iter_batches(batch_size=256))
            for number, fields in enumerate(rows):
                yield _record(f"{path}: row {number} (from 0)", fields.items())
    except (pyarrow.ArrowException, OSError) as error:
        raise JobError(f"{path}: cannot be read as Parquet: {error}") from None


def _filled(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    return [normal(it) for it in cells if it.strip()]


def _find_header(path: Path, first: list[str], reading: Reading, usual: str) -> tuple[int, str]:
    """Returns the header's index and the delimiter. A title may be one of the columns' names."""
    delimiters = reading.csv.get("delimiter") or usual + ",;\t|"
    found = []
    for index, line in enumerate(first):
        for delimiter in delimiters:
            cells = _filled(line, delimiter)
            known = len(set(cells) & set(reading.columns))
            above = takewhile(bool, (_filled(it, delimiter) for it in reversed(first[:index])))
            # Below a line as wide as itself, a row that has one such word is data.
            if known > 1 or (known == 1 and all(len(it) < len(cells) for it in above)):
                found.append(((known, -index, len(cells)), index, delimiter))
    if not found:
        raise JobError(
            f"{path}: has no header with the column {' or '.join(reading.columns)}; name the "
            "columns in data.text and data.label, or count the titles in data.csv.skip_rows"
        )
    return max(found, key=lambda it: it[0])[1:]


def _rows(
    path: Path, lines: Iterable[str], before: int, delimiter: str, *, spaced: bool
) -> Iterator[tuple[str, list[str]]]:
    """Yields each row's place and cells. `before` lines of the file come before `lines`."""
    # Without `strict`, a stray quote would swallow the rows after it.
    rows = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=spaced)
    while True:
        place = f"{path}: line {before + rows.line_num + 1}"
        try:
            cells = next(rows, None)
        except csv.Error as error:
            raise JobError(
                f"{place}: has a quote that does not enclose a whole cell ({error}); put the cell "
                "in quotes, and double those inside it"
            ) from None
        if cells is None:
            return
        # Many programs write such files without quoting.
        if delimiter == "\t" and any("\t" in it and "\n" in it for it in cells):
            raise JobError(
                f"{place}: has a quote that encloses tabs and lines, which may be other rows; "
                "save the file as CSV or JSON Lines"
            )
        yield place, cells


def _table(path: Path, reading: Reading) -> Iterator[Record]:
    csv.field_size_limit(MAX_LINE_CHARACTERS)
    skipped = reading.csv.get("skip_rows", 0)
    lines = islice(_lines(path), skipped, None)
    first = list(islice(lines, _LINES_BEFORE_HEADER))
    has_header = reading.csv.get("header", True)
    start, delimiter = (
        0,
        reading.csv.get("delimiter") or ("\t" if ".tsv" in path.name.lower() else ","),
    )
    if has_header:
        start, delimiter = _find_header(path, first, reading, delimiter)
    # A space before a cell is otherwise part of its text.
    spaced = has_header and f"{delimiter} " in first[start]
    rows = _rows(path, chain(first[start:], lines), skipped + start, delimiter, spaced=spaced)
    names = next(rows)[1] if has_header else []
    totals = []
    for place, cells in rows:
        filled = [normal(it) for it in cells if it.strip()]
        if not filled:
            if reading.keeps_all and names and max(len(cells), 1) == len(names):
                yield _record(place, ((name, "") for name in names))
            continue
        if cells == names and len(names) > 1:
            continue
        names = names or [str(it) for it in range(len(cells))]
        if len(cells) != len(names):
            raise JobError(
                f"{place}: has {len(cells)} cells, but the header has {len(names)}; "
                f"put a cell that holds {delimiter!r} in quotes"
            )
        record = _record(place, zip(names, cells, strict=True))
        # Such a row is data only if other rows follow it.
        if not reading.keeps_all and len(names) > 1 and filled[0].rstrip(":") in _TOTALS:
            totals.append(record)
            continue
        yield from totals
        totals.clear()
        yield record


def _plain(path: Path, reading: Reading) -> Iterator[Record]:
    block: list[str] = []
    size, start = 0, 1
    for number, line in enumerate(_lines(path), 1):
        if reading.by_line:
            if line.strip() or reading.keeps_all:
                yield Record(f"{path}: line {number}", {reading.text: line.rstrip("\n")})
            continue
        # No tokenizer joins a line break to the word after it.
        if size >= _PLAIN_BLOCK_CHARACTERS and not line[0].isspace():
            yield Record(f"{path}: line {start}", {reading.text: "".join(block)}, continues=True)
            block, size, start = [], 0, number
        block.append(line)
        size += len(line)
    if "".join(block).strip():
        yield Record(f"{path}: line {start}", {reading.text: "".join(block)}, continues=True)
