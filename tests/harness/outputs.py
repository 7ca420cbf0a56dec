"""An output folder that a test can take away and give back."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class Mount:
    """A link to a folder. While it fails, it leads to a file, so that no path below it works."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "mount"
        self.disk = folder / "disk"
        self.disk.mkdir()
        self.obstacle = folder / "obstacle"
        self.obstacle.touch()
        self.lead_to(self.disk)

    def lead_to(self, target: Path) -> None:
        draft = self.path.with_name("next-mount")
        draft.symlink_to(target)
        draft.replace(self.path)

    @contextmanager
    def failing(self) -> Iterator[None]:
        self.lead_to(self.obstacle)
        try:
            yield
        finally:
            self.lead_to(self.disk)
