"""Lets PyTorch's own parts be traced, where they look at values only to check or to be faster."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import transformer

from ._patch import replaced


def _trusts_the_hint(mask: Tensor | None, is_causal: bool | None = None, size: Any = None) -> bool:
    """The mask is applied in any case. PyTorch compares it with a causal one to skip that."""
    return is_causal is True


def _cdist_for_any_rows(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str = "") -> Tensor:
    """By default, PyTorch picks one of two formulas by the number of rows."""
    by_products = compute_mode == "use_mm_for_euclid_dist"
    distances: Tensor = torch.ops.aten.cdist(x1, x2, p, 1 if by_products else 2)
    return distances


@contextmanager
def traceable_stock_parts() -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(replaced(transformer, "_detect_is_causal_mask", _trusts_the_hint))
        stack.enter_context(replaced(torch.distributions.Distribution, "_validate_args", False))
        stack.enter_context(replaced(torch, "cdist", _cdist_for_any_rows))
        yield


def uncompiled(module: nn.Module) -> nn.Module:
    """The module behind the result of torch.compile."""
    inner = module._modules.get("_orig_mod")
    return module if inner is None else inner


@contextmanager
def running_eagerly(module: nn.Module) -> Iterator[None]:
    """For parts that were compiled, in place or behind a wrapper. Their names stay as they are."""
    with ExitStack() as stack:
        for part in module.modules():
            stack.enter_context(replaced(part, "_compiled_call_impl", None))
            if uncompiled(part) is not part:
                stack.enter_context(replaced(part, "forward", uncompiled(part).__call__))
        yield
