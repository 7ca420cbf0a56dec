"""Finds out whether an export would train as the module does."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram

from ._batch import Batch
from ._run import Result, mode, run_module, run_program

# Shares of a tensor's largest value. A module may pick other kernels when it is not being traced,
# which changes results by about 1e-6, and sums over many rows by more.
_OUTPUT_TOLERANCE = 1e-4
_GRADIENT_TOLERANCE = 1e-3
# A gradient that is zero in theory, like that of attention's key bias, is all rounding. Differences
# below this share of the model's largest gradient do not count.
_GRADIENT_FLOOR = 1e-6


class ExportError(ValueError):
    """The module cannot be exported so that it trains as it does in PyTorch."""


def check_module(module: nn.Module) -> None:
    for name, tensor in [*module.named_parameters(), *module.named_buffers()]:
        if tensor.device.type != "cpu":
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
        if problem := _difference(expected, run_program(program, module, trial)):
            raise ExportError(f"on a batch of {trial.rows}, {problem}")


def flipping_evaluates(program: ExportedProgram, module: nn.Module, batch: Batch) -> bool:
    """Whether the worker's way to turn the training graph into evaluation mode is right."""
    with mode(module, False):
        expected = run_module(module, batch)
    actual = run_program(program, module, batch, flipped=True)
    for name, buffer in actual.buffers.items():
        if name.endswith("num_batches_tracked"):  # The worker skips these increments.
            actual.buffers[name] = expected.buffers[name]
        elif buffer._version:  # Written to, if only with the same values, as by spectral norm.
            return False
    return _difference(expected, actual) is None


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
    if not math.isclose(parts, total(*whole), rel_tol=2e-5, abs_tol=1e-6):
        raise ExportError(
            f"the loss is not a mean over the count: loss times count is {total(*whole):.7g} for "
            f"a batch, but {parts:.7g} summed over two parts of it. Have forward return the loss "
            "and the count that it is a mean of, or the loss alone to weight it by rows."
        )


def _difference(expected: Result, actual: Result) -> str | None:
    def numbered(result: Result) -> dict[str, Tensor]:
        return {f"output {i}": output for i, output in enumerate(result.outputs)}

    if found := _unequal(
        numbered(expected) | expected.buffers, numbered(actual) | actual.buffers, _OUTPUT_TOLERANCE
    ):
        return (
            f"the export differs from the module in {found}. Tracing fixes whatever forward "
            "decides in Python, such as counters, flags and random numbers; use tensors for those."
        )
    floor = _GRADIENT_FLOOR * max(map(_largest, expected.gradients.values()), default=0.0)
    if found := _unequal(expected.gradients, actual.gradients, _GRADIENT_TOLERANCE, floor):
        return (
            f"the export differs from the module in the gradient of {found}. torch.export drops "
            "hooks on gradients and the backward of a custom autograd.Function; use ordinary "
            "operators instead, as in `x + (x.round() - x).detach()`."
        )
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
