"""Jobs that draw their rows from several sources by weight."""

import math
import signal
from fractions import Fraction

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from tests.harness import reference
from tests.harness.cluster import wait_for
from tests.harness.faults import steps_loaded
from tests.harness.jobs import TOLERANCE, distance, make_endless_job, write_rows

pytest_plugins = ["tests.harness.fixtures"]

SIZES = (101, 23)


def mixed_job(folder, weights=(0.75, 0.25), **fields):
    """Its paths are relative to the job file."""
    job = make_endless_job(folder, **fields)
    names = ["large.safetensors", "small.safetensors"]
    for seed, (name, rows) in enumerate(zip(names, SIZES, strict=True)):
        write_rows(folder / name, rows, 7, 3, "mse", seed)
    job.spec["data"] = {
        "mix": [{"train": it, "weight": weight} for it, weight in zip(names, weights, strict=True)]
    }
    return job


def by_pytorch(job, changes):
    """Trains a sequential mix of two sources. `changes` has their weights by the steps done."""
    drawn, rows = [0, 0], []
    for step in range(job.spec["max_steps"]):
        if step in changes:
            first, second = (Fraction(str(it)) for it in changes[step])
            share, before, since = first / (first + second), list(drawn), 0
        since += job.spec["batch_size"]
        from_first = math.floor(since * share + Fraction(1, 2))
        for source, count in enumerate([from_first, since - from_first]):
            end = before[source] + count
            rows += [source * SIZES[0] + it % SIZES[source] for it in range(drawn[source], end)]
            drawn[source] = end
    files = [load_file(job.folder / it["train"]) for it in job.spec["data"]["mix"]]
    path = job.folder / "drawn.safetensors"
    joined = {name: np.concatenate([it[name] for it in files]) for name in "xy"}
    save_file({name: values[rows] for name, values in joined.items()}, path)
    return reference.train(job.variant("plain", data={"train": [str(path)]})).weights


def test_a_mix_trains_as_pytorch_does_though_a_worker_is_killed(cluster, tmp_path):
    job = mixed_job(
        tmp_path, (0.7, 0.3), max_steps=20, ordering={"sequential": {}}, workers={"max": 2}
    )
    cluster.start_workers("", "exchange:9:kill")
    cluster.submit(job)
    cluster.await_state(job)
    assert cluster.unfired_faults() == []
    assert job.summary()["examples"] == 20 * 16
    assert distance(job.weights(), by_pytorch(job, {0: (0.7, 0.3)})) < TOLERANCE


def test_an_epoch_has_as_many_rows_as_all_sources_together(pool, tmp_path):
    job = pool.run(mixed_job(tmp_path, (1, 0), epochs=2), "cpu")
    assert job.summary()["examples"] == 2 * math.ceil(sum(SIZES) / 16) * 16


def test_a_shuffled_mix_resumes_on_other_workers(pool, tmp_path):
    whole = pool.run(mixed_job(tmp_path, (0.7, 0.3), max_steps=20), "cpu")
    first = pool.run(whole.variant("first", max_steps=7), "cpu")
    second = pool.run(whole.variant("second", resume_from=str(first.output)), "cpu cpu,cpu")
    assert distance(second.weights(), whole.weights()) < TOLERANCE


def test_a_job_that_resumes_with_other_weights_goes_on_in_each_source(pool, tmp_path):
    first = pool.run(mixed_job(tmp_path, max_steps=7, ordering={"sequential": {}}), "cpu")
    second = first.variant("second", max_steps=20, resume_from=str(first.output))
    second.spec["data"]["mix"][0]["weight"] = 0.2
    said = pool.submit(second, "cpu")
    assert "from the checkpoint's [0.75, 0.25] to the job's [0.2, 0.25]" in said
    expected = by_pytorch(second, {0: (0.75, 0.25), 7: (0.2, 0.25)})
    assert distance(second.weights(), expected) < TOLERANCE


def test_the_same_rows_in_other_sources_are_another_job(pool, tmp_path):
    first = pool.run(mixed_job(tmp_path, max_steps=3), "cpu")
    both = [it["train"] for it in first.spec["data"]["mix"]]
    data = {"mix": [{"train": both, "weight": 1}]}
    second = first.variant("second", data=data, resume_from=str(first.output))
    with pytest.raises(RuntimeError, match=r"a mix of 124 rows.*a mix of 101 \+ 23 rows"):
        pool.run(second, "cpu")


def test_steered_weights_apply_from_the_recorded_step_and_survive_a_rollback(cluster, tmp_path):
    job = mixed_job(
        tmp_path, ordering={"sequential": {}}, checkpoint={"every_steps": 0}, workers={"max": 2}
    )
    workers = cluster.start_workers("", "")
    cluster.submit(job)
    cluster.await_progress(job)
    cluster.run("checkpoint", job.name)
    cluster.await_progress(job, 20)
    cluster.run("update", job.name, "data.mix.0.weight=0.2")
    step = cluster.events(job, "UPDATED")[-1]["step"]
    cluster.await_progress(job, 20)
    for worker in workers:
        worker.signal(signal.SIGSTOP)
    for worker in workers:
        worker.kill()

    cluster.start_worker("spare")
    assert wait_for(lambda: steps_loaded(cluster, job), "the rollback")[0] < step
    cluster.await_job(job, lambda status: status["step"] > step, "the replay")
    cluster.finish(job)
    expected = by_pytorch(job, {0: (0.75, 0.25), step: (0.2, 0.25)})
    assert distance(job.weights(), expected) < TOLERANCE
