"""The systemd units: what systemd-analyze says of them, and their commands run as processes."""

import os
import re
import shutil
import signal
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.harness.cluster import BIN, Daemon, muster
from tests.harness.credentials import OPENSSL
from tests.harness.jobs import make_job
from tests.harness.tools import tool

UNITS = Path("deploy/systemd")
NAMES = ("muster-coordinator.service", "muster-worker.service")
WITH_OPENSSL = {"PATH": f"{OPENSSL.parent}:{os.defpath}"}


def values(unit, key):
    text = (UNITS / unit).read_text() + (UNITS / "muster-.service.d/common.conf").read_text()
    return re.findall(rf"^{key}=(.*)", text.replace("\\\n", ""), re.MULTILINE)


def start(unit, folder, settings):
    """As systemd would, with `folder` as / and `settings` as /etc/muster/environment."""
    credentials = folder / f"{unit}.credentials"
    credentials.mkdir()
    for name, path in (it.split(":") for it in values(unit, "LoadCredential")):
        shutil.copy(f"{folder}{path}", credentials / name)
    variables = dict(it.split("=") for it in " ".join(values(unit, "Environment")).split())
    variables |= settings | {"CREDENTIALS_DIRECTORY": credentials}
    for name in values(unit, "StateDirectory"):
        variables["STATE_DIRECTORY"] = folder / "var/lib" / name

    (line,) = values(unit, "ExecStart")
    command = []
    for word in line.replace("/opt/muster/bin", str(BIN)).split():
        if re.fullmatch(r"\$\w+", word):
            command += variables.get(word[1:], "").split()
        else:
            named = word.replace("%H", socket.gethostname())
            command.append(re.sub(r"\$\{(\w+)\}", lambda it: str(variables[it[1]]), named))
    return Daemon(command, folder / f"{unit}.log")


def test_the_units_commands_train_with_tls_and_tokens_and_stop_cleanly(tmp_path):
    etc, data, runs = (tmp_path / it for it in ("etc/muster", "data", "runs"))
    for folder in (etc.parent, data, runs):
        folder.mkdir()
    subprocess.run(["deploy/make-credentials.sh", etc, "head"], env=WITH_OPENSSL, check=True)
    settings = {
        "COORDINATOR_LISTEN": "127.0.0.1:0",
        "COORDINATOR_HTTP": "127.0.0.1:0",
        "WORKER_HTTP": "127.0.0.1:0",
        "WORKER_FLAGS": "--devices cpu --threads 1",
        "DATA_ROOT": data,
        "OUTPUT_ROOT": runs,
    }
    with ExitStack() as stack:
        coordinator = start(NAMES[0], tmp_path, settings)
        stack.callback(coordinator.kill)
        address = coordinator.await_log("listening on ")
        worker = start(NAMES[1], tmp_path, settings | {"COORDINATOR": address})
        stack.callback(worker.kill)
        worker.await_log("has devices cpu ")

        job = make_job(data, output=str(runs / "job"))
        submit = ["submit", job.write(), "--wait", "--coordinator", address]
        submit += ["--tls-ca", etc / "ca.crt"]
        assert "needs a token" in muster(*submit, check=False).stderr
        submit += ["--token-file", etc / "operator.token"]
        assert "--output-root" in muster(*submit, "--output", data / "out", check=False).stderr
        muster(*submit)
        assert job.summary()["steps"] == 20
        for daemon in (worker, coordinator):
            daemon.signal(signal.SIGTERM)
            assert daemon.wait() == 0


def test_a_worker_has_longer_to_stop_than_its_drain_takes():
    (line,), (patience,) = values(NAMES[1], "ExecStart"), values(NAMES[1], "TimeoutStopSec")
    assert int(re.search(r"--drain-timeout=(\d+)s", line)[1]) < int(patience)


@pytest.mark.parametrize("name", NAMES)
def test_systemd_accepts_the_unit_and_finds_it_well_confined(tmp_path, name):
    analyze = tool("systemd-analyze")
    unit = shutil.copytree(UNITS, tmp_path / "units") / name
    unit.write_text(unit.read_text().replace("/opt/muster/bin", str(BIN)))
    # An exposure of 2.0 out of 10. With no hardening it is above 9.
    for check in (["verify", "--man=no"], ["security", "--offline=true", "--threshold=20"]):
        result = subprocess.run(
            [analyze, *check, unit], capture_output=True, text=True, check=False
        )
        assert result.returncode == 0, result.stdout + result.stderr
        assert "muster" not in result.stderr


@pytest.mark.parametrize("host", ["head:7470", "a,DNS:b", ""])
def test_credentials_are_not_made_for_what_is_no_host(tmp_path, host):
    command = ["deploy/make-credentials.sh", tmp_path / "new", host]
    assert subprocess.run(command, env=WITH_OPENSSL, check=False).returncode == 2
    assert not (tmp_path / "new").exists()


def test_credentials_are_private_and_never_replaced(tmp_path):
    command = ["deploy/make-credentials.sh", tmp_path / "new", "head", "10.0.0.1", "fd00::1"]
    subprocess.run(command, env=WITH_OPENSSL, check=True)
    made = {path: path.read_bytes() for path in (tmp_path / "new").iterdir()}
    assert {path.stat().st_mode & 0o777 for path in made} == {0o600}
    assert subprocess.run(command, env=WITH_OPENSSL, check=False).returncode == 1
    assert {path: path.read_bytes() for path in made} == made
