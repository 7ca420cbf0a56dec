"""A real S3 server on loopback, and jobs whose files are in it.

Tests also import this plugin, which pytest warns of without the word PYTEST_DONT_REWRITE.
"""

from __future__ import annotations

import copy
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import pytest
from pyarrow.fs import (  # type: ignore[attr-defined]
    AwsDefaultS3RetryStrategy,
    FileSelector,
    S3FileSystem,
)

from tests.harness.cluster import Daemon, wait_for
from tests.harness.jobs import Job
from tests.harness.ports import free_port
from tests.harness.tools import tool

BUCKET = "muster"
KEY = "test-key"
SECRET = "test-secret-3f9a1c"
REGION = "us-east-1"
PORTS = [
    f"-{service}.port{kind}"
    for service in ("master", "volume", "filer", "s3")
    for kind in ("", ".grpc")
]


def key_of(address: str) -> str:
    return address.removeprefix("s3://")


class ObjectStore:
    """SeaweedFS with one bucket. `environment` points a client at it, and at no other host."""

    def __init__(self, folder: Path) -> None:
        weed = tool("weed")
        actions = ["Admin", "Read", "Write", "List"]
        user = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}]}
        (folder / "users.json").write_text(
            json.dumps({"identities": [user | {"actions": actions}]})
        )
        self.ports = {flag: free_port() for flag in PORTS}
        self.port = self.ports["-s3.port"]
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.port}",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_REGION": REGION,
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        flags = {
            "-ip": "127.0.0.1",
            "-ip.bind": "127.0.0.1",
            "-master.telemetry": "false",
            "-dir": ".",
            "-s3.config": "users.json",
            "-s3.port.iceberg": 0,
            # A lone master still waits for one election.
            "-master.electionTimeout": "400ms",
            "-master.heartbeatInterval": "100ms",
            "-master.volumeSizeLimitMB": 1024,
            "-volume.max": 32,
            "-volume.minFreeSpace": "100MiB",
        }
        settings = [f"{name}={value}" for name, value in (flags | self.ports).items()]
        # With no environment, it finds no proxy and no configuration of the user's.
        command = ["env", "-i", "-C", folder, weed, "server", "-s3", *settings]
        self.server = Daemon(command, folder / "weed.log")

    def await_start(self) -> None:
        self.client = S3FileSystem(
            access_key=KEY,
            secret_key=SECRET,
            region=REGION,
            endpoint_override=f"127.0.0.1:{self.port}",
            scheme="http",
            allow_bucket_creation=True,
            # A small object then takes one request.
            allow_delayed_open=True,
            retry_strategy=AwsDefaultS3RetryStrategy(max_attempts=1),
        )

        def takes_objects() -> bool:
            if not self.server.alive:
                raise RuntimeError(f"SeaweedFS has ended:\n{self.server.log[-4000:]}")
            try:
                self.client.create_dir(BUCKET)
                self.write(f"s3://{BUCKET}/ready", b"ready")
            except OSError:
                return False
            return True

        wait_for(takes_objects, "SeaweedFS")

    def stop(self) -> None:
        self.server.kill()
        # It has no flag for where these go.
        for port in self.ports.values():
            for leftover in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                leftover.unlink(missing_ok=True)

    def new_prefix(self) -> str:
        return f"s3://{BUCKET}/{uuid.uuid4().hex[:8]}"

    def write(self, address: str, content: bytes) -> str:
        with self.client.open_output_stream(key_of(address), compression=None) as stream:
            stream.write(content)
        return address

    def read(self, address: str) -> bytes:
        with self.client.open_input_file(key_of(address)) as stream:
            content: bytes = stream.read()
        return content

    def upload(self, path: Path | str, prefix: str) -> str:
        return self.write(f"{prefix}/{Path(path).name}", Path(path).read_bytes())

    def names(self, prefix: str) -> list[str]:
        """Of all objects below the prefix, without it."""
        selector = FileSelector(key_of(prefix), recursive=True, allow_not_found=True)
        found = [it.path for it in self.client.get_file_info(selector) if it.is_file]
        return sorted(path.removeprefix(f"{key_of(prefix)}/") for path in found)

    def download(self, prefix: str, folder: Path) -> Path:
        """Makes `folder` a copy of what is below the prefix."""
        shutil.rmtree(folder, ignore_errors=True)
        for name in self.names(prefix):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(self.read(f"{prefix}/{name}"))
        return folder

    def stage(self, job: Job, name: str = "stored") -> StoredJob:
        """The same job, with its inputs uploaded to PREFIX/in and its output in PREFIX/out."""
        prefix = self.new_prefix()

        def move(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: move(it) for key, it in value.items()}
            if isinstance(value, list):
                return [move(it) for it in value]
            if not (isinstance(value, str) and (job.folder / value).is_file()):
                return value
            if (evaluation := (job.folder / value).with_suffix(".eval.pt2")).exists():
                self.upload(evaluation, f"{prefix}/in")
            return self.upload(job.folder / value, f"{prefix}/in")

        inputs = {field: move(job.spec[field]) for field in ("data", "model")}
        return StoredJob(job.folder, job.spec | inputs, self, prefix).variant(name)


@dataclass
class StoredJob(Job):
    """`output` is a fresh local copy of what is at `address`, so read it when the job is still."""

    store: ObjectStore
    prefix: str

    @property
    def address(self) -> str:
        return str(self.spec["output"])

    @property
    def output(self) -> Path:
        return self.store.download(self.address, self.folder / f"copy-of-{self.name}")

    def variant(self, name: str, **changes: object) -> StoredJob:
        spec = copy.deepcopy(self.spec) | {"name": name, "output": f"{self.prefix}/out/{name}"}
        return StoredJob(self.folder, spec | changes, self.store, self.prefix)

    def write(self) -> Path:
        path = self.folder / f"{self.name}.json"
        path.write_text(json.dumps(self.spec))
        return path


@contextmanager
def object_store(folder: Path) -> Iterator[ObjectStore]:
    """Meanwhile, every process that this one starts has the server's AWS_* variables alone."""
    store = ObjectStore(folder)
    others = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    try:
        with mock.patch.dict(os.environ, others | store.environment, clear=True):
            store.await_start()
            yield store
    finally:
        store.stop()


@pytest.fixture(scope="module", name="s3")
def s3_fixture(tmp_path_factory: pytest.TempPathFactory) -> Iterator[ObjectStore]:
    """A test module gets it with `pytest_plugins = ["tests.storage.s3"]`."""
    with object_store(tmp_path_factory.mktemp("s3")) as store:
        yield store
