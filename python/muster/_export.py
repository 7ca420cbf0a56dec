"""Turns a module into the archive that a job names in `model.exported.path`."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.export import Dim, ExportedProgram

from . import _archive, _hugging_face, _meta
from ._batch import Batch, Example
from ._causal_attention import without_causal_masks
from ._causes import check_module, check_operators, why_untraceable
from ._check import check_count, check_program, flipping_evaluates
from ._errors import ExportError
from ._files import StrPath, staged
from ._published import published_names
from ._run import mode
from ._stock_parts import running_eagerly, traceable_stock_parts, uncompiled

Dynamic = Sequence[int] | Mapping[str, Sequence[int]]


def export(
    module: nn.Module,
    example: Example,
    path: StrPath,
    *,
    dynamic: Dynamic = (),
    keep_modes: bool = False,
) -> None:
    """Exports `module` for training, after checking that the export trains as it does.

    The module and the random generator are left as they were. If the module's code depends on
    `self.training`, an evaluation graph is written too, as STEM.eval.pt2 beside `path`.

    Tensors on the meta device are left out, and the job reads them from `model.initial_weights`.
    Such a module cannot run, so the export is not compared with it, and always has an evaluation
    graph.

    Args:
        module: Returns logits first, or else its mean loss and optionally the count that it is a
            mean of. A Hugging Face model is adapted: to its loss if the example has `labels`, and
            otherwise to its logits.
        example: A few rows for `forward`: a tensor, a tuple of them, or a dict of keyword tensors.
        path: The archive to write, such as "model.pt2".
        dynamic: Dimensions that may vary besides the rows: `[1]` for dimension 1 of every input
            that has one, or `{"input_ids": [1]}` to choose by input.
        keep_modes: Export each submodule in the mode that it is in, as for frozen BatchNorm,
            instead of calling `module.train()`.

    Raises:
        ExportError: The export would not train as the module does. Nothing has been written.
    """
    path = Path(path)
    module = uncompiled(module)
    batch = Batch.of(module, example)
    # torch.export takes a size of 1 for a constant.
    batch = batch.take(range(max(batch.rows, 2)))
    shapes = _dynamic_dimensions(batch, dynamic)

    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(devices=[]))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(mode(module, None if keep_modes else True))
        stack.enter_context(running_eagerly(module))
        check_module(module)
        can_run = not _meta.has_meta_tensors(module)
        published = None if can_run else published_names(module)
        if not can_run:
            stack.enter_context(_meta.as_if_on_cpu(module))
        if _hugging_face.recognizes(module):
            batch = replace(batch, positional=False)
            stack.enter_context(_hugging_face.adapted(module, batch, can_run=can_run))
        elif can_run:
            check_count(module, batch.padded())
        training = _trace(module, batch, shapes)
        if can_run:
            check_program(training, module, batch)

        draft = stack.enter_context(staged(path))
        extra_files = {}
        with mode(module, False):
            evaluation = _trace(module, batch, shapes)
            if not can_run or not flipping_evaluates(training, evaluation, module, batch):
                if can_run:
                    check_program(evaluation, module, batch)
                beside = path.with_name(f"{path.stem}.eval.pt2")
                second = stack.enter_context(staged(beside))
                _archive.save(evaluation, module, second, {}, published)
                extra_files["muster_evaluation"] = beside.name
        _archive.save(training, module, draft, extra_files, published)


def _dynamic_dimensions(batch: Batch, dynamic: Dynamic) -> dict[str, dict[int, Any]]:
    if not isinstance(dynamic, Mapping):
        most = max(tensor.ndim for tensor in batch.tensors.values())
        if any(not 0 <= d < most for d in dynamic):
            raise ValueError(f"dynamic: {list(dynamic)} names a dimension that no input has")
        dynamic = {name: [d for d in dynamic if d < t.ndim] for name, t in batch.tensors.items()}
    rows = Dim("rows")
    shapes: dict[str, dict[int, Any]] = {name: {0: rows} for name in batch.tensors}
    for name, dimensions in dynamic.items():
        if name not in shapes:
            raise ValueError(f"dynamic: {name!r} is not among the inputs {list(shapes)}")
        shape = batch.tensors[name].shape
        for d in set(dimensions) - {0}:
            if not 0 < d < len(shape) or shape[d] < 2:
                raise ValueError(
                    f"dynamic: {name!r} has shape {list(shape)}, but needs a size of at least 2 "
                    f"in dimension {d}"
                )
            # Unlike a named Dim, this finds the model's own limits, such as its longest sequence.
            shapes[name][d] = Dim.DYNAMIC
    return shapes


def _trace(module: nn.Module, batch: Batch, shapes: dict[str, dict[int, Any]]) -> ExportedProgram:
    """Exports the module in its present mode."""
    args, kwargs = batch.arguments()
    collection: Any = torch.export.ShapesCollection()
    for name, tensor in batch.tensors.items():
        collection[tensor] = shapes[name]
    try:
        with (
            warnings.catch_warnings(),
            without_causal_masks(module, batch),
            traceable_stock_parts(),
        ):
            # Every recurrent layer causes this one, by caching a list of its own weights.
            warnings.filterwarnings("ignore", r"The tensor attributes? \S*_flat_weights")
            program = torch.export.export(module, args, kwargs, dynamic_shapes=collection)
    except Exception as error:
        cause = _meta.why_untraceable(module, error) or why_untraceable(error)
        raise ExportError(
            f"torch.export cannot trace the module. {cause} PyTorch says: {error}"
        ) from error
    # They would be pickled, and may be private.
    program.example_inputs = None
    _restore_case(program, batch)
    check_operators(program)
    _meta.check_constants(program)
    return program


def _restore_case(program: ExportedProgram, batch: Batch) -> None:
    """torch.export calls an input `X` "x", and the worker looks for data of that name."""
    specs = [spec for spec in program.graph_signature.input_specs if spec.target is None]
    for spec, name in zip(specs, batch.tensors, strict=True):
        nodes = {node.name: node for node in program.graph.nodes}
        if name not in nodes and name.isidentifier():
            node = nodes[spec.arg.name]
            node.name = node.target = spec.arg.name = name
    program.graph_module.recompile()
