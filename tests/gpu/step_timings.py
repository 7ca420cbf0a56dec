"""Times whole steps beside PyTorch's, in turns. Arguments: WORKLOAD DEVICE FOLDER.

On the CPU, which only rehearses, the jobs are tiny and the compiler generates no code.
"""

from __future__ import annotations

import copy
import importlib.util
import math
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import muster
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from tests.benchmarks.measure import spread, step_milliseconds
from tests.gpu import outcome
from tests.harness.cluster import Cluster
from tests.harness.eager import mean_loss
from tests.harness.jobs import Job
from tests.harness.reference import load_module

ROUNDS = 3
BLOCKS = 12
GOALS_AGAINST_EAGER = {"small": 3, "gpt2": 1.1}
# After the first block. Rounding moves the loss far less, and a run that did not train far more.
LOSS_TOLERANCE = 0.05


@dataclass(frozen=True)
class Run:
    # When each block of `log_every` steps ended, and the loss of its last step.
    times: list[float]
    losses: list[float]


def gpt2(folder: Path, tiny: bool) -> tuple[Job, nn.Module]:
    from tests.harness import hugging_face

    layers, width, length, vocabulary = (2, 24, 32, 101) if tiny else (12, 768, 1024, 50257)
    module: Any = hugging_face.gpt2(
        num_hidden_layers=layers,
        hidden_size=width,
        num_attention_heads=12,
        n_positions=length,
        vocab_size=vocabulary,
    ).module
    # Its default comes with a warning, at which torch.compile would break its graph.
    module.loss_type = "ForCausalLM"
    # By Zipf's law, so that there is something to learn.
    ids = (vocabulary ** torch.rand(512, length)).long() - 1
    muster.pack(folder / "train.safetensors", input_ids=ids, labels=ids.clone())
    # The export is checked on the CPU, which takes long on whole sequences.
    example = {name: ids[:2, :16].clone() for name in ("input_ids", "labels")}
    muster.export(module, example, folder / "model.pt2", dynamic=[1])
    spec = {
        "name": "gpt2",
        "model": {"exported": {"path": str(folder / "model.pt2")}},
        "loss": "model",
        "data": {"train": [str(folder / "train.safetensors")]},
        "batch_size": 8,
        "optimizer": {"learning_rate": 1e-4, "adamw": {}, "clip_norm": 1},
        "log_every": 4,
    }
    return Job(folder, spec), module


def mlp(name: str, folder: Path) -> tuple[Job, nn.Module]:
    from tests.benchmarks.workloads import WORKLOADS

    job = WORKLOADS[name].job(folder).variant(name, log_every=200)
    return job, load_module(job.spec["model"]["initial_weights"])


def run_muster(cluster: Cluster, job: Job) -> Run:
    with tempfile.TemporaryDirectory(dir=job.folder) as scratch:
        job = job.variant(job.name, output=f"{scratch}/output")
        cluster.run("submit", job.write(), "--wait")
        cluster.run("delete", job.name)
        return Run(*([line[key] for line in job.lines()] for key in ("time", "loss")))


