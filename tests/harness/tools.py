"""The programs of environment-test.yml, and others that only some tests need."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

import pytest


def tool(name: str) -> Path:
    """Skips the test if the program is neither in that environment nor on PATH."""
    folders = os.environ.get("PATH", "")
    if prefix := os.environ.get("MUSTER_TEST_TOOLS"):
        folders = f"{prefix}/bin:{folders}"
    found = shutil.which(name, path=folders)
    if found is None:
        pytest.skip(f"{name} is not installed; see docs/development.md")
    return Path(found)
