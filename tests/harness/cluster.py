"""Real coordinator and worker processes on loopback, driven as a user drives them."""

from __future__ import annotations

import itertools
import json
import os
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from tests.harness.credentials import Credentials
from tests.harness.jobs import Job

BIN = Path(os.environ.get("MUSTER_BIN", "bin")).absolute()
FAULTY_WORKER = Path("tests/harness/faulty_worker").absolute()
PATIENCE = 90.0
ENDED = ("SUCCEEDED", "FAILED", "CANCELLED")


def wait_for[T](condition: Callable[[], T | None], what: str, patience: float = PATIENCE) -> T:
    """Polls until `condition` returns something true, and returns that."""
    deadline = time.monotonic() + patience
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {patience} s for {what}")
        time.sleep(0.01)
    return result


def muster(
    *arguments: object, check: bool = True, cwd: Path | None = None, launcher: Sequence[str] = ()
) -> subprocess.CompletedProcess[str]:
    command = [*launcher, str(BIN / "muster"), *map(str, arguments)]
    result = subprocess.run(
        command, capture_output=True, text=True, timeout=PATIENCE, cwd=cwd, check=False
    )
    if check and result.returncode != 0:
        raise RuntimeError(
            f"{command} exited with {result.returncode}:\n{result.stdout}{result.stderr}"
        )
    return result


class Daemon:
    """A process whose output goes to a file."""

    def __init__(
        self, command: Sequence[object], log: Path, env: dict[str, str] | None = None
    ) -> None:
        self.log_path = log
        with log.open("w") as output:
            self.process = subprocess.Popen(
                list(map(str, command)), stdout=output, stderr=output, env=os.environ | (env or {})
            )

    @property
    def log(self) -> str:
        return self.log_path.read_text()

    @property
    def alive(self) -> bool:
        return self.process.poll() is None

    def await_log(self, text: str) -> str:
        """Returns the rest of the first line that holds `text`."""
        wait_for(
            lambda: "\n" in self.log.partition(text)[2] or not self.alive,
            f"{text!r} in {self.log_path}",
        )
        if text not in self.log:
            raise RuntimeError(f"ended without {text!r}:\n{self.log}")
        return self.log.partition(text)[2].partition("\n")[0]

    def signal(self, number: signal.Signals) -> None:
        self.process.send_signal(number)

    def wait(self) -> int:
        return self.process.wait(PATIENCE)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


