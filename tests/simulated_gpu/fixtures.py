"""Clusters whose GPUs are simulated, in place of those of tests.harness.fixtures."""

from __future__ import annotations

import signal
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import psutil
import pytest
import torch

from tests.harness.cluster import Cluster, Pool

SIMULATED_WORKER = Path("tests/simulated_gpu/faulty_worker").absolute()
THREE_GPUS = "cuda:0,cuda:1,cuda:2"
TWO_WORKERS = "cuda:0 cuda:1"


class GpuCluster(Cluster):
    """Fails as soon as a worker misuses its GPU, which a job might otherwise survive."""

    def worker_program(self, devices: str, faults: str) -> Path:
        return SIMULATED_WORKER if "cuda" in devices else super().worker_program(devices, faults)

    def run(self, *arguments: object, check: bool = True) -> subprocess.CompletedProcess[str]:
        with ThreadPoolExecutor(1) as thread:
            result = thread.submit(super().run, *arguments, check=check)
            while not wait([result], timeout=0.1).done:
                self.check_workers()
        self.check_workers()
        return result.result()

    def check_workers(self) -> None:
        for daemon in self.daemons:
            if (status := daemon.process.poll()) in (-signal.SIGABRT, -signal.SIGSEGV):
                # This ends a command that is waiting for the job.
                for child in psutil.Process().children():
                    child.kill()
                raise AssertionError(f"a worker ended with {status}:\n{daemon.log[-3000:]}")

    def count_in_logs(self, text: str) -> int:
        return sum(daemon.log.count(text) for daemon in self.daemons)


@pytest.fixture(scope="module")
def pool(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Pool]:
    with Pool(tmp_path_factory.mktemp("pool"), GpuCluster) as shared:
        yield shared


@pytest.fixture
def cluster(tmp_path: Path) -> Iterator[Cluster]:
    with GpuCluster(tmp_path, "--heartbeat-timeout", "3s") as own:
        yield own


@pytest.fixture(autouse=True)
def seed() -> None:
    torch.manual_seed(0)
