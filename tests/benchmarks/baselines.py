"""Reproduces llm.c's and nanoGPT's published losses on Tiny Shakespeare, and tries Muon there."""

from __future__ import annotations

import argparse
import math
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import muster
import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional

from tests.harness.cluster import Cluster
from tests.harness.jobs import Job

# From llm.c's test_gpt2.c, which allows them this much.
LLM_C_LOSSES = (5.2700, 4.0597, 3.3751, 2.8008, 2.3154, 1.8490, 1.3947, 0.9991, 0.6241, 0.3765)
LLM_C_TOLERANCE = 0.01
# From nanoGPT's README, for its run on a CPU. It draws its windows at random, hence the range.
NANO_GPT_LOSS = 1.88
NANO_GPT_RANGE = (1.85, 1.93)
CONTEXT = 64
WIDTH = 128
HEADS = 4
LAYERS = 4
STEPS = 2000
VALIDATE_EVERY = 50


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(WIDTH, bias=False)
        self.attention_in = nn.Linear(WIDTH, 3 * WIDTH, bias=False)
        self.attention_out = nn.Linear(WIDTH, WIDTH, bias=False)
        self.mlp_norm = nn.LayerNorm(WIDTH, bias=False)
        self.mlp_in = nn.Linear(WIDTH, 4 * WIDTH, bias=False)
        self.mlp_out = nn.Linear(4 * WIDTH, WIDTH, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        parts = self.attention_in(self.attention_norm(x)).chunk(3, -1)
        query, key, value = (it.unflatten(-1, (HEADS, -1)).transpose(1, 2) for it in parts)
        heads = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.attention_out(heads.transpose(1, 2).flatten(2))
        return x.add(self.mlp_out(functional.gelu(self.mlp_in(self.mlp_norm(x)))))


class SmallGpt(nn.Module):
    """The shape and the initial weights of nanoGPT's model, without biases or dropout."""

    def __init__(self, vocabulary: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(vocabulary, WIDTH)
        self.positions = nn.Parameter(torch.empty(CONTEXT, WIDTH))
        self.blocks = nn.Sequential(*(Block() for _ in range(LAYERS)))
        self.norm = nn.LayerNorm(WIDTH, bias=False)
        for name, parameter in self.named_parameters():
            if parameter.dim() == 2:
                shrink = math.sqrt(2 * LAYERS) if name.endswith("_out.weight") else 1
                nn.init.normal_(parameter, std=0.02 / shrink)

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.blocks(self.tokens(x) + self.positions)
        return functional.linear(self.norm(hidden), self.tokens.weight)


def llm_c_job(text: str, folder: Path) -> Job:
    library: Any = transformers
    name = "openai-community/gpt2"
    tokenizer = library.AutoTokenizer.from_pretrained(name)
    tokens: list[int] = []
    for paragraph in text.split("\n\n"):
        tokens += [tokenizer.eos_token_id, *tokenizer.encode(paragraph + "\n\n")]
        if len(tokens) > 4 * CONTEXT:
            break
    x, y = (torch.tensor(tokens[at : at + 4 * CONTEXT]).view(4, CONTEXT) for at in (0, 1))
    muster.pack(folder / "batch.safetensors", input_ids=x, y=y)
    no_dropout = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0.0)
    model = library.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, **no_dropout)
    muster.export(model, {"input_ids": x[:2]}, folder / "gpt2.pt2")
    spec = {
        "name": "llm.c",
        "model": {"exported": {"path": "gpt2.pt2"}},
        "loss": "cross_entropy",
        "data": {"train": "batch.safetensors"},
        "batch_size": 4,
        "max_steps": len(LLM_C_LOSSES),
        "optimizer": {"learning_rate": 1e-4, "adamw": {"weight_decay": 0.01}},
        "log_every": 1,
    }
    return Job(folder, spec)


