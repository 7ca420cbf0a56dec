"""Who may call what, and under which name."""

import re

import pytest

from tests.harness.cluster import BIN, Cluster, Daemon, muster
from tests.harness.credentials import ROLES, Credentials
from tests.harness.grpcurl import RefusedError, grpcurl, run_grpcurl
from tests.harness.jobs import make_endless_job

READ = ["GetJob", "ListJobs", "WatchJob", "ListWorkers", "ListParameters", "GetParameters"]
READ += ["GetJobLog", "ReadJobFile"]
VERBS = ["Create", "Update", "Cooldown", "Pause", "Resume", "Cancel", "Checkpoint", "Delete"]
MEET = ["SetKey", "GetKey", "AllGather", "GetSecret"]
WORK = ["Session", *MEET, "Exchange", "Download", "Upload", "SendWeights"]
ORDER = ["Open", "Feed", "Collect"]
# A method that the coordinator serves and this table lacks fails the test.
ALLOWED = {
    **dict.fromkeys(READ, ("reader", "operator")),
    **dict.fromkeys([*(f"{verb}Job" for verb in VERBS), "DrainWorker"], ("operator",)),
    **dict.fromkeys(WORK + ORDER, ("worker",)),
    **dict.fromkeys(["Check", "Watch"], (None, "wrong", *ROLES)),
    "ServerReflectionInfo": ROLES,
}


def code_of(address, method, flags):
    try:
        run_grpcurl(*flags, "-d", "{}", address, method)
    except RefusedError as error:
        return re.search(r"(?:Code:|code =) (\w+)", str(error))[1]
    return "OK"


@pytest.mark.parametrize("tls", [True, False])
def test_every_method_admits_only_its_roles(tmp_path, tls):
    credentials = Credentials(tmp_path / "keys", tls=tls)
    credentials.tokens["wrong"] = credentials.tokens["operator"][:-1]
    with Cluster(tmp_path, credentials=credentials) as cluster:
        protoset, reader = tmp_path / "protoset", credentials.grpcurl_flags("reader")
        services = run_grpcurl(*reader, "-protoset-out", protoset, cluster.address, "list").split()
        methods = [
            method
            for service in services
            for method in run_grpcurl(*reader, cluster.address, "list", service).split()
        ]
        assert {method.rpartition(".")[2] for method in methods} == set(ALLOWED)

        for method in methods:
            name = method.rpartition(".")[2]
            for holder in (None, "wrong", *ROLES):
                # Health's Watch never ends.
                limit = ["-max-time", "0.3"] if name == "Watch" else []
                flags = [*credentials.grpcurl_flags(holder), "-protoset", protoset, *limit]
                code = code_of(cluster.address, method, flags)
                if holder in ALLOWED[name]:
                    assert code not in ("Unauthenticated", "PermissionDenied", "Unimplemented")
                else:
                    refusal = "PermissionDenied" if holder in ROLES else "Unauthenticated"
                    assert code == refusal, (method, holder)


def test_a_worker_guards_its_own_listener(tmp_path):
    credentials = Credentials(tmp_path / "keys")
    flags = [*credentials.identity_flags(), "--reader-token-file", credentials.token_file("reader")]
    with Cluster(tmp_path, credentials=credentials) as cluster:
        address = cluster.start_worker("w", flags=flags).await_log("is listening on ")
        for holder in ("reader", "worker"):
            assert "Health" in run_grpcurl(*credentials.grpcurl_flags(holder), address, "list")
        with pytest.raises(RefusedError, match="Unauthenticated"):
            run_grpcurl(*credentials.grpcurl_flags(None), address, "list")


def test_the_cli_says_what_it_lacks(tmp_path, monkeypatch):
    credentials = Credentials(tmp_path / "keys", tls=False)
    with Cluster(tmp_path, credentials=credentials) as cluster:
        monkeypatch.setenv("MUSTER_COORDINATOR", cluster.address)
        assert "pass --token-file" in muster("list", check=False).stderr
        monkeypatch.setenv("MUSTER_TOKEN_FILE", str(credentials.token_file("reader")))
        muster("list")
        assert "needs the role operator" in muster("cancel", "job", check=False).stderr


@pytest.fixture
def sites(tmp_path):
    credentials = Credentials(tmp_path / "keys", sites=["north", "south", "west"])
    with Cluster(tmp_path, credentials=credentials) as cluster:
        yield cluster


@pytest.mark.parametrize(
    ("holder", "message"),
    [
        ("worker/south", "only for the worker with --name south"),
        ("worker", "north has a token of its own"),
        ("operator", "needs the role worker"),
    ],
)
def test_a_worker_cannot_take_the_name_of_another(sites, tmp_path, holder, message):
    flags = ["--coordinator", sites.address, *sites.credentials.client_flags(holder)]
    worker = Daemon([BIN / "muster-worker", "--name", "north", *flags], tmp_path / "refused.log")
    assert worker.wait() == 1
    assert message in worker.log
    assert sites.pool() == []


def test_a_site_cannot_use_the_seat_or_the_rank_of_another(sites, tmp_path):
    relayed = {"strategy": {"local_sgd": {}}, "transport": "relay", "workers": {"min": 2}}
    job = make_endless_job(tmp_path, **relayed)
    for name in ("north", "south"):
        sites.start_worker(name)
    sites.submit(job)
    status = sites.await_progress(job)
    where = {"job_uid": status["uid"], "generation": status["generation"]}

    def outcome(holder, method, **request):
        flags = sites.credentials.grpcurl_flags(holder)
        try:
            grpcurl(sites.address, f"muster.protocol.v1.{method}", flags, **request)
        except RefusedError as error:
            return str(error).split()[2]
        return "OK"

    def seats_open_to(holder):
        seats = [{"job_uid": status["uid"], "seat": number} for number in (1, 2)]
        return [outcome(holder, "RelayService/Download", seat=it, files="START") for it in seats]

    north, south = seats_open_to("worker/north"), seats_open_to("worker/south")
    assert sorted(north) == ["OK", "PermissionDenied"]
    assert south == north[::-1]
    assert seats_open_to("worker") == ["PermissionDenied"] * 2
    theirs = {"job_uid": status["uid"], "seat": north.index("OK") + 1}
    assert outcome("worker/south", "RelayService/Upload", seat=theirs) == "PermissionDenied"
    first_rank = where | {"rank": 0}
    assert outcome("worker/south", "RelayService/Exchange", call=first_rank) == "PermissionDenied"
    key = where | {"name": "some"}
    assert outcome("worker/south", "WorkerService/SetKey", key=key) == "OK"
    assert outcome("worker/south", "WorkerService/AllGather", key=key, count=1) == "OK"
    for outsider in ("worker", "worker/west"):
        assert outcome(outsider, "WorkerService/SetKey", key=key) == "Aborted"
        assert outcome(outsider, "WorkerService/GetKey", key=key) == "Aborted"
        assert outcome(outsider, "WorkerService/AllGather", key=key, count=1) == "Aborted"
    # Not even a member's token gets the secret: only its process does.
    member = where | {"worker": "south", "incarnation": 1}
    assert outcome("worker/south", "WorkerService/GetSecret", **member) == "Aborted"
    assert outcome("worker/north", "WorkerService/GetSecret", **member) == "PermissionDenied"
    assert sites.await_progress(job, 100)["generation"] == status["generation"]
