"""Frozen weights in shards and at a join, and gathering in bfloat16 where that is exact."""

import functools
import signal

import psutil
import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.harness import hugging_face, models
from tests.harness.cluster import wait_for
from tests.harness.faults import messages, steps_loaded
from tests.harness.jobs import TOLERANCE, sharded

pytest_plugins = ["tests.harness.fixtures"]

THREE = "cpu cpu cpu"
# Each pass then has the same rows on any devices, so that bfloat16 rounds alike.
FIXED_PASSES = {"micro_batch_size": 1, "max_steps": 6}


def assert_same_model(job, other, tolerance=TOLERANCE):
    ours, theirs = (load_file(it.output / "model.safetensors") for it in (job, other))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=tolerance)


@pytest.mark.parametrize(
    ("dtype", "precision"), [(torch.bfloat16, "float32"), (torch.float32, "bfloat16")], ids=str
)
@pytest.mark.parametrize(
    "layout",
    [{"strategy": sharded()}, {"group": {"workers": 2, "sharded": {}}}],
    ids=["sharded", "groups"],
)
def test_frozen_shards_leave_the_result_unchanged(pool, tmp_path, dtype, precision, layout):
    whole = models.adapted(dtype).job(tmp_path, precision=precision, **FIXED_PASSES)
    job = whole.variant("sharded", **layout)
    assert_same_model(pool.run(job, THREE), pool.run(whole, THREE), tolerance=1e-4)
    assert job.summary()["validation"] == pytest.approx(whole.summary()["validation"], abs=1e-4)


def test_gathering_in_bfloat16_changes_no_bit(pool, tmp_path):
    whole = hugging_face.llama().job(tmp_path, precision="bfloat16")
    job = whole.variant("sharded", strategy=sharded())
    assert_same_model(pool.run(job, "cpu cpu"), pool.run(whole, "cpu cpu"), tolerance=0)


@pytest.mark.parametrize("every_steps", [0, 2], ids=["from the archive", "from a checkpoint"])
def test_a_lost_workers_frozen_weights_are_read_again(cluster, pool, every_steps):
    whole = models.adapted().job(cluster.folder, **FIXED_PASSES)
    job = whole.variant("sharded", strategy=sharded(), workers={"min": 1, "max": 3})
    job.spec["checkpoint"] = {"every_steps": every_steps}
    cluster.start_workers("", "forward:5:kill", "")
    cluster.submit(job)
    cluster.await_state(job)
    assert (cluster.unfired_faults(), steps_loaded(cluster, job)) == ([], [])
    assert_same_model(job, pool.run(whole, THREE), tolerance=1e-4)


def waiting_notices(cluster, job):
    return [it for it in messages(cluster, job, "NOTICE") if "waiting to read the frozen" in it]


@pytest.mark.parametrize("trouble", ["changed", "moved", "another run"])
def test_a_job_waits_for_the_frozen_weights_that_it_started_with(cluster, trouble):
    job = models.adapted().job(cluster.folder, strategy=sharded(), max_steps=10**9)
    job.spec |= {"workers": {"min": 1, "max": 2}, "checkpoint": {"every_steps": 0}}
    start, other = (cluster.folder / f"{it}.safetensors" for it in ("start", "other"))
    weights = models.adapted().module.state_dict()
    save_file(weights, start)
    save_file(models.adapted().module.state_dict(), other)
    workers = cluster.start_workers("", "")
    if trouble == "another run":
        runs = [job.variant(it.stem, max_steps=1, checkpoint={}) for it in (start, other)]
        for run, path in zip(runs, (start, other), strict=True):
            run.spec["model"]["initial_weights"] = str(path)
            cluster.run("submit", run.write(), "--wait")
        start, other = (it.output for it in runs)
        job.spec["resume_from"] = str(start)
    else:
        job.spec["model"]["initial_weights"] = str(start)
    cluster.submit(job)
    cluster.await_progress(job)
    kept = start.rename(cluster.folder / "kept")
    if trouble != "moved":
        other.rename(start)
    workers[1].kill()
    notice = wait_for(lambda: waiting_notices(cluster, job), "the notice")[0]
    assert str(start) in notice
    assert ("other weights than when the job started" in notice) == (trouble != "moved")

    loaded = steps_loaded(cluster, job)
    if trouble != "moved":
        start.rename(other)
    kept.rename(start)
    cluster.await_progress(job)
    cluster.finish(job, more_steps=1)
    assert steps_loaded(cluster, job) == loaded
    for name, values in load_file(job.output / "model.safetensors").items():
        assert "base" not in name or values.equal(weights[name])


