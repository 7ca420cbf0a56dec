"""Runs the toolchain's programs for ELF files."""

import subprocess
import sys
from pathlib import Path


def binutil(name: str, *arguments: str | Path) -> str:
    """Returns what the program printed."""
    program = Path(sys.executable).with_name(f"x86_64-conda-linux-gnu-{name}")
    return subprocess.check_output([program, *arguments], text=True, env={"LC_ALL": "C"})
