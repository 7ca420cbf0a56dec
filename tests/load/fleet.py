"""A real coordinator with many stand-in workers, of which the first tenth can vanish."""

from __future__ import annotations

import json
import signal
import time
from pathlib import Path
from typing import Any

from tests.harness.cluster import Cluster, Daemon, wait_for
from tests.harness.jobs import Job

STAND_INS = Path("tests/load/stand_ins").absolute()
USER = Path("tests/load/user").absolute()

type Milestone = dict[str, Any]


def await_milestone(process: Daemon, name: str, generation: int = 0) -> Milestone:
    """The first of that name, from that generation on, that all its stand-ins have reached."""

    def find() -> Milestone | None:
        if not process.alive:
            raise RuntimeError(f"the stand-ins have ended:\n{process.log}")
        lines = (json.loads(line) for line in process.log.split("\n")[:-1] if line.startswith("{"))
        return next(
            (at for at in lines if at["milestone"] == name and at["generation"] >= generation), None
        )

    return wait_for(find, f"all stand-ins to be {name} in generation {generation}")


class Fleet(Cluster):
    """Times are in seconds. A first group does not meet until `release` is called."""

    def __init__(self, folder: Path, size: int, *flags: str, gloo: bool = False) -> None:
        folder.mkdir()
        super().__init__(folder, *flags)
        self.size = size
        self.tenth = size // 10
        self.gloo = gloo

    def job(self, name: str, least: int, most: int, steps: int) -> Job:
        return Job(
            self.folder,
            {
                "name": name,
                "model": {"linear": {}},
                "loss": "mse",
                "data": {"train": [str(self.folder / "never-read.csv")], "label": "y"},
                "max_steps": steps,
                "workers": {"min": least, "max": most},
            },
        )

    def start_stand_ins(self, first: int, count: int) -> Daemon:
        flags = ["--first", first, "--count", count, "--hold-until", self.folder / "released"]
        command = [STAND_INS, "--coordinator", self.address, *flags]
        return self._start("stand-ins", command + ["--gloo"] * self.gloo)

    def start_user(self, job: Job, *flags: object) -> Daemon:
        return self._start("user", [USER, "--coordinator", self.address, "--job", job.name, *flags])

    def await_all(self, name: str, generation: int = 0) -> float:
        """Returns when the last one reached it."""
        processes = (self.doomed, self.survivors)
        return max(float(await_milestone(each, name, generation)["time"]) for each in processes)

    def register(self) -> float:
        start = time.time()
        self.doomed = self.start_stand_ins(0, self.tenth)
        self.survivors = self.start_stand_ins(self.tenth, self.size - self.tenth)
        return self.await_all("registered") - start

    def submit_long_job(self) -> Job:
        job = self.job("long", self.size // 2, self.size, 10**9)
        self.submit(job)
        return job

    def release(self) -> None:
        (self.folder / "released").touch()

    def vanish(self, how: signal.Signals, generation: int) -> tuple[float, Milestone]:
        """Returns how long it took until all survivors trained again, after `generation`."""
        start = time.time()
        self.doomed.signal(how)
        again = await_milestone(self.survivors, "training", generation + 1)
        self.doomed.kill()
        return again["time"] - start, again

    def run_copies(self, job: Job, first: int, count: int, *flags: str) -> None:
        user = self.start_user(job, "--first", first, "--copies", count, *flags)
        if user.wait() != 0:
            raise RuntimeError(user.log)

    def threads(self) -> int:
        return len(list(Path(f"/proc/{self.coordinator.process.pid}/task").iterdir()))
