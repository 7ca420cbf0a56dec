"""One rank under torchrun, which saves a checkpoint now and then and logs the time of each step."""

from __future__ import annotations

import datetime
import json
import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from safetensors.torch import load_file
from torch.nn.functional import mse_loss
from torch.nn.parallel import DistributedDataParallel

from tests.harness.reference import load_module

SAVE_EVERY = 100


def main(job_file: Path, timeout: float) -> None:
    spec = json.loads(job_file.read_text())
    output = Path(spec["output"])
    torch.set_num_threads(1)
    # The agent's store outlives a restart, so each attempt needs keys of its own.
    store = dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
    attempt = dist.PrefixStore(os.environ["TORCHELASTIC_RESTART_COUNT"], store)
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    dist.init_process_group(
        "gloo",
        store=attempt,
        rank=rank,
        world_size=ranks,
        timeout=datetime.timedelta(seconds=timeout),
    )
    (output / f"pid-{rank}").write_text(str(os.getpid()))

    module = load_module(spec["model"]["initial_weights"])
    optimizer = torch.optim.AdamW(module.parameters(), fused=True)
    step = 0
    if (output / "state.pt").exists():
        step, weights, moments = torch.load(output / "state.pt")
        module.load_state_dict(weights)
        optimizer.load_state_dict(moments)
    model = DistributedDataParallel(module)
    data = load_file(spec["data"]["train"][0])
    with (output / f"steps-{rank}.jsonl").open("a", buffering=1) as log:
        while True:
            rows = torch.randint(len(data["x"]), (spec["batch_size"] // ranks,))
            optimizer.zero_grad()
            mse_loss(model(data["x"][rows]), data["y"][rows]).backward()
            optimizer.step()
            step += 1
            print(json.dumps({"step": step, "time": time.time()}), file=log)
            if rank == 0 and step % SAVE_EVERY == 0:
                torch.save(
                    (step, module.state_dict(), optimizer.state_dict()), output / "state.tmp"
                )
                (output / "state.tmp").replace(output / "state.pt")


if __name__ == "__main__":
    main(Path(sys.argv[1]), float(sys.argv[2]))
