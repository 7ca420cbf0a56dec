"""Workers on separate hosts, which are network namespaces, and a cable that is pulled."""

import pytest

from tests.harness import network
from tests.harness.cluster import Cluster, wait_for
from tests.harness.jobs import TOLERANCE, distance, make_endless_job

WORKERS = ("a", "b", "c")


@pytest.fixture
def hosts():
    """A bridge on `hub`, and a host for each of three workers."""
    try:
        with network.hosts("hub", *WORKERS) as hosts:
            hub = hosts["hub"]
            hub.run("ip link add lan type bridge")
            hub.bring_up("lan")
            for name in WORKERS:
                peer = f"peer name eth0 netns {hosts[name].namespace}"
                hub.run(f"ip link add to-{name} up master lan type veth {peer}")
                hosts[name].bring_up("eth0")
            yield hosts
    except network.NoNamespacesError as error:
        pytest.skip(str(error))


@pytest.fixture
def cluster(hosts, tmp_path):
    hub = hosts["hub"]
    flags = ("--insecure", "--heartbeat-timeout", "2s")
    with Cluster(tmp_path, *flags, host=hub.address, launcher=hub.launcher) as cluster:
        for name in WORKERS:
            cluster.start_worker(name, launcher=hosts[name].launcher)
        cluster.await_pool(3)
        yield cluster


@pytest.mark.parametrize(
    "workers", [1, 2], ids=["it trains on alone", "it is cut off from its peer"]
)
def test_a_worker_that_is_cut_off_is_replaced_and_fenced(hosts, cluster, tmp_path, workers):
    job = make_endless_job(tmp_path, workers={"min": workers}, log_every=100)
    cluster.submit(job)
    assert cluster.await_progress(job)["workers"][0] == "a"
    hosts["hub"].run("ip link set to-a nomaster")
    (recovered,) = wait_for(lambda: cluster.events(job, "RECOVERED"), "the recovery")
    assert "lost worker a: silent for" in recovered["message"]
    # What the lone worker goes on computing has the old rate, so it would show in the result.
    cluster.run("update", job.name, "optimizer.learning_rate=0")

    hosts["hub"].run("ip link set to-a master lan")
    cluster.await_pool(3)
    cluster.run("update", job.name, "workers.max=3")
    cluster.await_job(
        job,
        lambda status: (
            status["events"][-1]["kind"] == "WORKER_JOINED" and len(status["workers"]) == 3
        ),
        "its return",
    )
    steps = cluster.finish(job)["step"]
    assert [line["step"] for line in job.lines()] == list(range(100, steps + 1, 100))

    undisturbed = job.variant(
        "undisturbed", workers={"min": 1}, max_steps=cluster.events(job, "UPDATED")[0]["step"]
    )
    cluster.run("submit", undisturbed.write(), "--wait")
    assert distance(job.weights(), undisturbed.weights()) < TOLERANCE
