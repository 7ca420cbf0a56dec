"""Jobs on real daemons against PyTorch on the CPU. Arguments: SCENARIO DEVICE FOLDER."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.numpy import load_file, save_file

from tests.gpu import outcome, several_gpus
from tests.gpu.job_checks import (
    CLIPPED,
    OPTIMIZERS,
    check,
    compare,
    complete,
    expect,
    new_folder,
    start_worker,
    start_workers,
    train,
    with_cudas_autocast,
    within,
)
from tests.harness import averaging, balancing, eager, models, reference
from tests.harness.cluster import Cluster, wait_for
from tests.harness.jobs import (
    ADAMW,
    TOLERANCE,
    Job,
    distance,
    make_endless_job,
    make_job,
    sharded,
)

# The exit status of a worker whose context is ruined.
RESTART_ME = 75


def undisturbed(cluster: Cluster, device: str, workers: int) -> list[float]:
    start_workers(cluster, device, *[""] * workers)
    jobs = [
        train(cluster, optimizer, loss, workers, workers)
        for optimizer in OPTIMIZERS
        # The losses differ in their operators, but not in what they exchange.
        for loss in (reference.LOSSES if workers == 1 else ["cross_entropy"])
    ]
    for job in jobs:
        expect({line["workers"] for line in job.lines()}, {workers}, "workers")
    return list(map(compare, jobs))


def lose_a_worker(cluster: Cluster, device: str, workers: int, action: str) -> list[float]:
    start_workers(cluster, device, *[""] * (workers - 1), f"exchange:10:{action}")
    job = train(cluster, "adamw", "cross_entropy", 1, workers)
    expect(cluster.unfired_faults(), [], "faults that never fired")
    expect(len(cluster.events(job, "WORKER_LOST")), 1, "workers lost")
    expect(job.lines()[0]["workers"], workers, "workers in the first step")
    expect(job.lines()[-1]["workers"], workers - 1, "workers in the last step")
    return [compare(job)]


def device_assert(cluster: Cluster, device: str) -> list[float]:
    """A model that ruins a worker's context fails its own job, and not the next."""
    workers = start_workers(cluster, device, "", "")
    faulty = models.out_of_range().job(new_folder(cluster, "faulty"), workers={"min": 2})
    # Only the second worker meets a bad row.
    faulty.spec["max_steps"] = 3
    cluster.submit(faulty)
    sound = make_job(new_folder(cluster, "sound"), name="sound", record_order=True)
    sound.spec["workers"] = {"min": 2}
    cluster.submit(sound)
    message = cluster.await_state(faulty, "FAILED")["message"]
    expect(message.startswith("the model failed "), True, f"the blame in {message!r}")
    if device != "cpu":
        expect("device-side assert" in message, True, f"the cause in {message!r}")
        expect(workers[1].wait(), RESTART_ME, "the exit status")
        # This is what systemd or Kubernetes would do.
        start_worker(cluster, "w1", device)
    cluster.await_state(sound)
    expect(cluster.events(sound, "WORKER_LOST"), [], "losses in the sound job")
    return [compare(sound)]


def recordings(cluster: Cluster) -> int:
    return sum(daemon.log.count("replaying a CUDA graph") for daemon in cluster.daemons)


def graphs(cluster: Cluster, device: str) -> list[float]:
    start_workers(cluster, device, "")

    def replayed(job: Job) -> Job:
        before = recordings(cluster)
        complete(cluster, job)
        expect(recordings(cluster) > before, device != "cpu", f"{job.name} replayed a graph")
        return job

    fields: dict[str, Any] = {
        "max_steps": 20,
        "ordering": {"sequential": {}},
        "validate_every": 9,
        "checkpoint": {"every_steps": 5, "keep": 4},
    }
    # Adam's coefficients differ in every step, and SGD shows an error in the clipping.
    mlp = make_job(new_folder(cluster, "mlp"), name="mlp", **fields)
    mlp.spec["optimizer"]["clip_norm"] = 0.5
    case = models.convnet(torch.nn.BatchNorm2d)
    convnet = case.job(new_folder(cluster, "convnet"), name="convnet", optimizer=CLIPPED, **fields)
    differences = []
    for job, module, tolerance in (
        (mlp, reference.load_module(mlp.spec["model"]["initial_weights"]), TOLERANCE),
        (convnet, case.module, 1e-4),
    ):
        differences.append(compare(replayed(job), eager.train(job, module), tolerance))
        # Neither may see the step that was queued behind its own.
        nine, ten = (eager.train(job.variant(job.name, max_steps=n), module) for n in (9, 10))
        validated = job.lines("validation.jsonl")[0]["loss"]
        within(tolerance, abs(validated - nine.validation_loss), f"{job.name}'s validation")
        saved = load_file(job.checkpoints()[1] / "model.safetensors")
        within(tolerance, distance(saved, ten.weights), f"{job.name}'s checkpoint")

    # A graph must not freeze what changes from step to step, such as the rate or dropout's masks.
    schedule = ADAMW | {"schedule": {"warmup_steps": 8, "cosine": {}}}
    dropout = models.mlp(0.3).job(new_folder(cluster, "dropout"), name="dropout", **fields)
    pairs = [
        replayed(mlp.variant("scheduled", optimizer=schedule, precision="bfloat16")),
        complete(cluster, mlp.variant("passes", micro_batch_size=6)),
        complete(cluster, dropout),
    ]
    with type(cluster)(new_folder(cluster, "plain")) as plain:
        start_workers(plain, device, "", flags=["--no-cuda-graphs"])
        for job in pairs:
            check(job, complete(plain, job.variant(f"plain-{job.name}")).weights(), TOLERANCE)
        expect(recordings(plain), 0, "graphs with --no-cuda-graphs")
    return differences


