"""A module's inputs by name, and the variations of them that the checks use."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

Example = Tensor | Sequence[Tensor] | Mapping[str, Tensor]


@dataclass(frozen=True)
class Batch:
    tensors: dict[str, Tensor]
    positional: bool

    @staticmethod
    def of(module: nn.Module, example: Example) -> Batch:
        """Names the example's tensors after the parameters of `forward`, in their order."""
        parameters = inspect.signature(module.forward).parameters.values()
        names = [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        if isinstance(example, Mapping):
            tensors = {name: example[name] for name in [*names, *example] if name in example}
        else:
            values = example if isinstance(example, Sequence) else [example]
            names += [f"args_{i}" for i in range(len(values))]
            tensors = dict(zip(names, values, strict=False))
        for name, tensor in tensors.items():
            if not isinstance(tensor, Tensor) or tensor.ndim == 0:
                raise TypeError(f"input {name!r} must be a tensor with the rows in dimension 0")
            if tensor.is_meta:
                raise ValueError(f"input {name!r} is on the meta device; make it on the CPU")
        rows = {name: len(tensor) for name, tensor in tensors.items()}
        if len(set(rows.values())) != 1 or 0 in rows.values():
            raise ValueError(f"the inputs need the same number of rows, at least one; got {rows}")
        return Batch(tensors, positional=not isinstance(example, Mapping))

    @property
    def rows(self) -> int:
        return len(next(iter(self.tensors.values())))

    def take(self, rows: range) -> Batch:
        """A copy of these rows, wrapping around. No two of its inputs share memory."""
        index = torch.tensor(rows) % self.rows
        tensors = {name: t.detach().cpu()[index].contiguous() for name, t in self.tensors.items()}
        return replace(self, tensors=tensors)

    def copy(self) -> Batch:
        return self.take(range(self.rows))

    def padded(self) -> Batch:
        """A copy in which `attention_mask`, if there is one, hides the end of the first row."""
        batch = self.copy()
        mask = batch.tensors.get("attention_mask")
        if mask is not None and mask.ndim == 2:
            mask[0] = torch.arange(mask.shape[1]) < (mask.shape[1] + 1) // 2
        return batch

    def arguments(self) -> tuple[tuple[Tensor, ...], dict[str, Tensor]]:
        return (tuple(self.tensors.values()), {}) if self.positional else ((), self.tensors)
