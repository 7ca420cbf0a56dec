"""Rewrites the paths of the build machine in copied binaries. No byte changes its place."""

from __future__ import annotations

import mmap
import os
from collections.abc import Iterable
from pathlib import Path

LIBRARIES = "lib/muster"


def _replace(file: Path, old: str, new: str, padding: bytes) -> None:
    before, after = os.fsencode(old), os.fsencode(new)
    if len(after) > len(before):
        raise OSError(f"{old} is too short to hold {new}; move the toolchain to a longer path")
    with file.open("r+b") as opened, mmap.mmap(opened.fileno(), 0) as content:
        start = 0
        while (start := content.find(before, start)) >= 0:
            content[start : start + len(before)] = after.ljust(len(before), padding)
            start += len(before)


def search_beside(program: Path, search_path: str) -> None:
    """Has the program look for its libraries in ../lib/muster, in place of `search_path`."""
    _replace(program, search_path, f"$ORIGIN/../{LIBRARIES}", b"\0")


def rename_library(file: Path, old: str, new: str) -> None:
    """Has the file load the library `new` in place of `old`, which must not be shorter."""
    _replace(file, f"{old}\0", f"{new}\0", b"\0")


def forget_prefixes(file: Path, prefixes: Iterable[Path]) -> None:
    """Otherwise whoever made the same folder on another machine could configure OpenSSL there."""
    for prefix in prefixes:
        _replace(file, str(prefix), "/nonexistent", b"/")