def test_a_job_that_waits_for_frozen_weights_can_be_cancelled(cluster):
    job = models.adapted().job(cluster.folder, strategy=sharded(), max_steps=10**9)
    job.spec |= {"workers": {"min": 1, "max": 2}, "checkpoint": {"every_steps": 0}}
    start = cluster.folder / "start.safetensors"
    save_file(models.adapted().module.state_dict(), start)
    following = job.variant("following", max_steps=1)
    job.spec["model"]["initial_weights"] = str(start)
    workers = cluster.start_workers("", "")
    cluster.submit(job)
    cluster.await_progress(job)
    start.unlink()
    workers[1].kill()
    wait_for(lambda: waiting_notices(cluster, job), "the notice")
    cluster.run("cancel", job.name)
    cluster.run("submit", following.write(), "--wait")
    assert cluster.status(job)["state"] == "CANCELLED"


def test_frozen_files_that_a_recovery_found_corrupt_are_written_again(cluster):
    job = models.adapted(width=1024, blocks=2).job(cluster.folder, strategy=sharded())
    job.spec |= {"max_steps": 10**9, "workers": {"min": 1, "max": 2}}
    workers = cluster.start_workers("", "")
    cluster.submit(job)
    cluster.await_progress(job)
    cluster.run("checkpoint", job.name)
    with next(job.output.glob("checkpoints/frozen-*/*")).open("r+b") as file:
        file.seek(5000)
        file.write(b"harm")
    workers[1].kill()
    wait_for(lambda: cluster.events(job, "WORKER_LOST"), "the loss")
    cluster.await_progress(job)
    cluster.run("checkpoint", job.name)
    step = cluster.status(job)["checkpoint"]["step"]
    cluster.run("cancel", job.name)
    resumed = job.variant("resumed", resume_from=str(job.output), max_steps=step + 1)
    cluster.run("submit", resumed.write(), "--wait")
    assert steps_loaded(cluster, resumed)[0] >= step


def test_a_base_that_fits_no_one_worker_trains_in_shards(cluster):
    job = models.adapted(width=1024, blocks=32).job(cluster.folder, max_steps=1)
    job.spec |= {"workers": {"min": 2}, "batch_size": 2}
    del job.spec["data"]["validation"]
    for index in range(3):
        cluster.start_worker(f"w{index}", flags=["--memory", "56MiB"])
    assert "stage 3 on 3 workers would need" in cluster.refusal(job, "--wait")
    grouped = job.variant("grouped", group={"workers": 2})
    assert "`group: {workers: 3, sharded: {stage: 3}}` on 3" in cluster.refusal(grouped, "--wait")
    fits = job.variant("fits", strategy=sharded(), workers={"min": 3})
    cluster.run("submit", fits.write(), "--wait")
    assert fits.summary()["steps"] == 1


@pytest.mark.parametrize("changed", [False, True], ids=["the same file", "a changed file"])
def test_a_joiner_reads_the_frozen_weights_itself_if_they_are_the_jobs(cluster, changed):
    make = functools.partial(models.adapted, width=1024, blocks=4)
    frozen_bytes = 4 * 2 * 1024**2
    job = make().job(cluster.folder, max_steps=10**9, workers={"min": 1, "max": 2})
    job.spec |= {"checkpoint": {"every_steps": 0}, "log_every": 1000}
    start = cluster.folder / "start.safetensors"
    job.spec["model"]["initial_weights"] = str(start)
    weights = make().module.state_dict()
    save_file(weights, start)
    first = cluster.start_workers("")[0]
    cluster.submit(job)
    cluster.await_progress(job)
    if changed:
        save_file(make().module.state_dict(), start)

    counters = psutil.Process(first.process.pid).io_counters
    before = counters().write_chars
    joiner = cluster.start_worker("joiner", faults="forward:any:freeze")
    joiner.await_log("fault fired")
    sent = counters().write_chars - before
    assert (sent > frozen_bytes) if changed else (sent < frozen_bytes / 4)

    wait_for(lambda: psutil.Process(joiner.process.pid).status() == "stopped", "the freeze")
    first.kill()
    joiner.signal(signal.SIGCONT)
    cluster.finish(job, more_steps=1)
    assert steps_loaded(cluster, job) == []
    name = "layers.3.base.weight"
    assert load_file(job.output / "model.safetensors")[name].equal(weights[name])
