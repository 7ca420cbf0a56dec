"""Stock architectures at a tiny size, without dropout, so that PyTorch gives one result."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import muster
import torch
from torch import Tensor, nn

from tests.harness import models
from tests.harness.hugging_face import PackageCase, library, padded
from tests.harness.models import Case

TEXT = {
    "vocab_size": models.VOCABULARY,
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "max_position_embeddings": 32,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
EXPERTS: dict[str, object] = {
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 8,
}
DECODERS: dict[str, dict[str, object]] = {
    **{name: {} for name in ("gpt2", "llama", "qwen2", "phi", "phi3", "gpt_neox", "olmo2")},
    **{name: {} for name in ("granite", "stablelm", "starcoder2", "cohere", "mixtral", "bloom")},
    **{name: {"head_dim": 8} for name in ("gemma", "gemma2", "gemma3_text", "qwen3")},
    "mistral": {"sliding_window": 4},
    "opt": {"ffn_dim": 24, "word_embed_proj_dim": 16},
    "gptj": {"rotary_dim": 4},
    "falcon": {},
    "qwen3_moe": EXPERTS,
}
ENCODERS = ("bert", "roberta", "distilbert", "albert", "electra", "deberta-v2", "mpnet")
TRANSLATORS = {
    "t5": {"d_kv": 8, "d_ff": 24, "num_decoder_layers": 2, "decoder_start_token_id": 0},
    "bart": {"decoder_layers": 1, "decoder_attention_heads": 2, "encoder_ffn_dim": 24},
}
TIMM: dict[str, dict[str, object]] = {
    "vit_tiny_patch16_224": {"img_size": 32, "embed_dim": 24, "depth": 2},
    "deit3_small_patch16_224": {"img_size": 32, "embed_dim": 24, "depth": 2},
    "mixer_s16_224": {"img_size": 32},
    "convnext_atto": {"depths": (1, 1, 1, 1), "dims": (8, 8, 16, 16)},
    "convnextv2_atto": {"depths": (1, 1, 1, 1), "dims": (8, 8, 16, 16)},
    "poolformer_s12": {},
    "test_resnet": {},
    "test_efficientnet": {},
    "test_nfnet": {},
    "test_byobnet": {},
}
TORCHVISION: dict[str, Callable[[Any], nn.Module]] = {
    "resnet": lambda it: it.ResNet(it.resnet.BasicBlock, [1, 1, 1, 1], num_classes=3),
    "squeezenet": lambda it: it.squeezenet1_1(num_classes=3),
    "densenet": lambda it: it.DenseNet(4, (2, 2), 8, num_classes=3),
    "mobilenet_v3": lambda it: it.mobilenet_v3_small(num_classes=3, width_mult=0.25),
    "shufflenet": lambda it: it.ShuffleNetV2([1, 1, 1], [8, 8, 16, 16, 32], num_classes=3),
    "vit": lambda it: it.VisionTransformer(32, 16, 2, 2, 16, 24, num_classes=3),
    "swin": lambda it: it.SwinTransformer(
        [4, 4], 8, [2, 2], [2, 2], [2, 2], stochastic_depth_prob=0, num_classes=3
    ),
}


class Pictures(Case):
    """Its one input is `x`."""

    def export(self, path: Path) -> None:
        muster.export(self.module, self.rows(3)["x"], path)


def text(head: str, name: str, settings: dict[str, Any]) -> Case:
    config = library.AutoConfig.for_model(name, **TEXT, **settings)
    for key, value in config.to_dict().items():
        if "drop" in key and isinstance(value, float):
            setattr(config, key, 0.0)
    return PackageCase(getattr(library, f"AutoModelFor{head}").from_config(config), padded, "model")


def pictures(module: nn.Module) -> Case:
    for part in module.modules():
        if isinstance(part, nn.Dropout):
            part.p = 0

    def rows(count: int) -> dict[str, Tensor]:
        return {"x": torch.randn(count, 3, 32, 32), "y": torch.randint(3, (count,))}

    return Pictures(module, rows)


def timm(name: str) -> Case:
    return pictures(importlib.import_module("timm").create_model(name, num_classes=3, **TIMM[name]))


def torchvision(name: str) -> Case:
    return pictures(TORCHVISION[name](importlib.import_module("torchvision.models")))


ARCHITECTURES: dict[str, Callable[[], Case]] = {
    **{name: partial(text, "CausalLM", name, it) for name, it in DECODERS.items()},
    **{name: partial(text, "MaskedLM", name, {}) for name in ENCODERS},
    **{name: partial(text, "Seq2SeqLM", name, it) for name, it in TRANSLATORS.items()},
    **{f"timm/{name}": partial(timm, name) for name in TIMM},
    **{f"torchvision/{name}": partial(torchvision, name) for name in TORCHVISION},
}
