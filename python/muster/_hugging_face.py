"""Gives Hugging Face models the outputs that a worker expects, without importing transformers."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn

from ._batch import Batch
from ._patch import replaced
from ._run import mode, run_module

_IGNORED = -100
_EXPERTS = "_experts_implementation_internal"


class _Never:
    """A chance of 0 in `if torch.rand([]) < chance`, a branch that could not be traced."""

    def __gt__(self, draw: Tensor) -> bool:
        return False


def recognizes(module: nn.Module) -> bool:
    """Whether this is a PreTrainedModel, or a PEFT model around one."""
    return is_pretrained_model(unwrapped(module))


def is_pretrained_model(module: nn.Module) -> bool:
    return any(
        base.__name__ == "PreTrainedModel" and base.__module__.startswith("transformers.")
        for base in type(module).__mro__
    )


def is_unmodified(module: nn.Module) -> bool:
    """Whether its `forward`, or that of the model in a PEFT model, is transformers' own."""
    return type(unwrapped(module)).forward.__module__.startswith("transformers.")


def unwrapped(module: nn.Module) -> nn.Module:
    """The model in a PEFT model, or else the module itself."""
    return getattr(module, "get_base_model", lambda: module)()


@contextmanager
def adapted(module: nn.Module, batch: Batch, *, can_run: bool) -> Iterator[None]:
    """Makes the module return (loss, count, logits) or logits. A wrapper would prefix its names.

    Only a run shows whether a model shifts its tokens' labels. So one that cannot run returns no
    count of them, and the worker finds the count in the graph.
    """
    original = module.forward
    shifts = False
    has_count = can_run or _token_labels(batch) is None

    def forward(**inputs: Tensor) -> object:
        output = original(**inputs)
        if not isinstance(output, Mapping):  # A subclass has chosen its own outputs.
            return output
        if "loss" not in output:
            return output["logits"] if "logits" in output else next(iter(output.values()))
        logits = [output["logits"]] if "logits" in output else []
        labels = inputs.get("labels")
        if labels is None or not has_count:
            return output["loss"], *logits
        if labels.is_floating_point():
            return output["loss"], torch.ones(labels.shape[0], dtype=torch.int64).sum(), *logits
        counted = labels != _IGNORED
        # After a slice, torch.export would demand three positions or more.
        count = counted.sum() - counted[..., 0].sum() if shifts else counted.sum()
        return output["loss"], count, *logits

    forward.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in batch.tensors]
    )
    with ExitStack() as stack:
        for part in module.modules():
            config = vars(part).get("config")
            if getattr(config, "use_cache", False):
                stack.enter_context(replaced(config, "use_cache", False))
            if not getattr(config, "return_dict", True):
                stack.enter_context(replaced(config, "return_dict", True))
            # The others call a custom operator, or loop over the experts that happen to be used.
            if getattr(config, _EXPERTS, None) is not None:
                stack.enter_context(replaced(config, _EXPERTS, "batched_mm"))
            if vars(part).get("layerdrop") == 0:
                stack.enter_context(replaced(part, "layerdrop", _Never()))
        stack.enter_context(replaced(module, "forward", forward))
        shifts = can_run and _shifts_labels(module, batch)
        yield


def _shifts_labels(module: nn.Module, batch: Batch) -> bool:
    """A model that shifts has nothing to average when only the first position has a label."""
    probe = batch.copy()
    if (labels := _token_labels(probe)) is None:
        return False
    labels[:, 0], labels[:, 1:] = 0, _IGNORED
    with mode(module, False):
        return bool(run_module(module, probe, backward=False).outputs[0].isnan().all())


def _token_labels(batch: Batch) -> Tensor | None:
    labels = batch.tensors.get("labels")
    if labels is None or labels.is_floating_point() or labels.ndim != 2 or labels.shape[1] < 2:
        return None
    return labels