class PyTorch:
    """A training script at its best: fused AdamW, and all rows on the device beforehand."""

    def __init__(self, job: Job, module: nn.Module, device: str, compiled: bool) -> None:
        self.spec = job.spec
        self.device = torch.device(device)
        self.start = module.state_dict()
        self.module = copy.deepcopy(module).to(device).train()
        data = load_file(job.spec["data"]["train"][0], device)
        columns = [values.split(job.spec["batch_size"]) for values in data.values()]
        self.batches = [dict(zip(data, rows, strict=True)) for rows in zip(*columns, strict=True)]
        self.loss: Callable[[dict[str, Tensor]], Tensor] = partial(mean_loss, job, self.module)
        if compiled and device == "cpu":
            self.loss = torch.compile(self.loss, backend="aot_eager")
        elif compiled:
            # With CUDA graphs where launches bound the step.
            mode = "default" if "exported" in job.spec["model"] else "reduce-overhead"
            self.loss = torch.compile(self.loss, mode=mode)

    def __call__(self) -> Run:
        self.module.load_state_dict(self.start)
        settings, parameters = self.spec["optimizer"], list(self.module.parameters())
        optimizer = torch.optim.AdamW(parameters, settings["learning_rate"], fused=True)
        in_bfloat16 = self.spec["precision"] == "bfloat16"
        run = Run([], [])
        for step in range(self.spec["max_steps"]):
            optimizer.zero_grad()
            with torch.autocast(self.device.type, torch.bfloat16, enabled=in_bfloat16):
                loss = self.loss(self.batches[step % len(self.batches)])
            loss.backward()
            if "clip_norm" in settings:
                nn.utils.clip_grad_norm_(parameters, settings["clip_norm"])
            optimizer.step()
            if (step + 1) % self.spec["log_every"] == 0:
                # Waits for the device.
                run.losses.append(loss.item())
                run.times.append(time.time())
        return run


def compare(job: Job, module: nn.Module, device: str, clusters: dict[str, Cluster]) -> None:
    contenders: dict[str, Callable[[], Run]] = {
        "eager": PyTorch(job, module, device, compiled=False),
        **{name: partial(run_muster, cluster, job) for name, cluster in clusters.items()},
    }
    title = f"{job.name} in {job.spec['precision']}"
    try:
        compiled = PyTorch(job, module, device, compiled=True)
        compiled()
        contenders["torch.compile"] = compiled
    except torch._dynamo.exc.TorchDynamoException as error:
        outcome.show(f"{title}: skipped torch.compile ({str(error).splitlines()[0]})")

    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(ROUNDS):
        runs = {name: contender() for name, contender in contenders.items()}
        losses = {name: run.losses[0] for name, run in runs.items()}
        if not all(
            math.isclose(it, losses["eager"], rel_tol=LOSS_TOLERANCE) for it in losses.values()
        ):
            raise AssertionError(f"{title}: the runs did not train alike; losses: {losses}")
        for name, run in runs.items():
            times[name].append(step_milliseconds(run.times, job.spec["log_every"]))

    outcome.show(f"{title + ': Muster':36}{spread(times['Muster'], 3)} ms")
    for peer in [name for name in times if name != "Muster"]:
        goal = GOALS_AGAINST_EAGER.get(job.name) if peer == "eager" else None
        ratio = outcome.ratios(times[peer], times["Muster"], goal)
        outcome.show(f"{'  ' + peer:36}{spread(times[peer], 3) + ' ms':28}Muster's speed: {ratio}")


def main(workload: str, device: str, folder: Path) -> None:
    if importlib.util.find_spec("transformers") is None:
        outcome.skip("python3 has no transformers")
    torch.manual_seed(0)
    tiny = device == "cpu"
    workers: dict[str, list[str]] = {"Muster": []}
    if workload == "gpt2":
        job, module = gpt2(folder, tiny)
    else:
        job, module = mlp(workload, folder)
        workers["Muster with --no-cuda-graphs"] = ["--no-cuda-graphs"]
    if tiny:
        job.spec |= {"batch_size": 2, "log_every": 1}
    job.spec |= {
        "max_steps": job.spec["log_every"] * (3 if tiny else BLOCKS),
        # So that all train on the same rows.
        "ordering": {"sequential": {}},
        "checkpoint": {"every_steps": 0},
    }

    with ExitStack() as stack:
        clusters = {}
        for name, flags in workers.items():
            clusters[name] = stack.enter_context(Cluster(Path(tempfile.mkdtemp(dir=folder))))
            clusters[name].start_worker("w0", device, flags=flags)
        for precision in ["bfloat16"] if workload == "gpt2" else ["float32", "bfloat16"]:
            compare(job.variant(workload, precision=precision), module, device, clusters)


if __name__ == "__main__":
    outcome.run_check(main)
