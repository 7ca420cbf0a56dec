"""The bundle's scenarios for one worker that drives two GPUs, whose threads could deadlock."""

from __future__ import annotations

from collections.abc import Callable

from tests.gpu.job_checks import CLIPPED, check, compare, complete, new_folder, start_workers
from tests.harness import averaging, eager, models
from tests.harness.cluster import Cluster
from tests.harness.jobs import make_job, sharded


def start(cluster: Cluster, device: str) -> None:
    start_workers(cluster, "cpu,cpu" if device == "cpu" else "cuda:0,cuda:1", "")


def strategies(cluster: Cluster, device: str) -> list[float]:
    start(cluster, device)
    differences = []
    for stage in range(4):
        folder = new_folder(cluster, f"stage-{stage}")
        job = make_job(folder, (7, 33, 17, 3), name=folder.name, checkpoint={"every_steps": 8})
        job.spec |= {"record_order": True, "strategy": sharded(stage) if stage else {"ddp": {}}}
        differences.append(compare(complete(cluster, job)))
    for rule in ("diloco", "overlap"):
        job = averaging.make_averaging_job(new_folder(cluster, rule), rule, name=rule)
        differences.append(compare(complete(cluster, job), averaging.train(job)))
    return differences


def recurrent(cluster: Cluster, device: str) -> list[float]:
    start(cluster, device)
    # Dropping everything is the one kind of dropout that PyTorch can repeat.
    case = models.lstm(dropout=1)
    job = case.job(new_folder(cluster, "all"), name="all", optimizer=CLIPPED)
    differences = [check(complete(cluster, job), eager.train(job, case.module).weights)]

    job = models.lstm(0.3).job(new_folder(cluster, "some"), name="some", micro_batch_size=3)
    with type(cluster)(new_folder(cluster, "alone")) as alone:
        start_workers(alone, device, "")
        expected = complete(alone, job.variant("alone")).weights()
    return [*differences, check(complete(cluster, job), expected)]


SCENARIOS: dict[str, Callable[[Cluster, str], list[float]]] = {
    "two-gpus": strategies,
    "two-gpus-lstm": recurrent,
}
