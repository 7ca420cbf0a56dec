"""Puts a job's result back into the module."""

import json
from pathlib import Path

from torch import nn

from ._files import StrPath
from ._stock_parts import uncompiled
from ._weights import MODEL, read_weights

_AVERAGED_MODEL = "ema.safetensors"
_OPTIMIZER = "optimizer.safetensors"


def load(module: nn.Module, output: StrPath, *, best: bool = False, ema: bool = False) -> None:
    """Loads trained weights and buffers. Every name and shape must match the module's.

    Args:
        module: Built as the one that was exported, but not on the meta device.
        output: A job's output folder, a checkpoint folder, or a safetensors file.
        best: Take the checkpoint with the best validation from a job's output folder.
        ema: Take the average of the weights that `optimizer.ema` has kept.
    """
    for name, values in [*module.named_parameters(), *module.named_buffers()]:
        if values.is_meta:
            raise ValueError(
                f"{name} is on the meta device, where it cannot take values; "
                "build the module on the CPU or a GPU"
            )
    path = _best_checkpoint(Path(output)) if best else Path(output)
    if ema and (path / _AVERAGED_MODEL).is_file():
        path, ema = path / _AVERAGED_MODEL, False
    elif ema and not (path / "manifest.json").is_file():
        raise ValueError(f"{path} has no average of the weights; train with optimizer.ema")
    weights = read_weights(path / MODEL if path.is_dir() else path)
    module = uncompiled(module)
    state = module.state_dict()
    # A job neither trains nor saves what `get_extra_state` gives.
    kept = {name: value for name, value in state.items() if name.endswith("_extra_state")}
    # A hook on `state_dict` may leave out tensors that the job has saved all the same.
    tensors = {**dict(module.named_parameters()), **dict(module.named_buffers())}
    hidden = {name: weights.pop(name) for name in (weights.keys() & tensors.keys()) - state.keys()}
    module.load_state_dict(weights | kept, strict=True)
    for name, values in hidden.items():
        tensors[name].detach().copy_(values)
    if ema:
        load_average(module, path / _OPTIMIZER)


def load_average(module: nn.Module, path: Path) -> None:
    """Replaces the trained parameters with their averages, from a checkpoint's optimizer state."""
    state = read_weights(path)
    averages = {
        name.removesuffix(".ema"): it for name, it in state.items() if name.endswith(".ema")
    }
    if not averages:
        raise ValueError(f"{path.parent} has no average of the weights; train with optimizer.ema")
    for name, values in averages.items():
        module.get_parameter(name).detach().copy_(values)


def _best_checkpoint(output: Path) -> Path:
    summary = output / "summary.json"
    if not summary.is_file():
        raise FileNotFoundError(
            f"{summary} does not exist; best=True needs the output folder of a finished job"
        )
    best = json.loads(summary.read_text(encoding="utf-8")).get("best")
    if not best or not best.get("checkpoint"):
        raise ValueError(
            f"the job in {output} kept no best checkpoint; give it validation data and "
            "`checkpoint: {keep_best: true}`"
        )
    return output / str(best["checkpoint"])
