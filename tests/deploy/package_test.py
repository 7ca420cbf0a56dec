"""The release archive and the installation, away from the checkout and the toolchain."""

import filecmp
import json
import re
import shutil
import ssl
import subprocess
import sys
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import psutil
import pytest

from tests.harness.cluster import PATIENCE, Daemon
from tests.harness.credentials import Credentials

PROGRAMS = ("muster", "muster-coordinator", "muster-worker")
GLIBC = re.compile(r"(ld-linux-x86-64|lib(c|dl|m|mvec|pthread|resolv|rt|util|nss_\w+))\.so\.\d")


def run(*command, **options):
    return subprocess.run(
        command, stdout=subprocess.PIPE, text=True, check=True, timeout=PATIENCE, **options
    ).stdout


def package(action, *arguments):
    return run(sys.executable, "-m", f"deploy.package.{action}", *arguments)


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    """A release that was unpacked, and then moved."""
    folder = tmp_path_factory.mktemp("release").resolve()
    archive = Path(package("release", folder, "--uncompressed").strip())
    run("sha256sum", "--check", f"{archive.name}.sha256", cwd=folder)
    with tarfile.open(archive) as entries:
        assert {(entry.uid, entry.mode) for entry in entries} == {
            (0, 0o644),
            (0, 0o755),
        }
    run("tar", "-xf", archive, "-C", folder)
    archive.unlink()
    yield (folder / archive.stem).rename(folder / "moved here")
    shutil.rmtree(folder)


def test_the_demo_trains_with_no_library_but_its_own_and_glibc(tree, tmp_path):
    trace = {"LD_DEBUG": "libs", "LD_DEBUG_OUTPUT": str(tmp_path / "loader")}
    run(tree / "share/muster/demo/run", cwd="/", env=trace | {"TMPDIR": str(tmp_path)})
    (summary,) = tmp_path.glob("muster-demo-*/runs/digits/summary.json")
    assert json.loads(summary.read_text())["validation"]["accuracy"] > 0.95

    logs = [path.read_text() for path in tmp_path.glob("loader.*")]
    assert not any(sys.prefix in log for log in logs)
    # The script's own process becomes `muster`; its helpers, such as cp, are the host's.
    ours = [log for log in logs if f"initialize program: {tree}" in log]
    assert len(ours) == 4
    loaded = {Path(path) for log in ours for path in re.findall("calling init: (.*)", log)}
    bundled = {path for path in loaded if path.resolve().parent == tree / "lib/muster"}
    assert [path for path in loaded - bundled if not GLIBC.fullmatch(path.name)] == []
    assert any(re.match("libmkl_(def|avx)", path.name) for path in bundled)
    assert sum("omp.so" in path.name for path in bundled) == 1


def test_mkl_is_unchanged_as_its_licence_asks_and_other_libraries_are_stripped(tree):
    def original(library):
        return Path(sys.prefix, "lib", library.name)

    mkl = list(tree.glob("lib/muster/libmkl_*"))
    assert mkl
    assert all(filecmp.cmp(it, original(it), shallow=False) for it in mkl)
    torch = tree / "lib/muster/libtorch_cpu.so"
    assert torch.stat().st_size < original(torch).stat().st_size


def test_no_file_names_the_toolchain(tree):
    search = subprocess.run(["grep", "-rlF", sys.prefix, tree], capture_output=True, check=False)
    assert (search.returncode, search.stdout) == (1, b"")


@pytest.mark.parametrize("program", PROGRAMS)
def test_the_version_is_the_archives_also_through_a_link(tree, tmp_path, program):
    (tmp_path / program).symlink_to(tree / "bin" / program)
    (sum_file,) = tree.parent.glob("*.sha256")
    version = run(tmp_path / program, "--version", env={}).strip()
    assert sum_file.name == f"muster-{version}-linux-x86_64-cpu.tar.sha256"


