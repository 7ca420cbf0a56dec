"""The daemons' logs, as text and as JSON."""

import json
from datetime import datetime

from tests.harness.cluster import Cluster
from tests.harness.jobs import make_job

JSON = ("--log-format", "json")


def lines_of(daemon):
    # The harness puts standard output, which has the address, in the same file.
    lines = [it for it in daemon.log.splitlines() if not it.startswith("listening on ")]
    return [json.loads(line) for line in lines]


def place_of(daemon, text):
    line = next(line for line in lines_of(daemon) if text in line["message"])
    return tuple(line.get(field) for field in ("job", "generation", "step"))


def run_with_a_pause(cluster, job):
    job.spec |= {"max_steps": 10**12, "log_every": 1000, "validate_every": 10**6}
    cluster.submit(job)
    cluster.await_progress(job)
    cluster.finish(job)
    return cluster.events(job, "PAUSED")[0]["step"]


def test_json_lines_say_job_generation_and_step(tmp_path):
    with Cluster(tmp_path, *JSON) as cluster:
        worker = cluster.start_worker("w0", flags=JSON)
        job = make_job(tmp_path)
        paused = run_with_a_pause(cluster, job)
        coordinator = cluster.coordinator
        assert place_of(coordinator, "worker w0 connected") == (None, None, None)
        assert place_of(coordinator, "started on") == ("job", 1, 0)
        assert place_of(coordinator, "paused") == ("job", 1, paused)
        assert place_of(coordinator, "succeeded") == ("job", 2, job.spec["max_steps"])
        assert place_of(worker, "connected to") == (None, None, None)
        assert place_of(worker, "serving job") == ("job", 0, 0)
        assert place_of(worker, "generation 2 starts") == ("job", 2, paused)

        odd = 'a", "level": "FORGED\\'
        broken = job.variant(
            "broken", data=job.spec["data"] | {"train": [f"{tmp_path}/{odd}.safetensors"]}
        )
        cluster.submit(broken)
        cluster.await_state(broken, "FAILED")
        for daemon in (coordinator, worker):
            assert place_of(daemon, odd) == ("broken", 0, 0)
            for line in lines_of(daemon):
                assert line["level"] in ("INFO", "WARNING")
                assert datetime.fromisoformat(line["time"]).tzinfo is not None


def test_text_lines_end_with_the_same(tmp_path):
    with Cluster(tmp_path) as cluster:
        worker = cluster.start_worker("w0")
        step = run_with_a_pause(cluster, make_job(tmp_path))
        assert (
            f"step {step}: paused [job=job generation=1 step={step}]\n" in cluster.coordinator.log
        )
        assert worker.await_log("generation 2 starts").endswith(
            f" [job=job generation=2 step={step}]"
        )
        assert "worker w0 connected\n" in cluster.coordinator.log