def skipped_steps(cluster: Cluster, device: str) -> list[float]:
    start_workers(cluster, device, "", "")
    job = make_job(cluster.folder, loss="mse", ordering={"sequential": {}})
    rows = load_file(job.spec["data"]["train"][0])
    # In two steps in a row, on either worker, and in the short batch.
    rows["x"][[42, 49, 100]] = 1e30
    save_file(rows, job.spec["data"]["train"][0])
    expected = reference.train(job).weights
    differences: list[float] = []
    for workers in (1, 2):
        # A limit that is never reached, so that the norm is taken and changes nothing.
        for clipping in ({}, {"clip_norm": 1e6}):
            name = f"skips-{len(differences)}"
            run = job.variant(name, workers={"min": workers}, optimizer=ADAMW | clipping)
            differences.append(check(complete(cluster, run), expected, TOLERANCE))
            skipped = [line["step"] for line in run.lines() if line.get("skipped")]
            expect(skipped, [3, 4, 7, 10, 11, 14, 17, 18], "skipped steps")
            notice = cluster.events(run, "NOTICE")[0]["message"]
            expect(notice.rpartition(", ")[2], "in rows 42", "the first notice's end")
    return differences


def kill_ahead(cluster: Cluster, device: str) -> list[float]:
    """Kills a worker at no set place, while nothing makes the others wait for their queues."""
    start_workers(cluster, device, "", "", "")
    job = make_endless_job(
        cluster.folder,
        workers={"min": 1, "max": 3},
        ordering={"sequential": {}},
        checkpoint={"every_steps": 0},
        log_every=1,
    )
    cluster.submit(job)
    cluster.await_progress(job, 50)
    cluster.daemons[1].kill()
    wait_for(lambda: cluster.events(job, "RECOVERED"), "a recovery")
    cluster.await_progress(job, 50)
    cluster.finish(job)
    lines, expected = job.lines(), reference.train(job)
    expect((lines[0]["workers"], lines[-1]["workers"]), (3, 2), "workers at first and at last")
    expect([line["step"] for line in lines], list(range(1, job.spec["max_steps"] + 1)), "steps")
    # The weights would soon forget a wrong step, but the log does not.
    off = float(np.abs(np.array([line["loss"] for line in lines]) - expected.losses).max())
    return [max(within(TOLERANCE, off, "losses"), check(job, expected.weights, TOLERANCE))]


def shards(cluster: Cluster, device: str) -> list[float]:
    start_workers(cluster, device, "", "", "scatter:15:kill")
    differences = []
    # Only the last gets as far as the fault.
    for stage, steps in ((1, 10), (2, 10), (3, 20)):
        folder = new_folder(cluster, f"stage-{stage}")
        job = make_job(
            folder, (7, 33, 17, 9, 3), name=folder.name, max_steps=steps, record_order=True
        )
        job.spec |= {"strategy": sharded(stage), "workers": {"min": 2, "max": 3}}
        differences.append(compare(complete(cluster, job)))
    expect(cluster.unfired_faults(), [], "faults that never fired")
    expect([it["step"] for it in cluster.events(job, "RECOVERED")], [14], "recoveries")
    return differences


