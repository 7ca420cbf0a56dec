"""Lets a module whose tensors are on the meta device be traced as if they were on the CPU."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.export import ExportedProgram

from ._errors import ExportError
from ._hugging_face import is_pretrained_model

_CURE = (
    "build the module under accelerate.init_empty_weights(), which puts only parameters on the "
    "meta device, or set that tensor again on the CPU."
)


def has_meta_tensors(module: nn.Module) -> bool:
    return any(tensor.is_meta for tensor in [*module.parameters(), *module.buffers()])


def lacks_values(tensor: Tensor) -> bool:
    return tensor.is_meta or isinstance(tensor, FakeTensor)


@contextmanager
def as_if_on_cpu(module: nn.Module) -> Iterator[None]:
    """Gives the module tensors that claim to be on the CPU but have no memory, so that its code
    takes the same branches as with real ones. Buffers that no file holds get their real values."""
    _check_hooks(module)
    computed = _compute_unsaved_buffers(module)
    fake_mode = FakeTensorMode(allow_non_fake_inputs=True)

    def stand_in(tensor: Tensor) -> Tensor:
        if not tensor.is_meta:
            return tensor
        if tensor in computed:
            return computed[tensor]
        with fake_mode:
            fake = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
            return _like(tensor, fake)

    with _swapped(module, stand_in):
        yield


def check_constants(program: ExportedProgram) -> None:
    for name, constant in program.constants.items():
        if isinstance(constant, Tensor) and lacks_values(constant):
            raise ExportError(_has_no_values(name))


def why_untraceable(module: nn.Module, error: Exception) -> str | None:
    """None unless the trace has met a tensor on the meta device."""
    if "meta" not in str(error):
        return None
    for path, part in module.named_modules():
        for attribute, value in vars(part).items():
            items = value.values() if isinstance(value, dict) else value
            held = items if isinstance(value, list | tuple | dict) else [value]
            if any(isinstance(item, Tensor) and item.is_meta for item in held):
                return _has_no_values(f"{path}.{attribute}".lstrip("."))
    return None


def _has_no_values(name: str) -> str:
    return f"{name} is on the meta device but not in the state_dict, so no file has it; {_CURE}"


def _check_hooks(module: nn.Module) -> None:
    if any(getattr(vars(part).get("_hf_hook"), "offload", False) for part in module.modules()):
        raise ExportError(
            "the module's weights are offloaded by accelerate; build it from its configuration "
            "under torch.device('meta') instead."
        )
    # With real weights, the comparison of gradients shows whether such a hook matters.
    hooked = [name for name, parameter in module.named_parameters() if parameter._backward_hooks]
    hooked += [
        path or "the module"
        for path, part in module.named_modules()
        if part._backward_hooks or part._backward_pre_hooks
    ]
    if hooked:
        raise ExportError(
            f"{hooked[0]} has a hook on its gradient, which torch.export drops; remove it, or use "
            "ordinary operators instead."
        )


def _compute_unsaved_buffers(module: nn.Module) -> dict[Tensor, Tensor]:
    """The values of the non-persistent buffers on the meta device, such as rotary frequencies."""
    computed: dict[Tensor, Tensor] = {}

    def visit(part: nn.Module, prefix: str, model: nn.Module | None) -> None:
        model = part if is_pretrained_model(part) else model
        unsaved = {
            name: buffer
            for name, buffer in part.named_buffers(recurse=False)
            if buffer.is_meta and name in part._non_persistent_buffers_set
        }
        if unsaved:
            # Two results agree only if the buffer was written in full, and not at random.
            first, second = (_initialized(part, unsaved, model, fill) for fill in (0, 1))
            for name, buffer in unsaved.items():
                if lacks_values(first[name]) or not torch.equal(first[name], second[name]):
                    raise ExportError(_has_no_values(prefix + name))
                computed[buffer] = first[name]
        for name, child in part.named_children():
            visit(child, f"{prefix}{name}.", model)

    visit(module, "", None)
    return computed


def _initialized(
    part: nn.Module, buffers: dict[str, Tensor], model: Any, fill: int
) -> dict[str, Tensor]:
    """Fills copies of these buffers of `part`, and has the Hugging Face `model` around it, if there
    is one, compute them as `from_pretrained` does. It can change no other tensor meanwhile."""
    wanted = set(buffers.values())

    def scratch(tensor: Tensor) -> Tensor:
        if tensor in wanted:
            return torch.full(tensor.shape, fill, dtype=tensor.dtype, device="cpu")
        return _like(tensor, torch.empty_like(tensor, device="meta"))

    with _swapped(part, scratch), torch.no_grad():
        if model is not None:
            model._init_weights(part)
        return {name: part.get_buffer(name) for name in buffers}


def _like(original: Tensor, data: Tensor) -> Tensor:
    """`data` as a parameter, if `original` is one."""
    is_parameter = isinstance(original, nn.Parameter)
    return nn.Parameter(data, original.requires_grad) if is_parameter else data


@contextmanager
def _swapped(module: nn.Module, replace: Callable[[Tensor], Tensor]) -> Iterator[None]:
    """Replaces each parameter and buffer for a while. Tied ones stay tied."""
    tables: list[Any] = [t for part in module.modules() for t in (part._parameters, part._buffers)]
    before = [dict(table) for table in tables]
    new = {tensor: replace(tensor) for tensor in [*module.parameters(), *module.buffers()]}
    try:
        for table in tables:
            table.update({name: new[t] for name, t in table.items() if t is not None})
        yield
    finally:
        for table, own in zip(tables, before, strict=True):
            table.update(own)
