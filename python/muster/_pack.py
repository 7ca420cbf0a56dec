"""Writes the safetensors files that a job names in `data`."""

import json
import shutil
import struct
import tempfile
from collections.abc import Iterable, Mapping
from typing import IO, Any, cast

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from safetensors.torch import save_file
from torch import Tensor

from ._files import StrPath, staged
from ._unequal import LENGTHS, padding_metadata

Values = Tensor | ArrayLike

# Room for the header, which is known only at the end. Safetensors allows trailing spaces in it.
_HEADER_BYTES = 248
_BLOCK_TOKENS = 1 << 20


def pack(path: StrPath, padding: Mapping[str, float] | None = None, /, **tensors: Values) -> None:
    """Writes arrays or tensors that have equal numbers of rows.

    The names are those of the model's inputs, and `y` for the labels of a built-in loss. float64 is
    stored as float32, in which models compute.

    The rows of a list may differ in length. A job pads them with -100 if they are labels and
    otherwise with 0, unless `padding` has another value for that name.
    """
    stored = {}
    rows = {}
    for name, values in tensors.items():
        lengths = _unequal_lengths(name, values)
        if lengths is None:
            stored[name] = _as_tensor(name, values)
            rows[name] = len(stored[name])
            continue
        stored[name] = torch.cat([_as_tensor(name, row) for row in cast(Any, values)])
        stored[name + LENGTHS] = torch.tensor(lengths, dtype=torch.int32)
        rows[name] = len(lengths)
    if unknown := set(padding or ()) - set(rows):
        raise ValueError(f"padding: {min(unknown)!r} is not among the tensors {list(rows)}")
    if len(set(rows.values())) != 1 or 0 in rows.values():
        raise ValueError(f"the tensors need the same number of rows, at least one; got {rows}")
    with staged(path) as draft:
        # safetensors makes a private file, which workers under another user could not read.
        draft.touch()
        permissions = draft.stat().st_mode
        save_file(stored, draft, padding_metadata(padding) if padding else None)
        draft.chmod(permissions)


def _as_tensor(name: str, values: Values) -> Tensor:
    if not isinstance(values, Tensor):
        array = np.array(values, order="C")
        if array.dtype.kind not in "biuf":
            raise TypeError(f"{name} holds {array.dtype}; encode it as numbers")
        values = torch.from_numpy(array)
    if values.ndim == 0:
        raise ValueError(f"{name} is a scalar; its first dimension must be the rows")
    dtype = torch.float32 if values.dtype == torch.float64 else values.dtype
    # A copy, because safetensors refuses tensors that share memory.
    return values.detach().to("cpu", dtype, copy=True).contiguous()


def _unequal_lengths(name: str, values: Values) -> list[int] | None:
    if not isinstance(values, list | tuple):
        return None
    if not all(isinstance(row, list | tuple) or getattr(row, "ndim", 0) for row in values):
        return None
    lengths = [len(row) for row in values]
    if 0 in lengths:
        raise ValueError(f"row {lengths.index(0)} of {name} is empty; leave it out")
    return lengths if len(set(lengths)) > 1 else None


def pack_tokens(
    path: StrPath,
    chunks: Iterable[Values | tuple[Values, Values]],
    *,
    vocab_size: int | None = None,
) -> int:
    """Joins sequences of token ids into one stream, and returns its length.

    Only one chunk is in memory at a time. Ids take 16 bits if all of them fit, and otherwise 32.

    Args:
        path: The safetensors file to write.
        chunks: Sequences of ids, or tuples `(ids, mask)`. A token whose mask is false is never a
            label. Nothing is put between chunks.
        vocab_size: If given, an id that is not below it is an error.
    """
    limit = 2**31 if vocab_size is None else min(vocab_size, 2**31)
    count, largest, masked = 0, 0, False
    with (
        staged(path) as draft,
        draft.open("w+b") as file,
        tempfile.TemporaryFile(dir=draft.parent) as masks,
    ):
        start = file.seek(8 + _HEADER_BYTES)
        for number, chunk in enumerate(chunks):
            ids, mask = _read_chunk(chunk, number, limit)
            masked |= mask is not None
            masks.write((np.ones(len(ids), bool) if mask is None else mask).tobytes())
            file.write(ids.tobytes())
            count += len(ids)
            largest = max(largest, int(ids.max(initial=0)))
        if count == 0:
            raise ValueError("there are no tokens to pack")

        dtype, size = ("U16", 2 * count) if largest < 2**16 else ("I32", 4 * count)
        if dtype == "U16":
            _narrow(file, start, count)
        header = {"tokens": {"dtype": dtype, "shape": [count], "data_offsets": [0, size]}}
        if masked:
            masks.seek(0)
            shutil.copyfileobj(masks, file)
            header["mask"] = {
                "dtype": "BOOL",
                "shape": [count],
                "data_offsets": [size, size + count],
            }
        file.seek(0)
        file.write(struct.pack("<Q", _HEADER_BYTES))
        file.write(json.dumps(header).encode().ljust(_HEADER_BYTES))
    return count


def _read_chunk(
    chunk: Any, number: int, limit: int
) -> tuple[NDArray[np.int32], NDArray[np.bool_] | None]:
    mask = None
    if isinstance(chunk, tuple) and len(chunk) == 2 and np.ndim(chunk[0]) > 0:
        chunk, mask = chunk[0], np.asarray(chunk[1]).astype(bool)
    ids = np.asarray(chunk)
    if ids.ndim != 1 or (ids.size and ids.dtype.kind not in "iu"):
        raise TypeError(
            f"chunk {number} must be a sequence of integers, not {ids.dtype} of shape "
            f"{list(ids.shape)}; pass a single sequence as [ids]"
        )
    if mask is not None and mask.shape != ids.shape:
        raise ValueError(f"chunk {number} has {len(ids)} ids but a mask of {list(mask.shape)}")
    for extreme in (int(ids.min(initial=0)), int(ids.max(initial=0))):
        if not 0 <= extreme < limit:
            raise ValueError(f"chunk {number} has id {extreme}, outside 0 to {limit - 1}")
    return ids.astype("<i4"), mask


def _narrow(file: IO[bytes], start: int, count: int) -> None:
    """Rewrites 32-bit ids as 16-bit ones in place, and leaves the position at their end."""
    for first in range(0, count, _BLOCK_TOKENS):
        file.seek(start + 4 * first)
        block = np.frombuffer(file.read(4 * _BLOCK_TOKENS), "<i4")
        file.seek(start + 2 * first)
        file.write(block.astype("<u2").tobytes())
    file.truncate()
