"""The hooks by which pip and other installers have Bazel build //:wheel.

This runs in the user's Python, at the root of the repository, and needs only the standard library.
"""

from __future__ import annotations

import platform
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import NoReturn

Settings = Mapping[str, object]


class UnsupportedOperation(Exception):
    """Installers look for this name, and then build the wheel directly."""


def _bazel_flags(settings: Settings) -> list[str]:
    variant = settings.get("variant", "cpu")
    if settings.keys() - {"variant"} or variant not in ("cpu", "cuda"):
        sys.exit(f"Muster's only build setting is variant=cpu or variant=cuda, not {settings}")
    return ["--config=cuda"] if variant == "cuda" else []


def build_wheel(
    wheel_directory: str,
    config_settings: Settings | None = None,
    metadata_directory: str | None = None,
) -> str:
    """Returns the name of the file that it wrote."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        sys.exit("Muster's programs need Linux on x86-64.")
    flags = _bazel_flags(config_settings or {})
    with tempfile.TemporaryDirectory(prefix="muster-build-") as scratch:
        # pip deletes its clone, so no server or output may stay. The disk cache keeps the work.
        bazel = ["./bazelw", "--batch", f"--output_base={scratch}/bazel"]
        flags += ["--experimental_convenience_symlinks=ignore"]
        command = [*bazel, "run", *flags, "//:wheel", "--", f"{scratch}/dist", "--own-use"]
        if subprocess.run(command, check=False).returncode != 0:
            sys.exit("Muster's build failed for the reason above.")
        (wheel,) = Path(scratch, "dist").glob("*.whl")
        shutil.move(wheel, Path(wheel_directory, wheel.name))
    return wheel.name


def build_sdist(sdist_directory: str, config_settings: Settings | None = None) -> NoReturn:
    raise UnsupportedOperation("Muster has no source distribution; ask for a wheel alone")
