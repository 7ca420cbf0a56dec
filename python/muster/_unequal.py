"""Writes rows of unequal length. worker/data/tensors/unequal_rows.cc reads them.

A tensor NAME has the rows end to end, and NAME.lengths says how long each is.
"""

import json
import shutil
import struct
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from ._files import staged

LENGTHS = ".lengths"


def padding_metadata(padding: Mapping[str, float]) -> dict[str, str]:
    return {f"padding:{name}": repr(value) for name, value in padding.items()}


class RowWriter:
    """Collects integer tensors block by block, in files of their own."""

    def __init__(self, stack: ExitStack, folder: Path) -> None:
        self._stack, self._folder = stack, folder
        self._parts: dict[str, IO[bytes]] = {}

    def append(self, tensors: Mapping[str, NDArray[Any]]) -> None:
        for name, values in tensors.items():
            if name not in self._parts:
                part = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
                self._parts[name] = self._stack.enter_context(part)
            self._parts[name].write(values.astype("<i4").tobytes())

    def join(self, path: Path, metadata: Mapping[str, str]) -> None:
        header: dict[str, object] = {"__metadata__": dict(metadata)}
        end = 0
        for name, part in self._parts.items():
            size = part.tell()
            header[name] = {"dtype": "I32", "shape": [size // 4], "data_offsets": [end, end + size]}
            end += size
        text = json.dumps(header).encode()
        text += b" " * (-len(text) % 8)
        with path.open("wb") as file:
            file.write(struct.pack("<Q", len(text)) + text)
            for part in self._parts.values():
                part.seek(0)
                shutil.copyfileobj(part, file)


@contextmanager
def writing_rows(path: Path, padding: Mapping[str, float]) -> Iterator[RowWriter]:
    with staged(path) as draft, ExitStack() as stack:
        writer = RowWriter(stack, draft.parent)
        yield writer
        writer.join(draft, padding_metadata(padding))


def end_to_end(name: str, rows: list[list[int]]) -> dict[str, NDArray[np.int32]]:
    values = np.fromiter((token for row in rows for token in row), np.int32)
    return {name: values, name + LENGTHS: np.array([len(row) for row in rows], np.int32)}
