"""Turns a dict, a path, or a module with its tensors into arguments for the program `muster`."""

from __future__ import annotations

import json
import os
import re
import secrets
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ._batch import Batch
from ._export import export
from ._files import StrPath
from ._pack import Values, _as_tensor, pack
from ._stock_parts import uncompiled

JobLike = Mapping[str, Any] | StrPath | nn.Module
Array = Tensor | NDArray[Any]
Inputs = Array | tuple[Array, ...] | Mapping[str, Array]

_EXAMPLE_ROWS = 4


@dataclass(frozen=True)
class JobSource:
    arguments: list[str]
    stdin: str = ""


@contextmanager
def job_source(
    job: JobLike, inputs: Inputs | None, labels: Values | None, fields: Mapping[str, Any]
) -> Iterator[JobSource]:
    """A module and its tensors are in temporary files until the block ends."""
    if isinstance(job, nn.Module):
        with tempfile.TemporaryDirectory(prefix="muster-") as folder:
            yield JobSource(["-"], to_json(_export_job(job, inputs, labels, fields, Path(folder))))
        return
    if inputs is not None or labels is not None:
        raise TypeError("tensors go with a module; a job names its files in data.train")
    settings = [f"--set={key}={to_json(value)}" for key, value in fields.items()]
    if isinstance(job, Mapping):
        yield JobSource(["-", *settings], to_json({"name": _new_name("job"), **job}))
    else:
        # A relative path could pass for a flag.
        yield JobSource([str(Path(job).absolute()), *settings])


def to_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=_plain)


def _plain(value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a job holds numbers, text, paths, lists and dicts, not {value!r}")


def _new_name(stem: str) -> str:
    """Running a notebook's cell again then neither fails nor replaces a result."""
    return f"{re.sub(r'[^a-z0-9]', '', stem.lower())[:40] or 'job'}-{secrets.token_hex(3)}"


def _export_job(
    module: nn.Module,
    inputs: Inputs | None,
    labels: Values | None,
    fields: Mapping[str, Any],
    folder: Path,
) -> dict[str, Any]:
    spec = {"name": _new_name(type(uncompiled(module)).__name__), **fields}
    if inputs is None:
        raise TypeError("a module needs its inputs, as in (module, x, y, loss='mse')")
    if "loss" not in spec:
        raise TypeError(
            "a module needs loss='cross_entropy', 'mse' or 'binary_cross_entropy', or "
            "loss='model' if it returns its own"
        )
    data = spec["data"] = dict(spec.get("data", {}))
    model = spec["model"] = dict(spec.get("model", {}))
    if data.get("standardize"):
        raise ValueError(
            "data.standardize: the module would get weights for inputs and labels on another "
            "scale than yours; scale the tensors yourself"
        )
    if not isinstance(spec["loss"], str):
        raise TypeError("loss: is 'cross_entropy', 'mse', 'binary_cross_entropy' or 'model'")
    if "train" in data:
        raise TypeError("data.train: the tensors take its place")

    data["train"] = folder / "train.safetensors"
    example = _pack_rows(module, inputs, labels, data["train"])
    if (validation := spec.pop("validation", None)) is not None:
        if labels is not None and not (isinstance(validation, Sequence) and len(validation) == 2):
            raise TypeError("validation: must be a pair (inputs, labels)")
        data["validation"] = folder / "validation.safetensors"
        held_inputs, held_labels = (validation, None) if labels is None else validation
        _pack_rows(module, held_inputs, held_labels, data["validation"])

    model["exported"] = {**model.get("exported", {}), "path": folder / "model.pt2"}
    export(
        module,
        example.arguments()[0] if example.positional else example.tensors,
        model["exported"]["path"],
        keep_modes=bool(model["exported"].get("allow_eval_mode")),
    )
    return spec


def _pack_rows(module: nn.Module, inputs: Inputs, labels: Values | None, path: Path) -> Batch:
    """Returns the first few rows of the inputs."""
    tensors: Any
    if isinstance(inputs, Mapping):
        tensors = {name: _tensor(name, values) for name, values in inputs.items()}
    elif isinstance(inputs, tuple):
        tensors = [_tensor("an input", values) for values in inputs]
    else:
        tensors = _tensor("the input", inputs)
    batch = Batch.of(uncompiled(module), tensors)
    if labels is not None and "y" in batch.tensors:
        raise ValueError("the labels are stored as y, so give forward's parameter y another name")
    pack(path, **batch.tensors, **({} if labels is None else {"y": labels}))
    return batch.take(range(min(batch.rows, _EXAMPLE_ROWS)))


def _tensor(name: str, values: Any) -> Tensor:
    """Makes no copy of a tensor that a model can take as it is."""
    is_fit = isinstance(values, Tensor) and values.dtype != torch.float64
    return values if is_fit else _as_tensor(name, values)
