"""The wheel, installed by pip in a virtual environment beside the toolchain's PyTorch.

tests/deploy/check_wheel.sh tries the newest PyTorch and a git URL, which need a network.
"""

import base64
import csv
import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from packaging.utils import parse_wheel_filename

from tests.harness.cluster import PATIENCE, Daemon
from tests.manual.pages import blocks

PROGRAMS = ("muster", "muster-coordinator", "muster-worker")


def run(*command, check=True, **options):
    result = subprocess.run(
        command, capture_output=True, text=True, check=False, timeout=2 * PATIENCE, **options
    )
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


class Environment:
    """A virtual environment that is not activated, and sees nothing of the checkout."""

    def __init__(self, folder):
        self.folder = folder
        self.bin = folder / "bin"
        self.site = folder / "lib/python{}.{}/site-packages".format(*sys.version_info)
        self.variables = {"PATH": os.defpath, "HOME": str(folder), "TMPDIR": str(folder)}
        run(sys.executable, "-m", "venv", "--system-site-packages", "--without-pip", folder)

    def run(self, name, *arguments, cwd=None, check=True, **variables):
        env = self.variables | variables
        return run(self.bin / name, *arguments, cwd=cwd or self.folder, env=env, check=check)

    def pip(self, *arguments):
        return self.run("python", "-m", "pip", "--no-cache-dir", *arguments).stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel").resolve()
    made = run(sys.executable, "-m", "deploy.package.wheel", folder, "--uncompressed")
    yield Path(made.stdout.strip())
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def venv(wheel):
    venv = Environment(wheel.parent / "with a space")
    # With no index, every requirement must be met by what is there.
    venv.pip("install", "--no-index", f"{wheel}[pretrained]")
    return venv


def test_it_suits_every_python_and_the_glibc_that_the_manual_names(wheel):
    (tag,) = parse_wheel_filename(wheel.name)[3]
    assert (tag.interpreter, tag.abi) == ("py3", "none")
    _, major, minor, machine = tag.platform.split("_", 3)
    assert machine == "x86_64"
    assert f"glibc {major}.{minor}" in Path("docs/install.md").read_text()


def test_the_record_has_every_file_with_its_hash(wheel):
    with zipfile.ZipFile(wheel) as archive:
        (record,) = (it for it in archive.namelist() if it.endswith(".dist-info/RECORD"))
        listed = {row[0]: row[1:] for row in csv.reader(archive.read(record).decode().splitlines())}
        assert sorted(listed) == sorted(archive.namelist())
        assert listed.pop(record) == ["", ""]
        for name, (hashed, size) in listed.items():
            with archive.open(name) as file:
                digest = base64.urlsafe_b64encode(hashlib.file_digest(file, "sha256").digest())
            assert hashed == f"sha256={digest.decode().rstrip('=')}"
            assert int(size) == archive.getinfo(name).file_size


def test_pip_adds_nothing_but_muster(wheel, venv):
    version = parse_wheel_filename(wheel.name)[1]
    added = {path.name for path in venv.site.iterdir()}
    assert added == {"muster", "muster_programs", f"muster-{version}.dist-info"}


@pytest.mark.parametrize("program", PROGRAMS)
def test_each_command_has_the_wheels_version(wheel, venv, program):
    version = parse_wheel_filename(wheel.name)[1]
    assert venv.run(program, "--version").stdout == f"{version}\n"


def test_the_readmes_python_trains_its_module(venv, tmp_path):
    (script,) = blocks("README.md", "python", "Quick start")
    printed = venv.run("python", "-c", script, cwd=tmp_path).stdout
    # The untrained module gives about 0.
    assert float(printed.splitlines()[-1]) == pytest.approx(4, abs=0.5)


def test_the_command_trains_the_demo_with_two_workers(venv, tmp_path):
    demo = venv.site / "muster_programs/share/muster/demo"
    shutil.copytree(demo, tmp_path, dirs_exist_ok=True)
    venv.run("muster", "train", "job.yaml", "--workers", "2", cwd=tmp_path)
    summary = json.loads((tmp_path / "runs/digits/summary.json").read_text())
    assert summary["validation"]["accuracy"] > 0.95


def test_a_daemon_takes_the_place_of_its_command_and_so_gets_its_signals(venv, tmp_path):
    command = [venv.bin / "muster-coordinator", "--listen=127.0.0.1:0", "--state-dir", tmp_path]
    daemon = Daemon(command, tmp_path / "log")
    try:
        venv.run("muster", "list", "--coordinator", daemon.await_log("listening on "))
        program = Path(f"/proc/{daemon.process.pid}/exe").resolve()
        assert program == venv.site / "muster_programs/bin/muster-coordinator"
        daemon.signal(signal.SIGTERM)
        assert daemon.wait() == 0
    finally:
        daemon.kill()


def test_the_package_prefers_its_own_programs_to_those_on_the_path(venv):
    script = "from muster._programs import program; print(program('muster'))"
    found = venv.run("python", "-c", script, PATH=str(Path("bin").absolute())).stdout
    assert found == f"{venv.site}/muster_programs/bin/muster\n"


def test_a_pretrained_model_is_prepared_by_the_wheels_python_unless_another_is_named(
    venv, tmp_path
):
    (tmp_path / "job.yaml").write_text("{model: {pretrained: {name: .}}, data: {train: a.jsonl}}")
    (tmp_path / "a.jsonl").write_text('{"text": "a"}\n')
    # Python reports a package that is set to None as missing, and Muster then names that Python.
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['peft'] = None")

    def complaint(**variables):
        command = ["muster", "train", "job.yaml", "--set", "batch_size=1", "--set", "epochs=1"]
        return venv.run(*command, cwd=tmp_path, check=False, **variables).stderr

    assert f"`{venv.bin}/python -m pip install peft`" in complaint(PYTHONPATH=str(tmp_path))
    assert "cannot start /no/python" in complaint(MUSTER_PYTHON="/no/python")


def test_uninstalling_leaves_nothing(venv):
    venv.pip("uninstall", "--yes", "muster")
    assert list(venv.site.iterdir()) == []
    assert list(venv.bin.glob("muster*")) == []
