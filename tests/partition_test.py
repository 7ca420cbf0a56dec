"""Workers on separate hosts, which are network namespaces, and a cable that is pulled."""

import os
import shutil
import subprocess

import pytest

from tests.harness.cluster import Cluster, wait_for
from tests.harness.jobs import TOLERANCE, distance, make_endless_job

# Routable only inside the namespaces below.
SUBNET = "10.77.0"
HOSTS = ("hub", "a", "b", "c")


def namespace(host):
    return f"muster-{os.getpid()}-{host}"


def inside(host):
    return ("ip", "netns", "exec", namespace(host))


def ip(host, command):
    subprocess.run([*inside(host), "ip", *command.split()], check=True)


@pytest.fixture
def cluster(tmp_path):
    """The coordinator and a bridge on `hub`, and a host for each of three workers."""
    if (
        not shutil.which("ip")
        or subprocess.run(["ip", "netns", "add", namespace("hub")], check=False).returncode
    ):
        pytest.skip("needs iproute2 and the right to create network namespaces")
    try:
        for command in (
            "link set lo up",
            "link add lan up type bridge",
            f"address add {SUBNET}.1/24 dev lan",
        ):
            ip("hub", command)
        for number, host in enumerate(HOSTS[1:], start=2):
            subprocess.run(["ip", "netns", "add", namespace(host)], check=True)
            peer = f"peer name eth0 netns {namespace(host)}"
            ip("hub", f"link add to-{host} up master lan type veth {peer}")
            for command in (
                "link set lo up",
                "link set eth0 up",
                f"address add {SUBNET}.{number}/24 dev eth0",
            ):
                ip(host, command)
        flags = ("--insecure", "--heartbeat-timeout", "2s")
        with Cluster(tmp_path, *flags, host=f"{SUBNET}.1", launcher=inside("hub")) as cluster:
            for host in HOSTS[1:]:
                cluster.start_worker(host, launcher=inside(host))
            cluster.await_pool(3)
            yield cluster
    finally:
        for host in HOSTS:
            subprocess.run(["ip", "netns", "delete", namespace(host)], check=False)


@pytest.mark.parametrize(
    "workers", [1, 2], ids=["it trains on alone", "it is cut off from its peer"]
)
def test_a_worker_that_is_cut_off_is_replaced_and_fenced(cluster, tmp_path, workers):
    job = make_endless_job(tmp_path, workers={"min": workers}, log_every=100)
    cluster.submit(job)
    assert cluster.await_progress(job)["workers"][0] == "a"
    ip("hub", "link set to-a nomaster")
    (recovered,) = wait_for(lambda: cluster.events(job, "RECOVERED"), "the recovery")
    assert "lost worker a: silent for" in recovered["message"]
    # What the lone worker goes on computing has the old rate, so it would show in the result.
    cluster.run("update", job.name, "optimizer.learning_rate=0")

    ip("hub", "link set to-a master lan")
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
