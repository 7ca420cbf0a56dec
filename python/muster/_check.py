"""Finds out whether an export would train as the module does."""

import math
from collections.abc import Mapping
from typing import Any, cast

import torch
from torch import Tensor, fx, nn
from torch.export import ExportedProgram

from ._batch import Batch
from ._causes import operator_nodes, why_gradients_differ
from ._errors import ExportError
from ._run import EVALUATION, Result, mode, run_module, run_program

# Shares of a tensor's largest value. A module may pick other kernels when it is not being traced,
# which changes results by about 1e-6, and sums over many rows by more.
_OUTPUT_TOLERANCE = 1e-4
_GRADIENT_TOLERANCE = 1e-3
# A gradient that is zero in theory, like that of attention's key bias, is all rounding. Differences
# below this share of the model's largest gradient do not count.
_GRADIENT_FLOOR = 1e-6
# In a half-width type, other kernels round otherwise in every layer. So there the shares are these
# multiples of its epsilon.
_HALF_WIDTH_OUTPUT_STEPS = 8
_HALF_WIDTH_GRADIENT_STEPS = 32


def check_program(program: ExportedProgram, module: nn.Module, batch: Batch) -> None:
    """Compares the two on the example, on one row more with padding, and on a single row."""
    for trial in (batch, batch.take(range(batch.rows + 1)).padded(), batch.take(range(1))):
        try:
            expected = run_module(module, trial)
        except (ValueError, RuntimeError, IndexError):
            if trial.rows == 1:  # As BatchNorm1d refuses it.
                continue
            raise
        if not expected.outputs or not expected.outputs[0].is_floating_point():
            raise ExportError("the module must return logits, or its mean loss, first")
        if problem := _difference(module, expected, run_program(program, module, trial)):
            raise ExportError(f"on a batch of {trial.rows}, {problem}")


def flipping_evaluates(
    program: ExportedProgram, evaluation: ExportedProgram, module: nn.Module, batch: Batch
) -> bool:
    """Whether the worker's way to turn the training graph into evaluation mode is right.

    Equal results on the example prove nothing about a branch that changes few rows.
    """
    if _flipped_operators(program) != _flipped_operators(evaluation):
        return False
    if any(map(_still_draws, operator_nodes(program))):
        return False
    with mode(module, False):
        expected = run_module(module, batch)
    actual = run_program(program, module, batch, flipped=True)
    for name, buffer in actual.buffers.items():
        if name.endswith("num_batches_tracked"):  # The worker skips these increments.
            actual.buffers[name] = expected.buffers[name]
        elif buffer._version:  # Written to, if only with the same values, as by spectral norm.
            return False
    return _difference(module, expected, actual) is None


def _arguments(node: fx.Node) -> dict[str, object]:
    """With their defaults. Empty for all but ATen's operators."""
    if not isinstance(node.target, torch._ops.OpOverload):
        return {}
    declared = node.target._schema.arguments
    given = {a.name: value for a, value in zip(declared, node.args, strict=False)}
    return {a.name: a.default_value for a in declared} | given | dict(node.kwargs)


def _still_draws(node: fx.Node) -> bool:
    is_random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
    return is_random and EVALUATION.keys().isdisjoint(_arguments(node))


def _flipped_operators(program: ExportedProgram) -> list[object]:
    """Each with its constants, apart from what evaluation turns off."""
    operators: list[object] = []
    for node in operator_nodes(program):
        arguments = _arguments(node)
        counts_batches = str(arguments.get("self")).endswith("num_batches_tracked")
        # With dropout, attention lays its result out in another way.
        is_identity = any(name in str(node.target) for name in ("dropout", "contiguous"))
        if not arguments or counts_batches or is_identity:
            continue
        kept = [value for name, value in arguments.items() if name not in EVALUATION]
        operators.append((node.target, repr(fx.node.map_arg(cast(Any, kept), lambda _: None))))
    return operators


def _epsilon(module: nn.Module) -> float:
    types = {p.dtype for p in module.parameters() if p.is_floating_point()}
    return max(torch.finfo(dtype).eps for dtype in types)


def check_count(module: nn.Module, batch: Batch) -> None:
    """If the module returns a loss and a count, two unequal parts must add up to the whole."""

    def outputs(rows: range, seed: int = 0) -> list[Tensor]:
        with mode(module, False):
            return run_module(module, batch.take(rows), seed=seed, backward=False).outputs[:2]

    def total(loss: Tensor, count: Tensor) -> float:
        return float(loss) * float(count) if count else 0.0

    whole = outputs(range(5))
    if [output.ndim for output in whole] != [0, 0]:
        return
    if not torch.equal(whole[0], outputs(range(5), seed=1)[0]):
        return  # A random loss does not add up in any case.
    parts = total(*outputs(range(2))) + total(*outputs(range(2, 5)))
    if not math.isclose(parts, total(*whole), rel_tol=max(2e-5, _epsilon(module)), abs_tol=1e-6):
        raise ExportError(
            f"the loss is not a mean over the count: loss times count is {total(*whole):.7g} for "
            f"a batch, but {parts:.7g} summed over two parts of it. Have forward return the loss "
            "and the count that it is a mean of, or the loss alone."
        )


def _difference(module: nn.Module, expected: Result, actual: Result) -> str | None:
    def numbered(result: Result) -> dict[str, Tensor]:
        return {f"output {i}": output for i, output in enumerate(result.outputs)}

    epsilon = _epsilon(module)
    share = max(_OUTPUT_TOLERANCE, _HALF_WIDTH_OUTPUT_STEPS * epsilon)
    if found := _unequal(
        numbered(expected) | expected.buffers, numbered(actual) | actual.buffers, share
    ):
        return (
            f"the export differs from the module in {found}. Tracing fixes whatever forward "
            "decides in Python, such as counters, flags and random numbers; use tensors for those."
        )
    share = max(_GRADIENT_TOLERANCE, _HALF_WIDTH_GRADIENT_STEPS * epsilon)
    largest = max(map(_largest, expected.gradients.values()), default=0.0)
    floor = max(_GRADIENT_FLOOR, epsilon) * largest
    if found := _unequal(expected.gradients, actual.gradients, share, floor):
        cause = why_gradients_differ(module)
        return f"the export differs from the module in the gradient of {found}. {cause}"
    return None


def _unequal(
    expected: Mapping[str, Tensor], actual: Mapping[str, Tensor], share: float, floor: float = 0.0
) -> str:
    """Lists the names whose tensors differ."""

    def same(name: str) -> bool:
        a, b = expected.get(name), actual.get(name)
        if a is None or b is None or (a.shape, a.dtype) != (b.shape, b.dtype):
            return False
        if not a.is_floating_point():
            return torch.equal(a, b)
        return torch.allclose(a, b, rtol=0, atol=share * _largest(a) + floor, equal_nan=True)

    names = [name for name in {**expected, **actual} if not same(name)]
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")


def _largest(tensor: Tensor) -> float:
    return float(tensor.nan_to_num(0, 0, 0).abs().max()) if tensor.numel() else 0.0
