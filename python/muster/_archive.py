"""Writes a traced program under the module's own names, and without what is private."""

import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

import torch
from torch import fx, nn
from torch.export import ExportedProgram

from ._meta import lacks_values
from ._published import PublishedNames


def save(
    program: ExportedProgram,
    module: nn.Module,
    path: Path,
    extra_files: Mapping[str, str],
    published: PublishedNames | None,
) -> None:
    """The program cannot be run afterwards.

    `published` is given for a module from the meta device, and None for one that has been checked.
    """
    for part in program.graph_module.modules():
        if isinstance(part, fx.GraphModule):
            for node in part.graph.nodes:
                # It has the paths and the code of the exporter's files.
                node.meta.pop("stack_trace", None)
    _use_state_dict_names(program, module)
    if published is None:
        marks = {"muster_checked": "1"}
    else:
        # ReadMetaExport in worker/model/archive/archive.cc reads this.
        notes = {"absent": _take_out_absent(program), **asdict(published)}
        marks = {"muster_meta": json.dumps(notes)}
    torch.export.save(program, path, extra_files={**extra_files, **marks})


def _take_out_absent(program: ExportedProgram) -> list[dict[str, object]]:
    """Returns the names and shapes of the tensors without values, and puts empty ones in their
    place. A reader that knows nothing of this then fails, where it would compute with zeros."""
    tied = defaultdict(list)
    for name, tensor in program.state_dict.items():
        if lacks_values(tensor):
            tied[tensor].append(name)
    for tensor, names in tied.items():
        empty = torch.empty(0, dtype=tensor.dtype)
        if isinstance(tensor, nn.Parameter):
            empty = nn.Parameter(empty, tensor.requires_grad)
        program.state_dict.update(dict.fromkeys(names, empty))
    return [{"names": names, "shape": list(tensor.shape)} for tensor, names in tied.items()]


def _use_state_dict_names(program: ExportedProgram, module: nn.Module) -> None:
    """A hook on `state_dict`, as wrappers have, may name a tensor other than its path does."""
    saved = module.state_dict(keep_vars=True)
    by_path = {
        **dict(module.named_parameters(remove_duplicate=False)),
        **dict(module.named_buffers(remove_duplicate=False)),
    }
    free = [name for name in saved if name not in by_path]
    for spec in program.graph_signature.input_specs:
        if spec.target is None or spec.target in saved or spec.target not in program.state_dict:
            continue
        if name := next((n for n in free if saved[n] is by_path.get(spec.target)), None):
            free.remove(name)
            program.state_dict[name] = program.state_dict.pop(spec.target)
            spec.target = name
