"""Executes examples/sweep.ipynb in a real kernel."""

import os
import re
import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient

from tests.harness.cluster import BIN, PATIENCE


def test_the_sweep_notebook_keeps_the_best_of_three(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{BIN}:{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.delenv("MUSTER_COORDINATOR", raising=False)
    for variable in ("IPYTHONDIR", "JUPYTER_DATA_DIR", "MPLCONFIGDIR", "XDG_CACHE_HOME"):
        monkeypatch.setenv(variable, str(tmp_path / variable))
    notebook = nbformat.read("examples/sweep.ipynb", as_version=4)
    resources = {"metadata": {"path": tmp_path}}
    NotebookClient(notebook, timeout=int(PATIENCE), resources=resources).execute()

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 1
    assert [it.text for it in outputs if it.get("name") == "stderr"] == []
    text = "".join(output.get("text", "") for output in outputs)
    assert "rate 3e-06: CANCELLED\nrate 0.003: SUCCEEDED\nrate 0.3: CANCELLED\n" in text
    assert re.search(r"100%\|.*validation loss", text)
    here, there = re.search(r"accuracy: (\S+) here, and (\S+) on the pool", text).groups()
    assert here == there
    assert float(here) > 0.95