class Cluster:
    """Kills what it started on exit, and prints the logs if there was an error."""

    def __init__(
        self,
        folder: Path,
        *flags: str,
        host: str = "127.0.0.1",
        launcher: Sequence[str] = (),
        credentials: Credentials | None = None,
    ) -> None:
        self.folder = folder
        self.flags = (*flags, *credentials.coordinator_flags()) if credentials else flags
        # Most tests kill their workers for good, and have no use for a minute's wait.
        if "--rejoin-timeout" not in flags:
            self.flags += ("--rejoin-timeout", "200ms")
        self.credentials = credentials
        self.launcher = launcher
        self.address = f"{host}:0"
        self.daemons: list[Daemon] = []
        self.faults: list[tuple[Daemon, str]] = []
        self.start_coordinator()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        for daemon in self.daemons:
            daemon.kill()
            if error is not None:
                print(f"--- {daemon.log_path.name}\n{daemon.log[-6000:]}")

    def _start(
        self, name: str, command: Sequence[object], env: dict[str, str] | None = None
    ) -> Daemon:
        self.daemons.append(Daemon(command, self.folder / f"{len(self.daemons)}-{name}.log", env))
        return self.daemons[-1]

    def start_coordinator(self, state: str = "state") -> None:
        """After the first time, on the same port."""
        command = [
            BIN / "muster-coordinator",
            "--listen",
            self.address,
            "--state-dir",
            self.folder / state,
        ]
        self.coordinator = self._start("coordinator", [*self.launcher, *command, *self.flags])
        self.address = self.coordinator.await_log("listening on ")

    def worker_program(self, devices: str, faults: str) -> Path:
        return FAULTY_WORKER if faults else BIN / "muster-worker"

    def start_worker(
        self,
        name: str,
        devices: str = "cpu",
        faults: str = "",
        launcher: Sequence[str] = (),
        flags: Sequence[str] = (),
        *,
        via: str = "",
    ) -> Daemon:
        """`faults` is a script for scripted_faults.h, and `via` the address of a proxy."""
        flags = [
            *flags,
            *(self.credentials.worker_flags(name) if self.credentials else ()),
            "--coordinator",
            via or self.address,
            "--name",
            name,
            "--devices",
            devices,
            "--threads",
            "1",
        ]
        settings = {"MUSTER_FAULTS": faults, "MUSTER_MEETING": str(self.folder / "meeting")}
        program = self.worker_program(devices, faults)
        worker = self._start(name, [*launcher, program, *flags], settings)
        self.faults += [(worker, fault) for fault in faults.split(",") if fault]
        return worker

    def start_workers(self, *faults: str) -> list[Daemon]:
        """Starts workers w0, w1, ... with these scripts, and waits until all are in the pool."""
        workers = [
            self.start_worker(f"w{index}", faults=script) for index, script in enumerate(faults)
        ]
        # Reading a log costs nothing, while each look at the pool starts a process.
        for worker in workers:
            worker.await_log("connected to the coordinator")
        self.await_pool(len(workers))
        return workers

    def unfired_faults(self) -> list[str]:
        return [
            fault for worker, fault in self.faults if f"fault fired: {fault}\n" not in worker.log
        ]

    def run(self, *arguments: object, check: bool = True) -> subprocess.CompletedProcess[str]:
        own = self.credentials.client_flags() if self.credentials else ()
        return muster(
            *arguments, *own, "--coordinator", self.address, check=check, launcher=self.launcher
        )

    def pool(self) -> list[dict[str, Any]]:
        workers: list[dict[str, Any]] = json.loads(self.run("workers", "--json").stdout)["workers"]
        return workers

    def await_pool(self, size: int) -> None:
        wait_for(lambda: len(self.pool()) == size, f"a pool of {size}")

    def submit(self, job: Job) -> None:
        self.run("submit", job.write())

    def refusal(self, job: Job, *flags: object) -> str:
        """Submits a job that must be refused or, with `--wait`, fail. Frees its name again."""
        result = self.run("submit", job.write(), *flags, check=False)
        if result.returncode != 1:
            raise RuntimeError(f"exited with {result.returncode}:\n{result.stdout}{result.stderr}")
        if "--wait" in flags:
            self.run("delete", job.name, check=False)
        return result.stderr

    def status(self, job: Job) -> dict[str, Any]:
        status: dict[str, Any] = json.loads(self.run("status", job.name, "--json").stdout)
        return status

    def events(self, job: Job, kind: str) -> list[dict[str, Any]]:
        return [event for event in self.status(job)["events"] if event["kind"] == kind]

    def await_job(
        self, job: Job, condition: Callable[[dict[str, Any]], object], what: str
    ) -> dict[str, Any]:
        """Raises at once if the job ends without meeting the condition."""

        def check() -> dict[str, Any] | None:
            status = self.status(job)
            if not condition(status) and status["state"] in ENDED:
                raise RuntimeError(
                    f"ended while waiting for {what}: {status['state']} {status['message']}"
                )
            return status if condition(status) else None

        return wait_for(check, what)

    def await_progress(self, job: Job, steps: int = 1) -> dict[str, Any]:
        target = self.status(job)["step"] + steps
        return self.await_job(job, lambda status: status["step"] >= target, f"step {target}")

    def await_state(self, job: Job, state: str = "SUCCEEDED") -> dict[str, Any]:
        """Waits for the job to end, which must be in this state."""
        self.run("watch", job.name, check=False)
        return self.await_job(job, lambda status: status["state"] == state, state)

    def finish(self, job: Job, more_steps: int = 30) -> dict[str, Any]:
        """Ends a job that has no near limit, and makes `job` say where it ended."""
        self.run("pause", job.name)
        job.spec["max_steps"] = self.status(job)["step"] + more_steps
        self.run("update", job.name, f"max_steps={job.spec['max_steps']}")
        self.run("resume", job.name)
        return self.await_state(job)


class Pool(ExitStack):
    """Clusters that serve job after job, named by their workers' devices: "cpu,cpu cpu"."""

    def __init__(self, folder: Path, kind: type[Cluster] = Cluster) -> None:
        super().__init__()
        self.folder = folder
        self.kind = kind
        self.clusters: dict[str, Cluster] = {}
        self.numbers = itertools.count()

    def cluster(self, setup: str) -> Cluster:
        if setup not in self.clusters:
            folder = self.folder / str(len(self.clusters))
            folder.mkdir()
            self.clusters[setup] = self.enter_context(self.kind(folder))
            for index, devices in enumerate(setup.split()):
                self.clusters[setup].start_worker(f"w{index}", devices)
        return self.clusters[setup]

    def submit(self, job: Job, setup: str) -> str:
        """Runs the job to its end on all workers of that cluster, and returns what it said."""
        job.spec["workers"] = {"min": len(setup.split())}
        # A name of its own saves a process that deletes the job.
        name = f"name={job.name}-{next(self.numbers)}"
        return self.cluster(setup).run("submit", job.write(), "--set", name, "--wait").stdout

    def run(self, job: Job, setup: str) -> Job:
        self.submit(job, setup)
        return job
