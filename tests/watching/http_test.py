"""Who may read from --http, and what a careless client can cost."""

import socket
import ssl
from contextlib import ExitStack

import psutil
import pytest

from tests.harness.cluster import BIN, PATIENCE, Cluster, Daemon, muster, wait_for
from tests.harness.credentials import Credentials
from tests.harness.jobs import make_endless_job, make_job
from tests.harness.ports import listening_ports
from tests.watching.web import HTTP, Site, basic, bearer, coordinator_site, worker_site


def routes(site, token):
    """The server lists its own table, so a new route is tested without being named here."""
    answer = site.ask("/nowhere", **bearer(token))
    assert answer.status == 404
    return answer.text.partition("these exist:")[2].split()


def connect(site):
    host, port = site.address.split(":")
    return socket.create_connection((host, int(port)), timeout=PATIENCE)


@pytest.fixture(scope="module")
def open_site(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("open"), *HTTP) as cluster:
        yield coordinator_site(cluster)


def test_every_route_needs_a_reader(tmp_path):
    credentials = Credentials(tmp_path / "keys", sites=["w0"])
    tokens = credentials.tokens
    tls = ssl.create_default_context(cafile=credentials.ca)
    with Cluster(tmp_path, *HTTP, credentials=credentials) as cluster:
        cluster.submit(make_job(tmp_path, name="secret-name"))
        site = coordinator_site(cluster, tls)
        assert site.url.startswith("https://")
        paths = routes(site, tokens["reader"])
        assert {"/", "/metrics", "/api/job", "/api/overview", "/main.js"} <= set(paths)
        for path in [*paths, "/nowhere"]:
            target = f"{path}?name=secret-name&token={tokens['reader']}"
            for headers, status in [
                ({}, 401),
                (bearer("wrong" * 8), 401),
                (basic("me", "wrong" * 8), 401),
                (basic(tokens["reader"], ""), 401),
                ({"Authorization": "Basic !"}, 401),
                (bearer(tokens["worker"]), 403),
                (basic("me", tokens["worker/w0"]), 403),
            ]:
                answer = site.ask(target, **headers)
                assert answer.status == status, (path, headers)
                assert "secret-name" not in answer.text
                assert ("WWW-Authenticate" in answer.headers) == (status == 401)
            for headers in (bearer(tokens["operator"]), basic("", tokens["reader"])):
                answer = site.ask(target, **headers)
                assert answer.status == (200 if path in paths else 404), path
                assert "default-src 'none'" in answer.headers["Content-Security-Policy"]
        with pytest.raises(OSError):  # noqa: PT011
            Site(site.url).ask("/", **bearer(tokens["reader"]))
        assert not any(token in cluster.coordinator.log for token in tokens.values())


def test_a_worker_takes_its_own_token_and_a_readers(tmp_path):
    credentials = Credentials(tmp_path / "keys", tls=False, sites=["w0"])
    tokens = credentials.tokens
    with Cluster(tmp_path, credentials=credentials) as cluster:
        reader = f"--reader-token-file={credentials.token_file('reader')}"
        site = worker_site(cluster.start_worker("w0", flags=[*HTTP, reader]))
        assert routes(site, tokens["reader"]) == ["/metrics"]
        assert site.ask("/metrics").status == 401
        for holder, status in {"worker": 401, "worker/w0": 200, "reader": 200}.items():
            assert site.ask("/metrics", **bearer(tokens[holder])).status == status


def test_both_daemons_read_each_credential_once(tmp_path):
    credentials = Credentials(tmp_path / "keys", mutual=True)
    # Each file becomes a pipe, which has nothing for a second reader.
    piped = """for flag; do
      case $flag in --tls-*=* | --token-file=*)
        exec {pipe}< <(cat "${flag#*=}"); flag=${flag%%=*}=/dev/fd/$pipe
      esac
      command+=("$flag")
    done
    exec "${command[@]}" """
    launcher = ["bash", "-c", piped, "bash"]
    tls = ssl.create_default_context(cafile=credentials.ca)
    tls.load_cert_chain(credentials.cert, credentials.key)
    with Cluster(tmp_path, *HTTP, credentials=credentials, launcher=launcher) as cluster:
        worker = cluster.start_worker("w0", launcher=launcher, flags=HTTP)
        sites = {"reader": coordinator_site(cluster, tls), "worker": worker_site(worker, tls)}
        cluster.await_pool(1)
        for holder, site in sites.items():
            assert site.ask("/metrics", **bearer(credentials.tokens[holder])).status == 200


