"""Listeners on loopback without credentials, and the other users of the machine."""

import os
import re
import shutil
import subprocess
import sys

import psutil
import pytest

from tests.harness.cluster import BIN, PATIENCE, Cluster, Daemon, muster, wait_for
from tests.harness.grpcurl import GRPCURL, run_grpcurl
from tests.harness.jobs import make_endless_job
from tests.watching.web import HTTP, coordinator_site, worker_site

pytestmark = pytest.mark.skipif(
    os.geteuid() != 0 or not shutil.which("setpriv"), reason="needs root and setpriv"
)

FETCH = """
import http.client, sys
for path in sys.argv[2:]:
    connection = http.client.HTTPConnection(sys.argv[1])
    connection.request("GET", path)
    print(connection.getresponse().status)
"""


def as_user(user):
    """It can open any file, since the programs may lie in root's home."""
    rights = ["--inh-caps=+dac_override", "--ambient-caps=+dac_override"]
    rights.append("--securebits=+no_setuid_fixup")
    return ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups", *rights]


OWNER, STRANGER, ROOT = as_user(61001), as_user(61002), []


def output_of(*command):
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=False)
    return result.stdout + result.stderr


def codes(user, address, protoset):
    """Of a call to each method that the listener serves."""
    services = run_grpcurl("-plaintext", "-protoset-out", protoset, address, "list").split()
    found = set()
    for service in services:
        for method in run_grpcurl("-plaintext", address, "list", service).split():
            flags = ["-plaintext", "-protoset", protoset, "-d", "{}"]
            # Health's Watch never ends.
            limit = ["-max-time", "2"] if method.endswith(".Watch") else []
            said = output_of(*user, GRPCURL, *flags, *limit, address, method)
            found.add(code[1] if (code := re.search(r"(?:Code:|code =) (\w+)", said)) else "OK")
    return found


def statuses(user, site):
    """Of each page that the listener serves."""
    paths = site.ask("/none").text.partition("these exist: ")[2].split()
    assert "/metrics" in paths
    return set(output_of(*user, sys.executable, "-c", FETCH, site.address, *paths).split())


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_the_daemons_serve_only_their_user_and_root(tmp_path, host):
    protoset = tmp_path / "protoset"
    with Cluster(tmp_path, *HTTP, host=host, launcher=OWNER) as cluster:
        worker = cluster.start_worker("w", launcher=OWNER, flags=HTTP)
        for address in (cluster.address, worker.await_log("is listening on ")):
            assert codes(STRANGER, address, protoset) == {"PermissionDenied"}
            assert "Health" in output_of(*OWNER, GRPCURL, "-plaintext", address, "list")
        assert "PermissionDenied" not in codes(OWNER, cluster.address, protoset)
        for site in (coordinator_site(cluster), worker_site(worker)):
            assert statuses(STRANGER, site) == {"403"}
            assert {"200"} <= statuses(OWNER, site) == statuses(ROOT, site) <= {"200", "400"}
        intruder = cluster.start_worker("intruder", launcher=STRANGER)
        assert intruder.wait() == 1
        assert "belongs to another user" in intruder.log


def test_insecure_lets_every_user_in(tmp_path):
    job = make_endless_job(tmp_path, workers={"min": 2})
    with Cluster(tmp_path, *HTTP, "--insecure") as cluster:
        for name, user in (("a", OWNER), ("b", STRANGER)):
            cluster.start_worker(name, launcher=user, flags=["--insecure"])
        muster("submit", job.write(), "--coordinator", cluster.address, launcher=STRANGER)
        cluster.await_progress(job)
        assert "403" not in statuses(STRANGER, coordinator_site(cluster))


def test_a_worker_of_root_trains_beside_the_owners(tmp_path):
    job = make_endless_job(tmp_path, workers={"min": 3})
    with Cluster(tmp_path, launcher=OWNER) as cluster:
        for name, user in (("a", OWNER), ("b", ROOT), ("c", OWNER)):
            cluster.start_worker(name, launcher=user)
        cluster.submit(job)
        assert cluster.await_progress(job)["generation"] == 1


def test_nobody_else_reaches_a_job_under_train(tmp_path):
    job = make_endless_job(tmp_path, workers={"min": 2})
    train = Daemon([*OWNER, BIN / "muster", "train", job.write()], tmp_path / "train.log")
    try:
        wait_for(lambda: (job.output / "metrics.jsonl").exists() and job.lines(), "training")
        children = psutil.Process(train.process.pid).children()
        (coordinator,) = (it for it in children if "coordinator" in it.cmdline()[0])
        (port,) = (it.laddr.port for it in coordinator.net_connections() if not it.raddr)
        where = ["--coordinator", f"127.0.0.1:{port}"]
        for command in (["fetch", job.name, tmp_path / "taken"], ["cancel", job.name]):
            refused = muster(*command, *where, launcher=STRANGER, check=False)
            assert "belongs to another user" in refused.stderr
        muster("cancel", job.name, *where, launcher=OWNER)
        train.wait()
    finally:
        train.kill()
