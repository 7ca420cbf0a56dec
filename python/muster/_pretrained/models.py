"""Builds a job's module with transformers and PEFT, and exports it."""

import inspect
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from torch import Tensor, nn

from .._causal_attention import one_sequence_per_row
from .._errors import ExportError
from .._export import export
from . import JobError
from .encoding import CAUSAL, CLASSIFICATION, SEQ2SEQ
from .images import IMAGES

_library: Any = transformers
_library.logging.disable_progress_bar()
_CLASSES = {
    CAUSAL: ("AutoModelForCausalLM", "CAUSAL_LM"),
    CLASSIFICATION: ("AutoModelForSequenceClassification", "SEQ_CLS"),
    SEQ2SEQ: ("AutoModelForSeq2SeqLM", "SEQ_2_SEQ_LM"),
    IMAGES: ("AutoModelForImageClassification", None),
}
CLASSIFIERS = (CLASSIFICATION, IMAGES)

# The job's `model.pretrained`, with its task and classes filled in.
Origin = Mapping[str, Any]


@contextmanager
def blaming(name: str) -> Iterator[None]:
    try:
        yield
    except (
        OSError,
        ValueError,
        TypeError,
        KeyError,
        ImportError,
        RuntimeError,
        ExportError,
    ) as error:
        raise JobError(f"model.pretrained: {name}: {error}") from None


def config_of(name: str) -> Any:
    if name.startswith("/") and not Path(name, "config.json").is_file():
        raise JobError(f"model.pretrained: {name}: is not a folder with a config.json")
    with blaming(name):
        return _library.AutoConfig.from_pretrained(name, trust_remote_code=False)


def tokenizer_of(origin: Origin) -> Any:
    with blaming(origin["name"]):
        tokenizer = _library.AutoTokenizer.from_pretrained(origin["name"], trust_remote_code=False)
    # transformers makes up one that has only special tokens for a folder without its files.
    if len(tokenizer) <= len(tokenizer.added_tokens_decoder) + 1:
        raise JobError(f"model.pretrained: {origin['name']}: has no tokenizer; save one there")
    if tokenizer.pad_token is None and origin["task"] == CLASSIFICATION:
        tokenizer.pad_token = tokenizer.eos_token
    return tokenizer


def build(origin: Origin, tokenizer: Any) -> Any:
    """What is trained is float32, and a base under LoRA keeps its published type."""
    auto_class, peft_task = _CLASSES[origin["task"]]
    options: dict[str, Any] = {"dtype": "auto" if "lora" in origin else torch.float32}
    if origin["task"] == CLASSIFICATION:
        # A decoder classifies by the last token that is not this one.
        options["pad_token_id"] = tokenizer.pad_token_id
    if origin["task"] in CLASSIFIERS:
        names = origin["classes"]
        options |= {
            "num_labels": len(names),
            "id2label": dict(enumerate(names)),
            "label2id": {name: number for number, name in enumerate(names)},
            "problem_type": "single_label_classification",
            # A head for other classes makes way for a new one.
            "ignore_mismatched_sizes": True,
        }
    with blaming(origin["name"]), warnings.catch_warnings():
        model, loaded = getattr(_library, auto_class).from_pretrained(
            origin["name"], trust_remote_code=False, output_loading_info=True, **options
        )
        if "lora" not in origin:
            return model
        if any(getattr(part, "running_mean", None) is not None for part in model.modules()):
            raise ValueError("has BatchNorm statistics, which an adapter cannot hold; remove lora")
        lora = origin["lora"]
        # PEFT corrects this setting for GPT-2's transposed weights by itself.
        warnings.filterwarnings("ignore", "fan_in_fan_out")
        settings: Any = peft.LoraConfig(
            task_type=peft_task,
            r=lora["rank"],
            lora_alpha=lora["alpha"],
            lora_dropout=lora["dropout"],
            target_modules=lora.get("targets") or "all-linear",
            modules_to_save=_trained_whole(model, loaded, origin["task"]) or None,
        )
        model = peft.get_peft_model(model, settings)
    for part in model.modules():
        if any(it.requires_grad and it.dtype != torch.float32 for it in part.parameters(False)):
            part.float().register_forward_pre_hook(_to_float)
    return model


def _trained_whole(model: nn.Module, loaded: Mapping[str, Any], task: str) -> list[str]:
    """An adapter must hold a classifier's head, and all modules that the base leaves at random."""
    # PEFT takes every module with such a name for the head.
    children = [name for name, _ in model.named_children()] if task in CLASSIFIERS else []
    heads = {name for name in children if name.endswith(("classifier", "score"))}
    random = {*loaded["missing_keys"], *(it[0] for it in loaded["mismatched_keys"])}
    random &= dict(model.named_parameters()).keys()
    others = {name.rpartition(".")[0] for name in random if name.partition(".")[0] not in heads}
    if "" in others:
        raise ValueError("lacks weights that an adapter cannot hold; train it without lora")
    return sorted(heads | others)


def _to_float(_part: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return tuple(it.float() for it in inputs)


def write_image_archive(origin: Origin, model: Any, size: int, path: Path) -> None:
    with blaming(origin["name"]):
        export(model, {"pixel_values": torch.rand(2, 3, size, size)}, path)


def write_archive(origin: Origin, model: Any, tokenizer: Any, path: Path) -> None:
    ordinary = [it for it in range(min(len(tokenizer), 999)) if it not in tokenizer.all_special_ids]
    ids = torch.tensor(ordinary * 14)[:14].view(2, 7)
    example = {"input_ids": ids}
    if origin["task"] == CAUSAL:
        # Padding comes after all that it could affect, so it needs no mask.
        base = model.get_base_model() if "lora" in origin else model
        if "position_ids" in inspect.signature(base.forward).parameters:
            example["position_ids"] = torch.arange(7).repeat(2, 1)
        example["labels"] = ids.clone()
    else:
        example["attention_mask"] = torch.ones_like(ids)
    if origin["task"] == SEQ2SEQ:
        example["labels"] = ids[:, :5].clone()
    before = one_sequence_per_row.set(origin["task"] == CAUSAL)
    try:
        with blaming(origin["name"]):
            export(model, example, path, dynamic=[1])
    finally:
        one_sequence_per_row.reset(before)
