"""Encrypted connections, and what the programs say of credentials that cannot work."""

import shlex

import pytest

from tests.harness import reference
from tests.harness.checks import assert_matches
from tests.harness.cluster import BIN, Cluster, Daemon, muster
from tests.harness.credentials import Credentials
from tests.harness.grpcurl import HEALTH, grpcurl, run_grpcurl
from tests.harness.jobs import make_job


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    return Credentials(tmp_path_factory.mktemp("ours"), mutual=True)


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    return Credentials(tmp_path_factory.mktemp("theirs"), mutual=True)


def test_jobs_train_over_mutual_tls_and_no_secret_is_written(ours, tmp_path):
    job = make_job(tmp_path, workers={"min": 2}, record_order=True)
    balanced = job.variant("balanced", ordering={"cd_grab": {}})
    with Cluster(tmp_path, credentials=ours) as cluster:
        cluster.start_workers("", "")
        for each in (job, balanced):
            cluster.run("submit", each.write(), "--wait")
    assert_matches(job, reference.train(job))
    secrets = [*ours.tokens.values(), ours.key.read_text().splitlines()[1]]
    written = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert b"worker w1 connected" in written
    assert [secret for secret in secrets if secret.encode() in written] == []


def test_each_side_checks_the_certificate_of_the_other(ours, theirs, tmp_path):
    with Cluster(tmp_path, credentials=ours) as cluster:
        common = ["list", "--coordinator", cluster.address]
        common += ["--token-file", ours.token_file("operator")]
        cases = [
            ([], "if it uses TLS, pass --tls-ca"),
            (["--tls-ca", ours.ca], "pass --tls-cert"),
            (["--tls-ca", ours.ca, *theirs.identity_flags()], "from its authority"),
            (["--tls-ca", theirs.ca, *ours.identity_flags()], "certificate verify failed"),
        ]
        clients = [
            Daemon([BIN / "muster", *common, *flags], tmp_path / f"client-{index}.log")
            for index, (flags, _) in enumerate(cases)
        ]
        for client, (_, message) in zip(clients, cases, strict=True):
            assert client.wait() == 1
            assert message in client.log
        muster(*common, "--tls-ca", ours.ca, *ours.identity_flags())


def test_probes_reach_health_and_nothing_else(ours, tmp_path):
    with Cluster(tmp_path, "--health-listen", "127.0.0.1:0", credentials=ours) as cluster:
        address = cluster.coordinator.await_log("serving probes on ")
        assert grpcurl(address, HEALTH) == [{"status": "SERVING"}]
        assert "muster" not in run_grpcurl("-plaintext", address, "list")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--listen 0.0.0.0:0 --token-file {ours.table}", "pass --insecure"),
        ("--listen 0.0.0.0:0 --tls-cert {ours.cert} --tls-key {ours.key}", "pass --insecure"),
        ("--tls-cert {ours.cert}", "--tls-cert and --tls-key go together"),
        ("--tls-ca {ours.ca}", "needs --tls-cert and --tls-key"),
        ("--tls-cert {ours.cert} --tls-key {theirs.key}", "does not hold the key of"),
        ("--tls-cert {ours.key} --tls-key {ours.cert}", "holds no usable certificate"),
        ("--tls-cert {ours.cert} --tls-key {ours.key} --tls-ca {ours.table}", "no certificate"),
        ("--tls-cert {ours.cert} --tls-key {ours.key} --tls-ca /dev/null", "no certificate"),
        ("--tls-cert /dev/null --tls-key /dev/null", "holds no usable certificate"),
        ("--token-file {ours.folder}/missing", "No such file"),
        ("--token-file {ours.folder}", "Is a directory"),
        ("--token-file {ours.folder}/reader.token", "line 1: is not ROLE:TOKEN"),
        ("--token-file /dev/zero", "larger than 4 MiB"),
        ("--token-file ''", "the path is empty"),
    ],
)
def test_a_coordinator_does_not_start_with_unfit_flags(ours, theirs, tmp_path, flags, message):
    flags = shlex.split(flags.format(ours=ours, theirs=theirs))
    listen = [] if "--listen" in flags else ["--listen", "127.0.0.1:0"]
    command = [BIN / "muster-coordinator", "--state-dir", tmp_path / "state", *listen, *flags]
    daemon = Daemon(command, tmp_path / "refused.log")
    assert daemon.wait() != 0
    assert message in daemon.log
    assert ours.tokens["reader"] not in daemon.log


def test_a_token_does_not_leave_loopback_in_the_clear(ours):
    # Even a faulty client would stay on this machine.
    flags = ["--coordinator", "0.0.0.0:1", "--token-file", ours.token_file("reader")]
    assert "in the clear" in muster("list", *flags, check=False).stderr