def test_mutual_tls_needs_a_certificate_from_the_authority(tmp_path):
    credentials = Credentials(tmp_path / "keys", mutual=True)
    with Cluster(tmp_path, *HTTP, credentials=credentials) as cluster:

        def status_with(identity):
            tls = ssl.create_default_context(cafile=credentials.ca)
            if identity:
                tls.load_cert_chain(identity.cert, identity.key)
            site = coordinator_site(cluster, tls)
            return site.ask("/", **bearer(credentials.tokens["reader"])).status

        assert status_with(credentials) == 200
        for identity in (None, Credentials(tmp_path / "strangers")):
            with pytest.raises((ssl.SSLError, ConnectionError)):
                status_with(identity)


@pytest.mark.parametrize("program", ["muster-coordinator", "muster-worker"])
def test_an_unfit_address_is_refused(tmp_path, open_site, program):
    own = ["--state-dir", tmp_path, "--listen", "127.0.0.1:0"]
    if program == "muster-worker":
        own = ["--coordinator", open_site.address]
    for address, complaint in {
        "0.0.0.0:0": "pass --insecure",
        "7471": "is not HOST:PORT",
        open_site.address: f"cannot listen on {open_site.address}",
    }.items():
        daemon = Daemon([BIN / program, *own, "--http", address], tmp_path / "refused.log")
        assert daemon.wait() == 1
        assert "--http: " in daemon.log
        assert complaint in daemon.log


def test_it_is_off_by_default(tmp_path):
    with Cluster(tmp_path) as cluster:
        assert listening_ports(cluster.coordinator) == {int(cluster.address.split(":")[1])}


def test_without_tokens_only_loopback_names_are_answered(open_site):
    for host in ("localhost", "LocalHost:80", "127.0.0.1:9", "[::1]", "[::1]:9"):
        assert open_site.ask("/", Host=host).status == 200, host
    for host in ("rebound.example", "localhost.example:80", "127.0.0.1.example", ""):
        assert open_site.ask("/", Host=host).status == 403, host


def test_it_only_reads(open_site):
    for method in ("POST", "PUT", "DELETE", "PATCH", "OPTIONS", "HEAD"):
        answer = open_site.ask("/metrics", method)
        assert (answer.status, answer.headers["Allow"]) == (405, "GET")
    for path, status in {
        "/../muster.db": 404,
        "/api/job": 400,
        "/api/job?name=%3Cb%3E%ff%0d%0a": 404,
    }.items():
        answer = open_site.ask(path)
        assert (answer.status, answer.headers.get_content_type()) == (status, "text/plain")


def test_large_requests_are_refused(open_site):
    assert open_site.ask("/?" + "x" * 10_000).status == 414
    assert open_site.ask("/", **{f"X-{it}": "x" * 1000 for it in range(40)}).status == 400
    with connect(open_site) as client:
        client.sendall(b"POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9999999999\r\n\r\n")
        assert client.recv(100).startswith(b"HTTP/1.1 405")


def test_slow_clients_keep_nobody_out_and_are_cut_off(open_site):
    with ExitStack() as stack:
        slow = [stack.enter_context(connect(open_site)) for _ in range(100)]
        assert open_site.ask("/metrics").status == 200
        assert slow[0].recv(1) == b""
        # The newest is still there, so the answer did not wait for it to time out.
        slow[-1].setblocking(False)
        with pytest.raises(BlockingIOError):
            slow[-1].recv(1)

        def is_cut_off():
            try:
                slow[-1].send(b"G")
            except ConnectionError:
                return True
            return False

        # Each read succeeds, and the bytes stay far below the limit on size.
        wait_for(is_cut_off, "the time limit", patience=30)


def test_muster_train_serves_the_dashboard_across_a_restart(tmp_path):
    job = make_endless_job(tmp_path, log_every=1000)
    refused = muster("train", job.write(), "--http", "0.0.0.0:0", check=False)
    assert "only on loopback" in refused.stderr
    train = Daemon([BIN / "muster", "train", job.write(), *HTTP], tmp_path / "train.log")
    try:
        url, name = train.await_log("dashboard at ").split("/#")
        site = Site(url)
        assert site.json(f"/api/job?name={name}")["job"]["job"]["name"] == job.name
        wait_for(lambda: site.metrics()['muster_job_step{job_name="job"}'], "a step")
        children = psutil.Process(train.process.pid).children()
        next(child for child in children if "--state-dir" in child.cmdline()).kill()

        def is_back():
            try:
                return site.text("/")
            except ConnectionError:
                return None

        train.await_log("lost the coordinator")
        wait_for(is_back, "the dashboard")
    finally:
        train.kill()
