"""Lets a Hugging Face decoder say `is_causal` while it is traced, as it does when it runs.

When traced, transformers builds a mask instead, which rules out the flash kernel. It does so for
the sake of a cache and of packed sequences, and an export of bare tokens has neither.
"""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any
from unittest import mock

from torch import Tensor, nn
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ._batch import Batch
from ._hugging_face import is_unmodified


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


# Set while positions are known to count from 0 in every row. A worker that lays rows end to end
# keeps their attention apart by itself.
one_sequence_per_row = ContextVar("one_sequence_per_row", default=False)


@contextmanager
def without_causal_masks(module: nn.Module, batch: Batch) -> Iterator[None]:
    """Does nothing for a user's own `forward`, which may pack sequences, nor for other inputs, nor
    if this release of transformers has other functions."""
    masking = sys.modules.get("transformers.masking_utils")
    find_packing: Any = getattr(masking, "find_packed_sequence_indices", None)

    def find_packing_in_tokens(position_ids: Tensor) -> Any:
        unpacked = one_sequence_per_row.get() or statically_known_true(position_ids.stride(0) == 0)
        return None if unpacked else find_packing(position_ids)

    replacements: dict[str, Callable[..., object]] = {
        "_ignore_causal_mask_sdpa": _needs_no_mask,
        "find_packed_sequence_indices": find_packing_in_tokens,
    }
    known = all(
        hasattr(masking, name) and _parameters(getattr(masking, name)) == _parameters(ours)
        for name, ours in replacements.items()
    )
    bare = one_sequence_per_row.get() or batch.tensors.keys() <= {"input_ids", "labels"}
    with ExitStack() as stack:
        if known and is_unmodified(module) and bare:
            for name, ours in replacements.items():
                stack.enter_context(mock.patch.object(masking, name, ours))
        yield


def _parameters(function: Callable[..., object]) -> list[str]:
    return list(inspect.signature(function).parameters)
