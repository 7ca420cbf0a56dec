"""Reads a model's tensors from the files that a job has written."""

import json
import math
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor

MODEL = "model.safetensors"
INDEX = "model.safetensors.index.json"


def read_weights(path: Path) -> dict[str, Tensor]:
    """Reads a safetensors file, or the shards or pieces that its folder has in place of it."""
    if path.is_file() and path.name != INDEX:
        return load_file(path)
    folder = path.parent
    is_model = path.name in (MODEL, INDEX)
    files = (
        (_shards_in(folder) or _pieces_in(folder)) if is_model else _pieces_in(folder, path.stem)
    )
    if not files:
        raise FileNotFoundError(
            f"{path} does not exist; name the output of a finished job, or one of its checkpoints"
        )
    return _join(files)


def _shards_in(output: Path) -> list[Path]:
    if not (output / INDEX).is_file():
        return []
    index = json.loads((output / INDEX).read_text(encoding="utf-8"))
    return sorted({output / name for name in index["weight_map"].values()})


def _pieces_in(checkpoint: Path, stem: str = "model") -> list[Path]:
    manifest = checkpoint / "manifest.json"
    if not manifest.is_file():
        return []
    names = [file["name"] for file in json.loads(manifest.read_text(encoding="utf-8"))["files"]]
    pattern = re.escape(stem) + r"\.\d+\.safetensors"
    files = [checkpoint / it for it in names if re.fullmatch(pattern, it)]
    for name in names if stem == "model" else []:
        # Checkpoints share these, and have links to them only on a disk that allows it.
        if frozen := re.fullmatch(r"(frozen-[^/]+)\.\d+\.safetensors", name):
            shared = checkpoint.resolve().parent / frozen[1] / name
            files.append(shared if shared.is_file() else checkpoint / name)
    return files


def _join(files: Sequence[Path]) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = {}
    missing: Counter[str] = Counter()
    for path in files:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
        for key, values in load_file(path).items():
            if f"piece:{key}" not in metadata:
                tensors[key] = values
                continue
            place = json.loads(metadata[f"piece:{key}"])
            name, begin = place["names"][0], place["begin"]
            if name not in tensors:
                tensors |= dict.fromkeys(place["names"], values.new_empty(place["shape"]))
                missing[name] = math.prod(place["shape"])
            tensors[name].view(-1)[begin : begin + len(values)] = values
            missing[name] -= len(values)
    for name, count in missing.items():
        if count != 0:
            raise ValueError(f"{files[0].parent}: the pieces of {name} do not fit its shape")
    return tensors
