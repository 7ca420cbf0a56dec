"""The names that a module's tensors have in the checkpoint that was published for it."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ._errors import ExportError
from ._hugging_face import is_pretrained_model, unwrapped

# Older checkpoints have these buffers, which models now compute.
_NO_LONGER_SAVED = ["rotary_emb.inv_freq", ".position_ids"]
_OLD_SUFFIXES = {"LayerNorm.weight": "LayerNorm.gamma", "LayerNorm.bias": "LayerNorm.beta"}


@dataclass(frozen=True)
class PublishedNames:
    # The other names that a tensor may have in a file, by its name in the module.
    aliases: dict[str, list[str]]
    # A file's tensor that the module lacks is harmless if its name contains one of these.
    ignored: list[str]


def published_names(module: nn.Module) -> PublishedNames:
    """Undoes the renaming by PEFT, and adds the names that `from_pretrained` would accept too."""
    base = unwrapped(module)
    plain = dict(_without_adapters(base, ""))
    names_of = defaultdict(list)
    for name, (tensor, *_) in plain.items():
        names_of[tensor].append(name)
    variants = _variants(base, {name: tensors[0] for name, tensors in plain.items()})
    found: dict[Tensor, list[str]] = {}
    for original, *copies in plain.values():
        # A file has a tied tensor under only one of its names.
        names = [variant for name in names_of[original] for variant in variants[name]]
        found |= dict.fromkeys([original, *copies], names)
    state = module.state_dict(keep_vars=True)
    aliases = {
        name: [alias for alias in found.get(tensor, []) if alias not in state]
        for name, tensor in state.items()
        if isinstance(tensor, Tensor)
    }
    return PublishedNames({name: it for name, it in aliases.items() if it}, _ignored(base))


def _without_adapters(part: Any, prefix: str) -> Iterator[tuple[str, list[Tensor]]]:
    """Yields the names from before PEFT, each with its tensor and PEFT's trainable copies of it."""
    is_wrapper = any(base.__module__.startswith("peft.") for base in type(part).__mro__)
    if is_wrapper and "base_layer" in part._modules:
        yield from _without_adapters(part.base_layer, prefix)
    elif is_wrapper and "modules_to_save" in part._modules:
        copies = [dict(_without_adapters(copy, prefix)) for copy in part.modules_to_save.values()]
        for name, tensors in _without_adapters(part.original_module, prefix):
            yield name, tensors + [t for copy in copies for t in copy.get(name, [])]
    else:
        for name, tensor in (part._parameters | part._buffers).items():
            if tensor is not None and name not in part._non_persistent_buffers_set:
                yield prefix + name, [tensor]
        for name, child in part._modules.items():
            if child is not None:
                yield from _without_adapters(child, f"{prefix}{name}.")


def _variants(model: Any, tensors: dict[str, Tensor]) -> dict[str, list[str]]:
    """The spellings of each name, apart from those that could mean two tensors."""
    if not is_pretrained_model(model):
        return {name: [name] for name in tensors}
    saved_as = _renamed_on_saving(model, tensors)
    prefix = f"{model.base_model_prefix}."
    has_head = model.base_model is not model
    spellings = {}
    meanings = defaultdict(set)
    for name, tensor in tensors.items():
        names = [name, saved_as.get(name, name)]
        # A checkpoint may be that of the model without its head, or the other way around.
        names += [it.removeprefix(prefix) if has_head else prefix + it for it in names]
        for new, old in _OLD_SUFFIXES.items():
            names += [it.removesuffix(new) + old for it in names if it.endswith(new)]
        spellings[name] = list(dict.fromkeys(names))
        for spelling in names:
            meanings[spelling].add(tensor)
    return {
        name: [it for it in names if it == name or len(meanings[it]) == 1]
        for name, names in spellings.items()
    }


def _renamed_on_saving(model: nn.Module, tensors: dict[str, Tensor]) -> dict[str, str]:
    """transformers 5 gives some tensors other names in its files than in its models. Those that it
    also splits, joins or transposes are left out, since a worker cannot do that."""
    loading = sys.modules.get("transformers.core_model_loading")
    revert = getattr(loading, "revert_weight_conversion", None)
    if revert is None:
        return {}
    probes = {name: torch.empty_like(tensor, device="meta") for name, tensor in tensors.items()}
    names = {probe: name for name, probe in probes.items()}
    renamed = {}
    for saved_name, saved in revert(model, dict(probes)).items():
        if saved in names:
            renamed[names[saved]] = saved_name
        elif saved_name in probes and saved.shape == probes[saved_name].shape:
            raise ExportError(
                f"transformers rearranges {saved_name} when it loads a checkpoint, and a worker "
                "could not tell whether that has been done; export this model on the CPU."
            )
    return renamed


def _ignored(model: Any) -> list[str]:
    if not is_pretrained_model(model):
        return []
    patterns = getattr(model, "_keys_to_ignore_on_load_unexpected", None) or []
    texts = [pattern.replace(r"\.", ".") for pattern in sorted(patterns)]
    # A classifier starts from the checkpoint of a language model.
    head = ["lm_head."] if model.get_output_embeddings() is None else []
    return [text for text in texts if re.fullmatch(r"[\w.]+", text)] + _NO_LONGER_SAVED + head
