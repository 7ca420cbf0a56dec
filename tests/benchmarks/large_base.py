"""LoRA on a frozen bfloat16 Llama of a billion parameters, on workers that could not hold it."""

from __future__ import annotations

import argparse
import json
import resource
import tempfile
import time
from pathlib import Path
from typing import Any

import muster
import peft
import torch
import transformers
from safetensors.torch import save_file

from tests.benchmarks.measure import memory_mib
from tests.harness.cluster import Cluster
from tests.harness.jobs import Job, sharded

library: Any = transformers
VOCABULARY = 32_000
WORKERS = 4
CAP = 0.59


def publish_random_weights(base: torch.nn.Module, folder: Path) -> Path:
    """Writes a file for each tensor, so that this process never holds the base either."""
    files = {}
    for number, (name, like) in enumerate(base.state_dict().items()):
        values = torch.randn(like.shape) * 0.02 if like.dim() > 1 else torch.ones(like.shape)
        files[name] = f"base-{number}.safetensors"
        save_file({name: values.to(like.dtype)}, folder / files[name])
    index = folder / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": files}))
    return index


def with_adapters(base: Any) -> torch.nn.Module:
    model: torch.nn.Module = peft.get_peft_model(base, peft.LoraConfig(r=8))
    for layer in model.modules():
        if isinstance(layer, peft.tuners.lora.LoraLayer):
            layer.lora_A.to_empty(device="cpu")
            layer.lora_B.to_empty(device="cpu")
            layer.reset_lora_parameters("default", True)  # type: ignore[no-untyped-call]
    return model


def make_job(folder: Path, layers: int) -> tuple[Job, int]:
    """Also returns the base's number of parameters."""
    config = library.LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=2048,
        intermediate_size=5504,
        num_hidden_layers=layers,
        num_attention_heads=16,
    )
    with torch.device("meta"):
        base = library.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    parameters, index = base.num_parameters(), publish_random_weights(base, folder)
    ids = torch.randint(VOCABULARY, (WORKERS, 16))
    rows = {"input_ids": ids, "labels": ids.clone()}
    muster.export(with_adapters(base), rows, folder / "model.pt2")
    save_file(rows, folder / "train.safetensors")
    spec = {
        "name": "lora",
        "model": {"exported": {"path": str(folder / "model.pt2")}, "initial_weights": str(index)},
        "loss": "model",
        "data": {"train": [str(folder / "train.safetensors")]},
        "batch_size": WORKERS,
        "max_steps": 4,
        "log_every": 1,
        "strategy": sharded(),
        "workers": {"min": WORKERS},
    }
    return Job(folder, spec), parameters


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=18, help="of 51 million parameters each")
    with tempfile.TemporaryDirectory() as scratch, Cluster(Path(scratch)) as cluster:
        job, parameters = make_job(Path(scratch), parser.parse_args().layers)
        base_mib = 2 * parameters / 2**20
        pids = [it.process.pid for it in cluster.start_workers(*[""] * WORKERS)]
        idle = [memory_mib(pid) for pid in pids]
        for pid in pids:
            # The kernel then refuses the process any more writable memory of its own.
            cap = int((memory_mib(pid, "VmData") + CAP * base_mib) * 2**20)
            resource.prlimit(pid, resource.RLIMIT_DATA, (cap, cap))
        cluster.submit(job)
        # The harness's own waits are too short for a large model.
        while (status := cluster.status(job))["state"] in ("PENDING", "RUNNING"):
            time.sleep(2)
        if status["state"] != "SUCCEEDED":
            raise RuntimeError(status["message"])
        rises = [memory_mib(pid, "VmHWM") - it for pid, it in zip(pids, idle, strict=True)]
        print(f"The base has {parameters / 1e9:.2f} billion parameters in {base_mib:.0f} MiB.")
        print("Losses:", *(f"{line['loss']:.3f}" for line in job.lines()))
        print(f"Under a cap of {CAP:.0%} of that, the workers' resident memory rose by")
        print(", ".join(f"{it:.0f} MiB ({it / base_mib:.0%})" for it in rises))


if __name__ == "__main__":
    main()
