"""Hugging Face models built from their configs, with padded batches of unequal lengths."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import muster
import torch
import transformers
from torch import Tensor

from tests.harness.models import LENGTH, VOCABULARY, Case

library: Any = transformers
SIZES = {"num_hidden_layers": 2, "num_attention_heads": 2, "hidden_size": 16}


class PackageCase(Case):
    def export(self, path: Path) -> None:
        muster.export(self.module, self.rows(3), path)


def padded(rows: int) -> dict[str, Tensor]:
    mask = torch.arange(LENGTH) < torch.randint(2, LENGTH + 1, (rows, 1))
    ids = torch.randint(1, VOCABULARY, (rows, LENGTH)) * mask
    return {"input_ids": ids, "attention_mask": mask.long(), "labels": ids.where(mask, -100)}


def gpt2(dropout: float = 0, **sizes: int) -> Case:
    config = library.GPT2Config(
        **{"vocab_size": VOCABULARY, "n_positions": 16} | SIZES | sizes,
        **dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), dropout),
        bos_token_id=0,
        eos_token_id=0,
        use_cache=False,
    )
    return PackageCase(library.GPT2LMHeadModel(config), padded, "model")


def llama() -> Case:
    config = library.LlamaConfig(
        vocab_size=VOCABULARY, intermediate_size=24, num_key_value_heads=1, **SIZES
    )
    return PackageCase(library.LlamaForCausalLM(config), padded, "model")


def bert() -> Case:
    config = library.BertConfig(
        vocab_size=VOCABULARY,
        intermediate_size=24,
        max_position_embeddings=16,
        hidden_dropout_prob=0,
        attention_probs_dropout_prob=0,
        **SIZES,
    )
    return PackageCase(library.BertForMaskedLM(config), padded, "model")


def t5() -> Case:
    config = library.T5Config(
        vocab_size=VOCABULARY, d_kv=8, d_ff=24, dropout_rate=0.0, decoder_start_token_id=0, **SIZES
    )
    return PackageCase(library.T5ForConditionalGeneration(config), padded, "model")


def bart() -> Case:
    layers = {
        f"{side}_{name}": size
        for side in ("encoder", "decoder")
        for name, size in (("layers", 1), ("attention_heads", 2), ("ffn_dim", 24))
    }
    config = library.BartConfig(vocab_size=VOCABULARY, d_model=16, dropout=0.0, **layers)
    return PackageCase(library.BartForConditionalGeneration(config), padded, "model")


def vit() -> Case:
    config = library.ViTConfig(image_size=8, patch_size=4, intermediate_size=24, **SIZES)

    def rows(count: int) -> dict[str, Tensor]:
        return {"pixel_values": torch.randn(count, 3, 8, 8), "labels": torch.randint(2, (count,))}

    return PackageCase(library.ViTForImageClassification(config), rows, "model")
