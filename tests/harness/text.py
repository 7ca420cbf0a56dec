"""Tiny pretrained models in folders, with a tokenizer of whole words."""

from __future__ import annotations

import json
import random
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers

library: Any = transformers
SPECIAL = ["<pad>", "<unk>", "<end>", "<user>", "<assistant>"]
WORDS = [f"w{number}" for number in range(130)]
TEMPLATE = (
    "{% for m in messages %}<{{ m.role }}> {{ m.content }} <end> {% endfor %}"
    "{% if add_generation_prompt %}<assistant> {% endif %}"
)


def token_ids(text: str) -> list[int]:
    return [(SPECIAL + WORDS).index(word) for word in text.split()]


def tokenizer() -> Any:
    vocabulary = {word: number for number, word in enumerate(SPECIAL + WORDS)}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<unk>"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return library.PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token="<pad>", eos_token="<end>", chat_template=TEMPLATE
    )


def publish(folder: Path, kind: str, dtype: torch.dtype = torch.float32) -> str:
    torch.manual_seed(0)
    sizes = {
        "vocab_size": len(SPECIAL + WORDS),
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "hidden_size": 16,
        "pad_token_id": 0,
    }
    if kind == "llama":
        config = library.LlamaConfig(intermediate_size=24, num_key_value_heads=1, **sizes)
        model = library.LlamaForCausalLM(config)
    elif kind == "t5":
        config = library.T5Config(d_kv=8, d_ff=24, decoder_start_token_id=0, **sizes)
        model = library.T5ForConditionalGeneration(config)
    elif kind == "bert":
        model = library.BertForMaskedLM(library.BertConfig(intermediate_size=24, **sizes))
    else:
        model = library.DistilBertForMaskedLM(library.DistilBertConfig(hidden_dim=24, **sizes))
    model.to(dtype).save_pretrained(folder / kind)
    tokenizer().save_pretrained(folder / kind)
    return str(folder / kind)


def sentence(draw: random.Random, words: list[str] = WORDS) -> str:
    return " ".join(draw.choices(words, k=1 + int(draw.random() ** 3 * 20)))


def chats(count: int) -> tuple[list[dict[str, Any]], list[dict[str, torch.Tensor]]]:
    """Returns records, and the rows that they should become."""
    draw = random.Random(0)
    records, rows = [], []
    for _ in range(count):
        messages, ids, labels = [], [], []
        for role in ["user", "assistant"] * draw.randint(1, 2):
            messages.append({"role": role, "content": sentence(draw)})
            turn = token_ids(f"<{role}> {messages[-1]['content']} <end>")
            ids += turn
            labels += [-100, *turn[1:]] if role == "assistant" else [-100] * len(turn)
        records.append({"messages": messages})
        rows.append({"input_ids": torch.tensor(ids), "labels": torch.tensor(labels)})
    return records, rows


def write_lines(path: Path, records: Iterable[object]) -> str:
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return str(path)
