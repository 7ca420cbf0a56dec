"""Stray connections to the port on which a worker meets its peers."""

import signal
import socket
from contextlib import ExitStack, suppress

import psutil
import pytest

from tests.harness.cluster import Cluster, wait_for
from tests.harness.faults import await_workers
from tests.harness.jobs import make_endless_job
from tests.harness.ports import listening_ports

GREETINGS = [b"GET /healthz HTTP/1.1\r\n\r\n", b"", b"\x01", b"\xff" * 64]
FEW_FILES = ["prlimit", "--nofile=200:300"]


def probe(worker, held):
    for port in listening_ports(worker):
        for number in range(600):
            with suppress(OSError):
                stray = socket.create_connection(("127.0.0.1", port), 2)
                stray.sendall(GREETINGS[number % len(GREETINGS)])
                held.enter_context(stray) if number % 3 == 0 else stray.close()


@pytest.mark.parametrize("faults", ["", "connect:0:freeze"], ids=["training", "regrouping"])
def test_strays_cost_a_worker_nothing(tmp_path, faults):
    job = make_endless_job(tmp_path, workers={"min": 2})
    with Cluster(tmp_path, "--heartbeat-timeout", "60s") as cluster, ExitStack() as held:
        worker = cluster.start_worker("a", launcher=FEW_FILES, flags=["--listen", "none"])
        peer = cluster.start_worker("b", faults=faults)
        cluster.submit(job)
        if faults:
            peer.await_log("fault fired")
        else:
            await_workers(cluster, job, 2)
        wait_for(lambda: listening_ports(worker), "the port")
        process = psutil.Process(worker.process.pid)
        assert process.rlimit(psutil.RLIMIT_NOFILE) == (300, 300)
        before = process.num_fds()
        probe(worker, held)
        peer.signal(signal.SIGCONT)
        assert cluster.await_progress(job, 100)["generation"] == 1
        assert process.num_fds() < before + 5
