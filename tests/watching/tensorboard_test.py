"""The real TensorBoard, with each of its two loaders, shows what the job's own logs hold."""

import signal
from contextlib import ExitStack, contextmanager, suppress

import numpy as np

from tests.harness.cluster import Cluster, Daemon, muster, wait_for
from tests.harness.jobs import Job, make_endless_job, make_job
from tests.harness.tools import tool
from tests.watching.web import Site

pytest_plugins = ["tests.storage.s3"]


@contextmanager
def tensorboard(folder, fast):
    flags = [
        f"--logdir={folder}",
        f"--load_fast={str(fast).lower()}",
        "--host=127.0.0.1",
        "--port=0",
        "--reload_interval=1",
        "--samples_per_plugin=scalars=1000000",
    ]
    daemon = Daemon([tool("tensorboard"), *flags], folder / f"{fast}.log", {"PYTHONPATH": ""})
    try:
        yield Site(daemon.await_log(" at http").split()[0].replace(":", "http:", 1))
    finally:
        daemon.signal(signal.SIGTERM)
        daemon.wait()


def assert_shows(site, job):
    """Waits for TensorBoard to catch up."""
    run = f"{job.output.name}/tensorboard"
    wanted = {f"train/{it}": ("metrics.jsonl", it) for it in ("loss", "learning_rate", "workers")}
    if (job.output / "validation.jsonl").exists():
        wanted |= {f"validation/{it}": ("validation.jsonl", it) for it in ("loss", "accuracy")}
    for tag, (file, field) in wanted.items():
        expected = [(it["step"], float(np.float32(it[field]))) for it in job.lines(file)]
        assert expected
        path = f"/data/plugin/scalars/scalars?run={run}&tag={tag}"

        def shown(path=path):
            found = site.ask(path).status == 200
            return [(step, value) for _, step, value in site.json(path)] if found else []

        with suppress(TimeoutError):
            wait_for(lambda shown=shown, expected=expected: shown() == expected, tag, patience=30)
        assert shown() == expected


def test_it_follows_a_rollback_a_restart_and_a_resume(tmp_path):
    with Cluster(tmp_path) as cluster, ExitStack() as stack:
        sites = [stack.enter_context(tensorboard(tmp_path, fast)) for fast in (True, False)]
        worker = cluster.start_worker("w0")
        job = make_endless_job(tmp_path, log_every=100, checkpoint={"every_steps": 10**9})
        cluster.submit(job)
        cluster.await_progress(job, 300)
        cluster.coordinator.kill()
        cluster.start_coordinator()
        cluster.await_progress(job, 300)
        cluster.run("checkpoint", job.name)
        saved = cluster.status(job)["checkpoint"]
        wait_for(lambda: job.lines()[-1]["step"] > saved["step"] + 2000, "steps to lose")
        worker.kill()
        end = saved["step"] + 1000
        cluster.run("update", job.name, "optimizer.learning_rate=0.002", f"max_steps={end}")
        cluster.start_worker("w1")
        cluster.await_state(job)
        assert [line["step"] for line in job.lines()] == list(range(100, end + 1, 100))
        for site in sites:
            assert_shows(site, job)

        job.spec |= {"max_steps": end - 500, "resume_from": saved["path"], "overwrite": True}
        cluster.run("delete", job.name)
        cluster.run("submit", job.write(), "--wait")
        assert job.lines()[-1]["learning_rate"] != 0.002
        for site in sites:
            assert_shows(site, job)


def test_an_overwritten_run_leaves_no_events_behind(tmp_path):
    job = make_job(tmp_path, max_steps=40)
    muster("train", job.write())
    (foreign := job.output / "tensorboard" / "notes.txt").write_text("kept")
    job.spec |= {"max_steps": 20, "log_every": 2, "batch_size": 20}
    muster("train", job.write(), "--overwrite")
    assert foreign.exists()
    assert len(list(foreign.parent.glob("*tfevents*"))) == 1
    with tensorboard(tmp_path, fast=True) as site:
        assert_shows(site, job)
        times = site.json("/data/plugin/scalars/scalars?run=job/tensorboard&tag=train/loss")
        assert [time for time, _, _ in times] == [line["time"] for line in job.lines()]


def test_in_s3_each_event_file_is_one_whole_object(tmp_path, s3):
    stored = s3.stage(make_endless_job(tmp_path, checkpoint={"every_steps": 10**9}))
    with Cluster(tmp_path) as cluster:
        cluster.start_worker("w0")
        cluster.submit(stored)
        wait_for(lambda: len(s3.names(f"{stored.address}/tensorboard")) > 1, "a second file")
        cluster.finish(stored)
    assert not [name for name in s3.names(f"{stored.address}/tensorboard") if ".tail" in name]
    copy = Job(tmp_path, stored.spec | {"output": stored.output})
    with tensorboard(tmp_path, fast=True) as site:
        assert_shows(site, copy)
