"""Runs a command in an image under runc, with no capabilities and on this machine's network."""

from __future__ import annotations

import json
import re
import subprocess
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tests.deploy.image import Image
from tests.harness.cluster import PATIENCE, Daemon
from tests.harness.tools import tool

CPU_PERIOD = 100_000
# Their kinds, places and options.
SYSTEM_MOUNTS = (
    ("proc", "/proc", ""),
    ("tmpfs", "/dev", "nosuid mode=755 size=64m"),
    ("tmpfs", "/dev/shm", "nosuid nodev mode=1777 size=64m"),
    ("sysfs", "/sys", "nosuid nodev ro"),
    ("cgroup", "/sys/fs/cgroup", "nosuid nodev ro"),
)


@dataclass(frozen=True)
class Mount:
    source: Path
    target: str
    read_only: bool = False


@dataclass(frozen=True)
class Settings:
    """What is left out is as the image says, or has no limit."""

    command: Sequence[str] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    user: tuple[int, int] | None = None
    groups: Sequence[int] = ()
    read_only_root: bool = True
    mounts: Sequence[Mount] = ()
    memory_bytes: int | None = None
    cores: float | None = None


def _mounts(settings: Settings) -> list[dict[str, Any]]:
    mounts: list[dict[str, Any]] = [
        {"type": kind, "source": kind, "destination": target, "options": options.split()}
        for kind, target, options in SYSTEM_MOUNTS
    ]
    for it in settings.mounts:
        options = ["bind", "ro" if it.read_only else "rw"]
        mounts.append({"source": str(it.source), "destination": it.target, "options": options})
    return mounts


def _resources(settings: Settings) -> dict[str, Any]:
    resources: dict[str, Any] = {}
    if settings.memory_bytes:
        # The second limit is for memory and swap together.
        resources["memory"] = {"limit": settings.memory_bytes, "swap": settings.memory_bytes}
    if settings.cores:
        resources["cpu"] = {"quota": round(settings.cores * CPU_PERIOD), "period": CPU_PERIOD}
    return resources


def _runtime_config(image: Image, settings: Settings) -> dict[str, Any]:
    user, group = settings.user or image.user
    variables = {**image.variables, **settings.variables}
    return {
        "ociVersion": "1.0.2",
        "root": {"path": str(image.root), "readonly": settings.read_only_root},
        "process": {
            "args": list(settings.command or image.command),
            "env": [f"{name}={value}" for name, value in variables.items()],
            "cwd": image.working_folder,
            "user": {"uid": user, "gid": group, "additionalGids": list(settings.groups)},
            "capabilities": {},
            "noNewPrivileges": True,
        },
        "mounts": _mounts(settings),
        "linux": {
            "namespaces": [{"type": it} for it in ("mount", "pid", "ipc", "uts", "cgroup")],
            "resources": _resources(settings),
        },
    }


class Container(Daemon):
    """The process is runc, which passes signals on and ends with the command's exit code."""

    def __init__(self, image: Image, settings: Settings, folder: Path) -> None:
        self.name = f"muster-test-{uuid.uuid4().hex[:12]}"
        self.bundle = folder / self.name
        self.bundle.mkdir()
        (self.bundle / "config.json").write_text(json.dumps(_runtime_config(image, settings)))
        self._runc = [str(tool("runc")), f"--root={self.bundle}/state"]
        # --keep leaves the cgroup, whose counters say why the command ended.
        command = [*self._runc, "run", "--keep", f"--bundle={self.bundle}", self.name]
        super().__init__(command, self.bundle / "log")

    def exec(self, *command: str) -> subprocess.CompletedProcess[str]:
        """Runs another command under the same user and limits."""
        return subprocess.run(
            [*self._runc, "exec", self.name, *command],
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            check=False,
        )

    @property
    def oom_killed(self) -> bool:
        """Whether the kernel has killed one of its processes for want of memory."""
        state = self.bundle / "state" / self.name / "state.json"
        if not state.exists():
            return False
        groups = json.loads(state.read_text())["cgroup_paths"]
        if "memory" in groups:
            counters = Path(groups["memory"], "memory.oom_control")
        else:
            counters = Path(groups[""], "memory.events")
        return bool(re.search(r"^oom_kill [1-9]", counters.read_text(), re.MULTILINE))

    def kill(self) -> None:
        """Also removes the cgroup. It may be called again."""
        subprocess.run([*self._runc, "delete", "--force", self.name], check=False)
        super().kill()