def nano_gpt_job(text: str, folder: Path) -> Job:
    numbers = {letter: number for number, letter in enumerate(sorted(set(text)))}
    tokens = [numbers[letter] for letter in text]
    cut = int(0.9 * len(tokens))
    muster.pack_tokens(folder / "train.safetensors", [tokens[:cut]])
    muster.pack_tokens(folder / "validation.safetensors", [tokens[cut:]])
    torch.manual_seed(0)
    example = torch.tensor(tokens[: 2 * CONTEXT]).view(2, CONTEXT)
    muster.export(SmallGpt(len(numbers)), example, folder / "small.pt2")
    spec = {
        "name": "nanogpt",
        "model": {"exported": {"path": "small.pt2"}},
        "loss": "cross_entropy",
        "data": {"train": "train.safetensors", "validation": "validation.safetensors"},
        "batch_size": 12,
        "max_steps": STEPS,
        "validate_every": STEPS,
        "optimizer": {
            "learning_rate": 1e-3,
            "adamw": {"beta2": 0.99, "weight_decay": 0.1},
            "clip_norm": 1,
            "schedule": {"warmup_steps": 100, "cosine": {"final_factor": 0.1}},
            "groups": [{"match": ["*norm.weight"], "weight_decay": 0}],
        },
    }
    return Job(folder, spec)


def reproduce_llm_c(cluster: Cluster, job: Job) -> bool:
    train(cluster, job)
    losses = [line["loss"] for line in job.lines()]
    worst = max(abs(a - b) for a, b in zip(losses, LLM_C_LOSSES, strict=True))
    print("llm.c:  ", *(f"{it:.4f}" for it in LLM_C_LOSSES))
    print("Muster: ", *(f"{it:.4f}" for it in losses))
    print(f"They differ by at most {worst:.4f}; llm.c allows {LLM_C_TOLERANCE}.", flush=True)
    return bool(worst <= LLM_C_TOLERANCE)


def reproduce_nano_gpt(cluster: Cluster, job: Job) -> bool:
    train(cluster, job)
    loss = job.summary()["validation"]["loss"]
    print(f"nanoGPT: {NANO_GPT_LOSS}. Muster with AdamW, after {STEPS} steps: {loss:.4f}.")
    return bool(NANO_GPT_RANGE[0] <= loss <= NANO_GPT_RANGE[1])


def try_muon(cluster: Cluster, adamw: Job) -> None:
    """Changes nothing but the optimizer, so the rate is neither tuned nor at its schedule's end."""
    job = adamw.variant("muon", validate_every=VALIDATE_EVERY)
    optimizer = job.spec["optimizer"]
    optimizer["muon"] = {"adamw": optimizer.pop("adamw")}
    train(cluster, job, enough=NANO_GPT_LOSS)
    lines = job.lines("validation.jsonl")
    line = next((it for it in lines if it["loss"] <= NANO_GPT_LOSS), lines[-1])
    outcome = "reaches" if line["loss"] <= NANO_GPT_LOSS else "does not reach"
    print(
        f"Muon {outcome} {NANO_GPT_LOSS} by step {line['step']}, with {line['loss']:.4f}; "
        f"it was validated every {VALIDATE_EVERY} steps."
    )


def train(cluster: Cluster, job: Job, enough: float = -math.inf) -> None:
    """Runs the job to its end, or until a validation has a loss of at most `enough`."""
    cluster.submit(job)
    while (status := cluster.status(job))["state"] != "SUCCEEDED":
        if status["state"] == "FAILED":
            sys.exit(f"{job.name} failed: {status['message']}")
        validated = (job.output / "validation.jsonl").exists()
        if validated and any(it["loss"] <= enough for it in job.lines("validation.jsonl")):
            cluster.run("cancel", job.name, check=False)
            return
        time.sleep(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text", type=Path, required=True, help="Tiny Shakespeare's input.txt")
    parser.add_argument("--only", choices=["llm.c", "nanogpt"], help="leave out the other")
    parser.add_argument("--devices", default="cpu,cpu", help="of the one worker")
    args = parser.parse_args()
    text = (Path(os.environ.get("BUILD_WORKING_DIRECTORY", ".")) / args.text).read_text()

    reproduced = True
    with tempfile.TemporaryDirectory() as scratch, Cluster(Path(scratch)) as cluster:
        cluster.start_worker("w", args.devices)
        if args.only != "nanogpt":
            reproduced &= reproduce_llm_c(cluster, llm_c_job(text, Path(scratch)))
        if args.only != "llm.c":
            job = nano_gpt_job(text, Path(scratch))
            reproduced &= reproduce_nano_gpt(cluster, job)
            try_muon(cluster, job)
    if not reproduced:
        sys.exit("A published figure was not reproduced.")


if __name__ == "__main__":
    main()
