"""Finds `muster`, `muster-coordinator` and `muster-worker`."""

from __future__ import annotations

import os
import shutil
import sys
from pathlib import Path


def _folders() -> list[Path]:
    """Where the programs of this package's own version may be."""
    site = Path(__file__).resolve().parent.parent
    folders = [site / "muster_programs/bin"]
    if site.parts[-3:] == ("share", "muster", "python"):
        folders.append(site.parents[2] / "bin")
    return folders


def program(name: str) -> Path:
    """The wheel's own copy, else that of the installation around this package, else PATH's.

    Raises:
        FileNotFoundError: There is none.
    """
    for folder in _folders():
        if (folder / name).is_file():
            return folder / name
    if found := shutil.which(name):
        return Path(found).absolute()
    raise FileNotFoundError(
        f"cannot find the program {name}: this copy of the package has no programs, and there is"
        " none on PATH; install Muster's wheel, or add an installation's bin folder to PATH"
    )


def environment() -> dict[str, str]:
    """The variables for a program, with which it prepares pretrained models in this Python."""
    return {**os.environ, "MUSTER_PYTHON": os.environ.get("MUSTER_PYTHON") or sys.executable}
