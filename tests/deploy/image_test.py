"""The Dockerfile's CPU image, built and run."""

import json
import ssl
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.deploy.container import Container, Mount, Settings
from tests.deploy.image import built_image

# Web identity goes through this library, which ignores SSL_CERT_FILE. This asks it for the file
# that it would trust, and makes no connection.
FIND_TRUST_STORE = """
import ctypes, glob, os, sys
(library,) = glob.glob(sys.argv[1] + "/opt/muster/lib/muster/libaws-c-io.so*")
find = ctypes.CDLL(library).aws_determine_default_pki_ca_file
find.restype = ctypes.c_char_p
os.chroot(sys.argv[1])
sys.stdout.buffer.write(find() or b"")
"""


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    with built_image(tmp_path_factory.mktemp("image")) as image:
        yield image


@pytest.fixture
def run(image, tmp_path):
    """Runs a command to its end, with the test's folder `scratch` as /tmp."""
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    scratch.chmod(0o777)

    def run(*command):
        container = Container(image, Settings(command, mounts=[Mount(scratch, "/tmp")]), tmp_path)
        stack.callback(container.kill)
        assert container.wait() == 0, container.log
        return container.log

    with ExitStack() as stack:
        yield run


def test_by_default_it_prints_the_help_and_is_not_root(run):
    assert "submit" in run()
    assert run("id") == "uid=7470(muster) gid=7470(muster) groups=7470(muster)\n"


def test_the_demo_trains_on_a_read_only_root(run, tmp_path):
    run("/opt/muster/share/muster/demo/run")
    (summary,) = tmp_path.glob("scratch/muster-demo-*/runs/digits/summary.json")
    assert json.loads(summary.read_text())["validation"]["accuracy"] > 0.95
    assert summary.stat().st_uid == 7470


def test_the_aws_sdk_finds_amazons_authority_for_web_identity(image, run):
    path = subprocess.check_output([sys.executable, "-c", FIND_TRUST_STORE, image.root], text=True)
    assert Path(path).is_absolute(), "the image has no trust store"
    trusted = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    certificates = run("sed", "-n", "/-BEGIN/,/-END/p", path)
    trusted.load_verify_locations(cadata=certificates)
    assert any("Amazon Root CA 1" in str(it["subject"]) for it in trusted.get_ca_certs())
