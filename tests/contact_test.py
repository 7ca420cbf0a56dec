"""Workers that stay alive, and lose contact with a coordinator that does too."""

import signal

import pytest

from tests.harness import averaging, reference
from tests.harness.cluster import Cluster, wait_for
from tests.harness.faults import messages, steps_loaded
from tests.harness.jobs import TOLERANCE, distance, make_endless_job, sharded
from tests.harness.proxy import Proxy

WAITING = "may still hold the newest state"


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path, "--heartbeat-timeout", "2s", "--rejoin-timeout", "1m") as cluster:
        yield cluster


@pytest.fixture
def proxy(cluster):
    with Proxy(cluster.address) as proxy:
        yield proxy


def start_behind(proxy, cluster, count):
    direct, cluster.address = cluster.address, proxy.address
    workers = cluster.start_workers(*[""] * count)
    cluster.address = direct
    return workers


def start_job(cluster, tmp_path, workers, **fields):
    """It has no checkpoint to go back to."""
    job = make_endless_job(tmp_path, workers={"min": workers}, ordering={"sequential": {}})
    job.spec |= {"checkpoint": {"every_steps": 0}, "log_every": 100} | fields
    cluster.submit(job)
    cluster.await_progress(job, 10)
    return job


def await_wait(cluster, job):
    cluster.await_job(job, lambda it: not it["workers"] and WAITING in it["message"], "the wait")


def assert_nothing_lost(cluster, job, train=reference.train):
    wait_for(lambda: cluster.events(job, "RECOVERED"), "the recovery")
    cluster.finish(job)
    assert not any("steps back" in it for it in messages(cluster, job, "RECOVERED"))
    assert steps_loaded(cluster, job) == []
    assert distance(job.weights(), train(job).weights) < TOLERANCE
    assert [it["step"] for it in job.lines()] == list(range(100, job.spec["max_steps"] + 1, 100))


@pytest.mark.parametrize(
    ("workers", "strategy"), [(1, {"ddp": {}}), (2, {"ddp": {}}), (2, sharded(3, 0))], ids=range(3)
)
def test_a_reset_of_all_connections_costs_nothing(cluster, proxy, tmp_path, workers, strategy):
    start_behind(proxy, cluster, workers)
    job = start_job(cluster, tmp_path, workers, strategy=strategy)
    proxy.reset()
    assert_nothing_lost(cluster, job)


def test_workers_behind_a_stalled_proxy_keep_what_they_train_meanwhile(cluster, proxy, tmp_path):
    start_behind(proxy, cluster, 2)
    job = start_job(cluster, tmp_path, 2, strategy=sharded(1, 0))
    proxy.flowing.clear()
    await_wait(cluster, job)
    last_heard = cluster.status(job)["step"]
    proxy.flowing.set()
    assert_nothing_lost(cluster, job)
    assert cluster.events(job, "RECOVERED")[0]["step"] > last_heard


def test_paused_machines_come_back_with_their_partitions(cluster, tmp_path):
    workers = cluster.start_workers("", "")
    job = averaging.make_averaging_job(tmp_path, "local_sgd", loss="mse", workers={"min": 2})
    job.spec |= {"max_steps": 10**9, "checkpoint": {"every_steps": 0}}
    cluster.submit(job)
    cluster.await_progress(job, 10)
    for worker in workers:
        worker.signal(signal.SIGSTOP)
    await_wait(cluster, job)
    workers[0].signal(signal.SIGCONT)
    cluster.await_job(job, lambda it: it["workers"], "the first worker")
    workers[1].signal(signal.SIGCONT)
    wait_for(lambda: cluster.events(job, "RECOVERED"), "the recovery")
    assert sum("is back in its seat" in it for it in messages(cluster, job, "NOTICE")) == 2
    assert cluster.events(job, "WORKER_JOINED") == []


def test_a_late_return_to_a_restarted_coordinator_costs_nothing(cluster, tmp_path):
    (worker,) = cluster.start_workers("")
    job = start_job(cluster, tmp_path, 1)
    worker.signal(signal.SIGSTOP)
    # The second restart falls within the wait.
    for _ in range(2):
        cluster.coordinator.kill()
        cluster.start_coordinator()
        await_wait(cluster, job)
    worker.signal(signal.SIGCONT)
    assert_nothing_lost(cluster, job)


def test_nobody_waits_for_a_worker_that_has_been_restarted(cluster, tmp_path):
    (worker,) = cluster.start_workers("")
    job = start_job(cluster, tmp_path, 1)
    worker.kill()
    cluster.start_worker("stranger")
    cluster.await_job(job, lambda it: it["workers"] and WAITING in it["message"], "the wait")
    cluster.start_worker("w0").await_log("connected to the coordinator")
    assert WAITING not in cluster.status(job)["message"]
    wait_for(lambda: cluster.events(job, "RECOVERED"), "the recovery")


def test_a_paused_job_lends_its_worker_and_loses_nothing(cluster, tmp_path):
    cluster.start_workers("")
    job = start_job(cluster, tmp_path, 1)
    cluster.run("pause", job.name)
    step = cluster.status(job)["step"]
    cluster.run("submit", job.variant("other", max_steps=5).write(), "--wait")
    cluster.finish(job)
    assert steps_loaded(cluster, job) == [step]
    assert distance(job.weights(), reference.train(job).weights) < TOLERANCE