def exported(cluster: Cluster, device: str) -> list[float]:
    start_workers(cluster, device, "", "")

    def run(job: Job, workers: int = 2) -> Job:
        return complete(cluster, job.variant(job.name, workers={"min": workers}))

    def prepare(name: str, case: models.Case, **fields: Any) -> Job:
        return case.job(new_folder(cluster, name), name=name, **fields)

    differences = []
    cases = [models.convnet(), models.lstm(), models.transformer(), models.oddities()]
    # More than one bucket on a GPU.
    for index, case in enumerate([*cases, models.wide(5)]):
        job = prepare(f"model-{index}", case, optimizer=CLIPPED)
        job.spec["model"]["recompute"] = index % 2 == 1
        differences.append(check(run(job), eager.train(job, case.module).weights))
    case = models.convnet(torch.nn.BatchNorm2d)
    job = prepare("batch-norm", case, optimizer=CLIPPED)
    differences.append(check(run(job, 1), eager.train(job, case.module).weights))
    job = prepare("dropout", models.transformer(0.2), micro_batch_size=3)
    differences.append(check(run(job), run(job.variant("alone"), 1).weights()))
    case = models.mlp()
    job = prepare(
        "bfloat16", case, rows=48, optimizer=CLIPPED, precision="bfloat16", compression="bfloat16"
    )
    module = case.module if device == "cpu" else with_cudas_autocast(case.module)
    check(run(job), eager.train(job, module).weights, 2e-3)
    return differences


def rounds(cluster: Cluster, device: str) -> list[float]:
    start_workers(cluster, device, "", "")
    differences = []
    for rule in averaging.RULES:
        folder = new_folder(cluster, rule.replace("_", "-"))
        job = averaging.make_averaging_job(folder, rule, name=folder.name, workers={"min": 2})
        job.spec["period"] = {"per_partition": {"steps": [2, 4, 3]}, "warmup_steps": 2}
        job.spec["checkpoint"] = {"every_steps": 10}
        complete(cluster, job)
        expected = averaging.train(job)
        differences.append(compare(job, expected))

    # The last rule's states go from a checkpoint back onto the device.
    resumed = complete(cluster, job.variant("resumed", resume_from=str(job.checkpoints()[0])))
    differences.append(check(resumed, expected.weights, TOLERANCE))

    # The device holds back a step that is not finite, and the one queued behind it.
    job = averaging.make_averaging_job(
        new_folder(cluster, "skips"), "local_sgd", loss="mse", name="skips"
    )
    rows = load_file(path := job.spec["data"]["train"][2])
    rows["x"][7] = 1e30
    save_file(rows, path)
    expect(complete(cluster, job).summary()["skipped_steps"], 4, "skipped steps")
    return [*differences, check(job, averaging.train(job).weights, TOLERANCE)]


def balanced(cluster: Cluster, device: str) -> list[float]:
    start_workers(cluster, device, "", "")

    def run(name: str, **settings: object) -> Job:
        job = make_job(cluster.folder, name=name, workers={"min": 2})
        job.spec |= balancing.ordering("cd_grab", **settings)
        job.spec["data"]["partitions"] = 3
        balancing.assert_permutations(complete(cluster, job))
        return job

    exact = run("exact")
    balancing.replay(exact).assert_orders(exact)
    # PyTorch has no sketch to compare with, but it can train on the orders that one gave.
    return [compare(exact), compare(run("sketched", sketch_size=32))]


SCENARIOS: dict[str, Callable[[Cluster, str], list[float]]] = {
    "graphs": graphs,
    "skipped-steps": skipped_steps,
    "killed-ahead": kill_ahead,
    "exported": exported,
    "sharded": shards,
    "averaging": rounds,
    "ordering": balanced,
    "device-assert": device_assert,
    "one-worker": partial(undisturbed, workers=1),
    "two-workers": partial(undisturbed, workers=2),
    "killed-worker": partial(lose_a_worker, workers=2, action="kill"),
    # Its sockets stay open, so only an abort frees the others, who must then connect again.
    "frozen-worker": partial(lose_a_worker, workers=3, action="freeze"),
    **several_gpus.SCENARIOS,
}


def main(scenario: str, device: str, folder: Path) -> None:
    if scenario in several_gpus.SCENARIOS and device != "cpu" and torch.cuda.device_count() < 2:
        outcome.skip("needs two GPUs")
    with Cluster(folder) as cluster:
        differences = SCENARIOS[scenario](cluster, device)
    outcome.show(f"{len(differences)} jobs on {device} within {max(differences):.1e} of PyTorch")


if __name__ == "__main__":
    outcome.run_check(main)
