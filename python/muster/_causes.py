"""Refuses modules that a worker could not train, and names the habit that is the cause."""

import traceback
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from importlib import resources

import torch
from torch import Tensor, fx, nn
from torch.export import ExportedProgram

from ._errors import ExportError

_BLOCKS = ("cond", "wrap_with_set_grad_enabled", "wrap_with_autocast")


def check_module(module: nn.Module) -> None:
    for name, tensor in [*module.named_parameters(), *module.named_buffers()]:
        if tensor.device.type not in ("cpu", "meta"):
            raise ExportError(
                f"{name} is on {tensor.device}; call .cpu() on the module. "
                "The workers move it to their own devices."
            )
        if tensor.requires_grad and tensor.dtype != torch.float32:
            raise ExportError(
                f"{name} is {tensor.dtype}, but trainable parameters must be float32; call "
                ".float() on the module, and set `precision: bfloat16` in the job to compute in "
                "half the width."
            )
    if not any(parameter.requires_grad for parameter in module.parameters()):
        raise ExportError("the module has no parameter that requires a gradient")
    _check_memory_apart(module)
    for name, part in module.named_modules():
        if isinstance(part, nn.Embedding | nn.EmbeddingBag) and part.max_norm is not None:
            raise ExportError(
                f"{name} has max_norm, which changes its weight in the forward pass; remove it, "
                "and limit the norm of its output instead."
            )
        averages = isinstance(part, nn.modules.batchnorm._BatchNorm) and part.momentum is None
        if averages and part.training and part.track_running_stats:
            raise ExportError(
                f"{name} has momentum=None, for which PyTorch counts the batches in Python; give "
                "it a momentum, such as 0.1."
            )


def _check_memory_apart(module: nn.Module) -> None:
    tensors = [*module.named_parameters(), *module.named_buffers()]
    _check_spans_apart([(name, t) for name, t in tensors if not t.is_meta])
    # On the meta device, every storage starts at address 0.
    by_storage = defaultdict(list)
    for name, t in tensors:
        if t.is_meta:
            by_storage[t.untyped_storage()._cdata].append((name, t))
    for views in by_storage.values():
        _check_spans_apart(views, " After init_empty_weights(), call the model's tie_weights().")


def _check_spans_apart(tensors: Sequence[tuple[str, Tensor]], hint: str = "") -> None:
    spans = []
    for name, t in tensors:
        if t.numel() and t.layout == torch.strided:
            last = sum((size - 1) * step for size, step in zip(t.shape, t.stride(), strict=True))
            end = t.data_ptr() + (last + 1) * t.element_size()
            spans.append((t.data_ptr(), end, name, t.requires_grad))
    spans.sort()
    for index, (_, end, name, trained) in enumerate(spans):
        for start, _, other, other_trained in spans[index + 1 :]:
            if start >= end:
                break
            if trained or other_trained:
                raise ExportError(
                    f"{name} and {other} are two tensors that share memory; to tie them, keep one "
                    "parameter and take its view in forward, as in F.linear(x, weight.t()), or "
                    f"else clone one.{hint}"
                )


def operator_nodes(program: ExportedProgram) -> Iterator[fx.Node]:
    """Those of subgraphs too."""
    for part in program.graph_module.modules():
        if isinstance(part, fx.GraphModule):
            yield from (node for node in part.graph.nodes if node.op == "call_function")


def check_operators(program: ExportedProgram) -> None:
    lines = resources.files(__package__).joinpath("operators.txt").read_text("utf-8").splitlines()
    allowed = {name for line in lines if not line.startswith("#") for name in line.split()}
    for node in operator_nodes(program):
        if isinstance(node.target, torch._ops.OpOverload):
            space, name = node.target._schema.name.split("::")
            if space == "aten" and allowed & {name, name.removesuffix("_")}:
                continue
        elif (
            not isinstance(node.target, torch._ops.HigherOrderOperator)
            or node.target.name() in _BLOCKS
        ):
            continue
        paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values() if path]
        place = f" in {paths[-1]}" if paths else ""
        raise ExportError(
            f"the operator {node.target}{place} is not on Muster's list; write that part of the "
            "model with other operators."
        )


def why_untraceable(error: Exception) -> str:
    if "fake tensor" in str(error) and "constant" in str(error):
        return (
            "Its forward must not use a parameter's .data, nor keep a result in an attribute; use "
            ".detach(), clamp the weight in the formula, or register a buffer."
        )
    files = [frame.filename for frame in traceback.extract_tb(error.__traceback__)]
    if any("/torch/distributions/" in file for file in files):
        return "Give its distributions validate_args=False."
    return (
        "Its forward must take any number of rows and any size in a dynamic dimension, and must "
        "not branch on the values of tensors."
    )


def why_gradients_differ(module: nn.Module) -> str:
    names = {id(parameter): name for name, parameter in module.named_parameters()}
    for path, part in module.named_modules():
        for attribute, value in vars(part).items():
            items = value.values() if isinstance(value, Mapping) else value
            if attribute.startswith("_") or not isinstance(value, list | tuple | Mapping):
                continue
            if held := [names[id(t)] for t in items if isinstance(t, Tensor) and id(t) in names]:
                return (
                    f"{path}.{attribute}".lstrip(".") + f" holds {held[0]} in a Python list or "
                    "dict, from which torch.export takes a fixed copy; use the module's "
                    "attribute, or an nn.ParameterList."
                )
    return (
        "torch.export drops hooks on gradients and the backward of a custom autograd.Function, "
        "which reentrant checkpointing is too; use ordinary operators instead, as in "
        "`x + (x.round() - x).detach()`, and `model.recompute` in the job."
    )
