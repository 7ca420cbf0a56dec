"""One rank of PyTorch FSDP2 that saves once with `torch.distributed.checkpoint.async_save`."""

from __future__ import annotations

import json
import sys
import time
from concurrent.futures import Future
from itertools import count

import torch.distributed as dist
from torch.distributed.checkpoint.state_dict import get_state_dict
from torch.distributed.checkpoint.state_dict_saver import async_save

from tests.benchmarks.measure import memory_mib
from tests.benchmarks.pytorch_peer import adamw, fully_sharded, module_of, prepare, train


def main(job_file: str, rank: int) -> None:
    """Prints `train`'s line, and then one with the peak before the save and the time of its end."""
    job = prepare(job_file)
    meeting = f"file://{job.spec['output']}.rendezvous"
    dist.init_process_group("gloo", meeting, rank=rank, world_size=job.spec["workers"]["min"])
    # The save's collectives run beside those of training.
    savers = dist.new_group(backend="gloo")
    model = fully_sharded(module_of(job))
    optimizer = adamw(job, model)
    steps_done = count()
    saves: list[Future[object]] = []
    measured: dict[str, float] = {}

    def save_if_due(*_: object) -> None:
        if next(steps_done) != job.spec["checkpoint"]["every_steps"]:
            return
        measured["peak_before"] = memory_mib("self", "VmHWM")
        state = dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))
        save = async_save(state, checkpoint_id=job.spec["output"], process_group=savers)
        assert isinstance(save, Future)
        save.add_done_callback(lambda _: measured.update(saved_at=time.time()))
        saves.append(save)

    model.register_forward_pre_hook(save_if_due, prepend=True)
    train(job, model, optimizer, rank, memory_mib("self"))
    saves[0].result()
    dist.barrier()
    print(json.dumps(measured))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
