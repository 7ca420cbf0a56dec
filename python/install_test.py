"""The package installs with pip, and stands alone."""

import os
import shutil
import subprocess
import sys
from pathlib import Path


def test_installs(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    # A copy, because the build writes beside its sources.
    shutil.copytree(Path(__file__).parent, source)
    pip = [sys.executable, "-m", "pip", "install", "--no-build-isolation", "--no-deps"]
    subprocess.run([*pip, "--no-index", "--no-cache-dir", "--target", site, source], check=True)
    assert (site / "muster/py.typed").exists()
    assert (site / "muster/operators.txt").exists()
    assert not list(site.rglob("*_test.py"))

    script = "import muster, sys; assert 'transformers' not in sys.modules; print(muster.__file__)"
    environment = os.environ | {"PYTHONPATH": str(site)}
    found = subprocess.check_output([sys.executable, "-c", script], env=environment, cwd=tmp_path)
    assert Path(found.decode().strip()) == site / "muster/__init__.py"
