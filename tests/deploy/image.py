"""The Dockerfile's CPU image, built by buildah with no registry and no network."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.harness.tools import tool

# make_base.sh writes it.
BASE = Path("/var/cache/muster/debian-12.tar")


@dataclass(frozen=True)
class Image:
    """An image that is unpacked, with the settings that its Dockerfile gave it."""

    root: Path
    user: tuple[int, int]
    variables: dict[str, str]
    command: list[str]
    working_folder: str


def _skip_without_containers() -> None:
    tool("runc")
    if os.geteuid() != 0 or subprocess.run(["unshare", "--mount", "true"], check=False).returncode:
        pytest.skip("needs root, with the right to mount")
    if not BASE.exists():
        pytest.skip(f"{BASE} is missing; run tests/deploy/make_base.sh")


@contextmanager
def built_image(folder: Path) -> Iterator[Image]:
    """Skips the test where no container can run. Deletes `folder` afterwards."""
    storage = [f"--root={folder}/storage", f"--runroot={folder}/run", "--storage-driver=overlay"]
    program = tool("buildah")
    _skip_without_containers()

    def buildah(*arguments: str | Path) -> str:
        return subprocess.check_output([program, *storage, *arguments], text=True).strip()

    with ExitStack() as stack:
        stack.callback(shutil.rmtree, folder)
        stack.callback(buildah, "rm", "--all")
        empty = buildah("from", "scratch")
        buildah("add", empty, BASE, "/")
        buildah("commit", "--quiet", empty, "localhost/base")

        release = folder / "release"
        subprocess.run([sys.executable, "-m", "deploy.package.install", release], check=True)
        buildah(
            "build",
            f"--file={release}/share/muster/Dockerfile",
            "--target=cpu",
            "--build-arg=BASE=localhost/base",
            "--tag=localhost/muster",
            "--pull=never",
            "--network=none",
            release,
        )
        shutil.rmtree(release)

        config = json.loads(buildah("inspect", "localhost/muster"))["OCIv1"]["config"]
        user, group = map(int, config["User"].split(":"))
        yield Image(
            root=Path(buildah("mount", buildah("from", "--pull=never", "localhost/muster"))),
            user=(user, group),
            variables=dict(it.split("=", 1) for it in config["Env"]),
            command=config["Cmd"],
            working_folder=config["WorkingDir"],
        )
