"""Workers and the CLI behind a real HTTP proxy, and uploads that any S3 server takes."""

import pytest

from tests.harness.cluster import Cluster, Daemon, muster
from tests.harness.credentials import Credentials
from tests.harness.jobs import TOLERANCE, distance, make_job
from tests.harness.ports import free_port
from tests.harness.tools import tool
from tests.storage.gateway import Gateway

pytest_plugins = ["tests.storage.s3"]

# Linux takes it to loopback, but Muster does not count it as that.
FAR = "0.0.0.0"
PASSWORD = "open-sesame"


@pytest.fixture
def proxy(tmp_path):
    port = free_port()
    settings = f"Port {port}\nListen 127.0.0.1\nLogLevel Info\nBasicAuth me {PASSWORD}\n"
    (tmp_path / "proxy.conf").write_text(settings)
    command = ["stdbuf", "-oL", tool("tinyproxy"), "-d", "-c", tmp_path / "proxy.conf"]
    daemon = Daemon(command, tmp_path / "proxy.log")
    daemon.await_log("Accepting connections")
    daemon.url = f"http://me:{PASSWORD}@127.0.0.1:{port}"
    yield daemon
    daemon.kill()


def test_the_coordinator_and_s3_are_reached_through_the_proxy(s3, proxy, tmp_path):
    keys = Credentials(tmp_path / "keys", host=FAR)
    local = make_job(tmp_path, workers={"min": 2})
    job = s3.stage(local)
    with Gateway(s3.port, keys) as gateway, Cluster(tmp_path, credentials=keys) as cluster:
        far = cluster.address.replace("127.0.0.1", FAR)
        store = gateway.url.replace("127.0.0.1", FAR)
        behind = ["env", f"HTTPS_PROXY={proxy.url}", f"AWS_ENDPOINT_URL={store}"]
        behind.append(f"AWS_CA_BUNDLE={keys.ca}")
        for name in "ab":
            cluster.start_worker(name, launcher=behind, via=far)
        cluster.await_pool(2)
        assert proxy.log.count(f"CONNECT {far} ") == 2
        flags = ["--coordinator", far, *keys.client_flags()]
        muster("submit", job.write(), "--wait", *flags, launcher=behind)
        cluster.run("submit", local.write(), "--wait")
        tunnels = proxy.log.count(f"CONNECT {far} ")
        assert tunnels == 3
        assert f"CONNECT {store.removeprefix('https://')} " in proxy.log

        muster("list", *flags, launcher=[*behind, f"NO_PROXY=example.com, {FAR}"])
        muster("list", "--coordinator", cluster.address, *keys.client_flags(), launcher=behind)
        assert proxy.log.count("CONNECT 127.") == 0
        assert proxy.log.count(f"CONNECT {far} ") == tunnels
        wrong = ["env", f"HTTPS_PROXY={proxy.url.replace(PASSWORD, 'guess')}"]
        refusal = muster("list", *flags, launcher=wrong, check=False).stderr
        assert "through the proxy 127.0.0.1" in refusal
        assert "guess" not in refusal
        assert not any(PASSWORD in daemon.log for daemon in cluster.daemons)
    assert distance(job.weights(), local.weights()) < TOLERANCE


@pytest.mark.parametrize("setting", [None, "when_supported"])
def test_uploads_are_plain_unless_checksums_are_asked_for(s3, tmp_path, setting):
    keys = Credentials(tmp_path / "keys")
    # Its model is uploaded in parts.
    job = s3.stage(make_job(tmp_path, (2000, 1500), rows=4, loss="mse", max_steps=1))
    with Gateway(s3.port, keys) as gateway:
        launcher = ["env", f"AWS_ENDPOINT_URL={gateway.url}", f"AWS_CA_BUNDLE={keys.ca}"]
        launcher += [f"AWS_REQUEST_CHECKSUM_CALCULATION={setting}"] if setting else []
        muster("train", job.write(), launcher=launcher)
    uploads = b"".join(head for head in gateway.heads if head.startswith(b"PUT")).lower()
    assert b"partnumber=2" in uploads
    assert (b"aws-chunked" in uploads or b"x-amz-checksum" in uploads) == bool(setting)
