"""One replica of torchft's DDP over Gloo, with every server on loopback."""

from __future__ import annotations

import logging
import socket
import sys
from datetime import timedelta

import torch
import torch.distributed as dist
import torchft
from torchft._torchft import LighthouseServer, ManagerServer
from torchft.checkpointing.pg_transport import PGTransport

from tests.benchmarks.measure import memory_mib
from tests.benchmarks.pytorch_peer import adamw, module_of, prepare, train

HOST = "127.0.0.1"
TIMEOUT = timedelta(seconds=60)


def manager_server_on_loopback(**arguments: object) -> object:
    """torchft's Manager has no setting for this, and would listen on every interface."""
    return ManagerServer(**arguments | {"bind": f"{HOST}:0"})


def store_on_loopback() -> dist.TCPStore:
    listener = socket.create_server((HOST, 0))
    port = listener.getsockname()[1]
    return dist.TCPStore(
        HOST, port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach()
    )


def main(job_file: str, rank: int) -> None:
    job = prepare(job_file)
    logging.getLogger("torchft").setLevel(logging.ERROR)
    ranks = job.spec["workers"]["min"]
    meeting = dist.FileStore(f"{job.spec['output']}.rendezvous", ranks)
    if rank == 0:
        lighthouse = LighthouseServer(f"{HOST}:0", min_replicas=ranks)
        # Its own address has the machine's name.
        meeting.set("lighthouse", f"http://{HOST}:{lighthouse.address().rpartition(':')[2]}")
    store = store_on_loopback()
    idle = memory_mib("self")
    module = module_of(job)
    group = torchft.ProcessGroupGloo(TIMEOUT)
    torchft.manager.ManagerServer = manager_server_on_loopback
    manager = torchft.Manager(
        group,
        module.load_state_dict,
        module.state_dict,
        min_replica_size=ranks,
        rank=0,
        world_size=1,
        store_addr=HOST,
        store_port=store.port,
        lighthouse_addr=meeting.get("lighthouse").decode(),
        replica_id=f"replica{rank}",
        hostname=HOST,
        # The default one is a server on every interface.
        checkpoint_transport=PGTransport(group, TIMEOUT, torch.device("cpu")),
        # All replicas load the same weights.
        init_sync=False,
    )
    model = torchft.DistributedDataParallel(
        manager, module, gradient_as_bucket_view=True, broadcast_buffers=False
    )
    train(job, model, torchft.Optimizer(manager, adamw(job, module)), rank, idle)
    if manager.current_step() != job.spec["max_steps"]:
        raise RuntimeError(f"torchft committed only {manager.current_step()} steps")
    manager.shutdown()
    # The lighthouse must outlast the managers.
    meeting.set(f"done{rank}", "")
    meeting.wait([f"done{other}" for other in range(ranks)])


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