def test_openssl_gets_the_bundled_files_unless_others_are_named(tree):
    # /proc shows only the environment that a process started with, so this looks at a child's.
    def environment_of_coordinator(**given):
        command = [tree / "share/muster/demo/run", "--set", "epochs=1000000"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, env=given) as demo:
            next(line for line in demo.stdout if line.startswith(b"training"))
            found = psutil.Process(demo.pid).children()[0].environ()
            demo.kill()
        return found["OPENSSL_CONF"], found["SSL_CERT_FILE"]

    own = tree / "lib/muster/ssl"
    assert "BEGIN CERTIFICATE" in (own / "cacert.pem").read_text()
    scratch = {"TMPDIR": str(tree.parent)}
    assert environment_of_coordinator(**scratch) == (f"{own}/openssl.cnf", f"{own}/cacert.pem")
    assert environment_of_coordinator(**scratch, SSL_CERT_FILE="/own.pem")[1] == "/own.pem"


class Denier(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_error(403)

    do_GET = do_HEAD


def test_s3_over_https_trusts_the_bundled_authorities_and_no_others(tree, tmp_path):
    credentials = Credentials(tmp_path)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(credentials.cert, credentials.key)
    with HTTPServer(("127.0.0.1", 0), Denier) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        env = {
            "AWS_ENDPOINT_URL": f"https://127.0.0.1:{server.server_port}",
            "AWS_ACCESS_KEY_ID": "key",
            "AWS_SECRET_ACCESS_KEY": "secret",
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_MAX_ATTEMPTS": "1",
        }

        def complaint():
            command = [tree / "bin/muster", "eval", "s3://bucket/run", "s3://bucket/rows.csv"]
            return subprocess.run(command, env=env, capture_output=True, check=False).stderr

        untrusted = complaint()
        with (tree / "lib/muster/ssl/cacert.pem").open("a") as bundle:
            bundle.write(credentials.ca.read_text())
        trusted = complaint()
        server.shutdown()
    # That is curl's code for a certificate that it cannot verify.
    assert b"curlCode: 60" in untrusted
    assert b"denies access" in trusted


def test_the_libraries_come_with_licences_and_the_data_with_its_credit(tree):
    licenses = tree / "share/muster/licenses"
    index = (licenses / "README.md").read_text()
    for name in ("libtorch", "mkl", "libgrpc", "libarrow", "openssl", "libstdcxx", "cli11"):
        assert f"| {name} |" in index
        assert any(path.is_file() for path in (licenses / name).rglob("*"))
    assert "Alpaydin" in index
    assert "Alpaydin" in (tree / "share/muster/demo/job.yaml").read_text()


def test_the_dockerfile_copies_the_whole_release(tree):
    dockerfile = (tree / "share/muster/Dockerfile").read_text()
    copied = re.findall(r"^COPY (\S+) /opt/muster/\1$", dockerfile, re.MULTILINE)
    files = {path for path in tree.rglob("*") if path.is_file()}
    assert {path for it in copied for path in (tree / it).rglob("*") if path.is_file()} == files


def test_installing_again_spares_a_running_daemon_and_other_files(tree, tmp_path):
    others = [tree / "bin/other", tree / "share/muster/notes"]
    stale = tree / "lib/muster/libold.so.1"
    for path in [*others, stale]:
        path.touch()
    command = [tree / "bin/muster-coordinator", "--listen=127.0.0.1:0", "--state-dir", tmp_path]
    daemon = Daemon(command, tmp_path / "log")
    try:
        address = daemon.await_log("listening on ")
        assert f"in {tree}/bin" in package("install", tree)
        run(tree / "bin/muster", "list", "--coordinator", address, env={})
    finally:
        daemon.kill()
    assert not stale.exists()
    for path in others:
        path.unlink()


def test_a_folder_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    command = [sys.executable, "-m", "deploy.package.install", tmp_path / "file"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 1
    assert result.stderr.startswith("cannot install: ")
    assert str(tmp_path / "file") in result.stderr
