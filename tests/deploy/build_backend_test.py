"""pip and the build backend, with a script in Bazel's place. check_wheel.sh runs the real one."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

WHEEL = "muster-1.0-py3-none-any.whl"
BAZELW = f"""#!/bin/sh
echo "$@" >arguments
while [ "$1" != -- ]; do shift; done
mkdir "$2" && cp {WHEEL} "$2"
"""


@pytest.fixture
def checkout(tmp_path):
    (tmp_path / "tools").mkdir()
    for name in ("pyproject.toml", "tools/build_backend.py"):
        shutil.copyfile(name, tmp_path / name)
    (tmp_path / "bazelw").write_text(BAZELW)
    (tmp_path / "bazelw").chmod(0o755)
    with zipfile.ZipFile(tmp_path / WHEEL, "w") as wheel:
        info = "muster-1.0.dist-info"
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: muster\nVersion: 1.0\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
    return tmp_path


def pip_wheel(checkout, *flags):
    command = [sys.executable, "-m", "pip", "wheel", "--no-index", "--no-cache-dir", "-w", "dist"]
    return subprocess.run(
        [*command, *flags, "."],
        cwd=checkout,
        env={"PATH": os.defpath},
        capture_output=True,
        text=True,
        check=False,
    )


@pytest.mark.parametrize("flags", [[], ["--config-settings=variant=cuda"]], ids=["cpu", "cuda"])
def test_pip_gets_the_wheel_that_bazel_wrote_and_no_output_stays(checkout, flags):
    result = pip_wheel(checkout, *flags)
    assert result.returncode == 0, result.stderr
    assert (checkout / "dist" / WHEEL).read_bytes() == (checkout / WHEEL).read_bytes()
    arguments = (checkout / "arguments").read_text().split()
    assert ("--config=cuda" in arguments) == bool(flags)
    assert not Path(arguments[arguments.index("--") + 1]).parent.exists()


def test_an_unknown_setting_is_refused_before_the_build(checkout):
    result = pip_wheel(checkout, "--config-settings=variant=gpu")
    assert "variant=cpu or variant=cuda" in result.stderr
    assert not (checkout / "arguments").exists()


def test_a_failed_build_shows_its_reason(checkout):
    (checkout / "bazelw").write_text("#!/bin/sh\necho no conda here >&2\nexit 1\n")
    result = pip_wheel(checkout)
    assert result.returncode == 1
    assert "no conda here" in result.stderr
    assert "Traceback" not in result.stderr
