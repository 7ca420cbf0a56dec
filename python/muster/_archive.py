"""Writes a traced program under the module's own names, and without what is private."""

from collections.abc import Mapping
from pathlib import Path

import torch
from torch import fx, nn
from torch.export import ExportedProgram


def save(
    program: ExportedProgram, module: nn.Module, path: Path, extra_files: Mapping[str, str]
) -> None:
    """The program cannot be run afterwards."""
    for part in program.graph_module.modules():
        if isinstance(part, fx.GraphModule):
            for node in part.graph.nodes:
                # It has the paths and the code of the exporter's files.
                node.meta.pop("stack_trace", None)
    _use_state_dict_names(program, module)
    torch.export.save(program, path, extra_files={**extra_files, "muster_checked": "1"})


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
