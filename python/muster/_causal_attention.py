"""Lets a Hugging Face decoder say `is_causal` while it is traced, as it does when it runs.

When traced, transformers builds a mask instead, which rules out the flash kernel. It does so for
the sake of a cache and of packed sequences, and an export of bare tokens has neither.
"""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from unittest import mock

from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ._batch import Batch


def _needs_no_mask(
    padding_mask: Tensor | None,
    q_length: int,
    kv_length: int,
    q_offset: int,
    kv_offset: int,
    local_attention_size: int | None = None,
) -> bool:
    # A sliding window keeps its mask, since the rows may be longer than the example's.
    hides_more = padding_mask is not None or local_attention_size is not None
    return not hides_more and statically_known_true(q_length == kv_length)


_REPLACEMENTS: dict[str, Callable[..., object]] = {
    "_ignore_causal_mask_sdpa": _needs_no_mask,
    "find_packed_sequence_indices": lambda position_ids: None,
}


@contextmanager
def without_causal_masks(batch: Batch) -> Iterator[None]:
    """Does nothing for other inputs, or if this release of transformers has other functions."""
    masking = sys.modules.get("transformers.masking_utils")
    known = all(
        hasattr(masking, name) and _parameters(getattr(masking, name)) == _parameters(ours)
        for name, ours in _REPLACEMENTS.items()
    )
    with ExitStack() as stack:
        if known and batch.tensors.keys() <= {"input_ids", "labels"}:
            for name, ours in _REPLACEMENTS.items():
                stack.enter_context(mock.patch.object(masking, name, ours))
        yield


def _parameters(function: Callable[..., object]) -> list[str]:
    return list(inspect.signature(function).parameters)
