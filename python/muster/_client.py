"""A coordinator's jobs and workers, over gRPC."""

from __future__ import annotations

import json
import secrets
import time
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing
from typing import Any

from google.protobuf import json_format
from torch import Tensor

import muster.v1.job_service_pb2 as api
from muster.v1.job_service_pb2_grpc import JobServiceStub
from muster.v1.job_spec_pb2 import JobSpec
from muster.v1.parameter_service_pb2 import GetParametersRequest
from muster.v1.parameter_service_pb2_grpc import ParameterServiceStub

from ._channel import Connection
from ._command import Command
from ._errors import Error
from ._files import StrPath
from ._job_source import Inputs, JobLike, job_source, to_json
from ._messages import state_dict, to_dict, update_request
from ._pack import Values
from ._progress import ProgressBar
from ._status import Status, check_not_failed, status_of

# How long a call waits for a coordinator that is starting, and `wait` for one that has gone.
_CONNECT_SECONDS = 3.0
_OUTAGE_SECONDS = 300.0
_RETRY_SECONDS = 0.1


class Client:
    """Submits jobs to a pool, and finds those that it has. Several threads may share one.

    Each argument but `token` and `insecure` defaults to the variable that `muster` reads, such as
    MUSTER_COORDINATOR or MUSTER_TLS_CA. A call that is refused or unanswered raises `Error`.

    Args:
        address: The coordinator's HOST:PORT.
        token: The token to show, in place of `token_file`.
        tls_ca: Use TLS, and trust the authority in this file.
        tls_cert: With `tls_key`, the certificate to show.
        insecure: Let a token leave this machine without TLS.
    """

    def __init__(
        self,
        address: str | None = None,
        *,
        token: str | None = None,
        token_file: StrPath | None = None,
        tls_ca: StrPath | None = None,
        tls_cert: StrPath | None = None,
        tls_key: StrPath | None = None,
        insecure: bool = False,
    ) -> None:
        self._connection = Connection(
            address,
            token=token,
            token_file=token_file,
            tls_ca=tls_ca,
            tls_cert=tls_cert,
            tls_key=tls_key,
            insecure=insecure,
        )
        self._jobs = JobServiceStub(self._connection.channel)
        self._parameters = ParameterServiceStub(self._connection.channel)

    def __repr__(self) -> str:
        return f"Client({self._connection.address!r})"

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends the connection. The jobs go on."""
        self._connection.channel.close()

    def submit(
        self,
        job: JobLike,
        inputs: Inputs | None = None,
        labels: Values | None = None,
        *,
        stage: StrPath | None = None,
        **fields: Any,
    ) -> Job:
        """Queues a job, which is given as for `muster.train`.

        Args:
            stage: Copy its local files to this folder or s3:// address. A module needs it.
            **fields: Fields of the job, such as `priority=1`.
        """
        return self.sweep(job, inputs, labels, over={}, stage=stage, **fields)[0]

    def sweep(
        self,
        job: JobLike,
        inputs: Inputs | None = None,
        labels: Values | None = None,
        *,
        over: Mapping[str, Iterable[Any]],
        stage: StrPath | None = None,
        **fields: Any,
    ) -> list[Job]:
        """Like `submit`, but queues a job for each combination, with the last key changing fastest.

        Args:
            over: Values by dotted path, as in `{"optimizer.learning_rate": [0.01, 0.1]}`.
        """
        if inputs is not None and stage is None:
            raise TypeError("a module needs stage=, a folder or s3:// address that the pool reads")
        flags = [] if stage is None else [f"--stage={stage}"]
        for key, values in over.items():
            if isinstance(values, str | Mapping):
                raise TypeError(f"over: {key} needs a list of values")
            flags.append(f"--sweep={key}={','.join(map(to_json, values))}")
        # Wrong credentials should show before a long export or copy.
        self._call(self._jobs.ListJobs, api.ListJobsRequest(page_size=1))
        with (
            job_source(job, inputs, labels, fields) as source,
            Command(["resolve", *source.arguments, *flags], source.stdin) as command,
        ):
            lines = [line for line in command.lines() if line.startswith(b'{"spec": ')]
            command.check()
        specs = [json_format.ParseDict(json.loads(line)["spec"], JobSpec()) for line in lines]
        if len(specs) > 1:
            for spec in specs:
                self._call(
                    self._jobs.CreateJob, api.CreateJobRequest(spec=spec, validate_only=True)
                )
        jobs = []
        for spec in specs:
            request = api.CreateJobRequest(spec=spec, request_id=secrets.token_hex(16))
            jobs.append(Job(self, spec.name, self._call(self._jobs.CreateJob, request).uid))
        return jobs

    def job(self, name: str) -> Job:
        """Finds a job that was submitted before."""
        return Job(self, name, self._call(self._jobs.GetJob, api.GetJobRequest(name=name)).uid)

    def jobs(self) -> list[Job]:
        """All jobs that have not been deleted, oldest first."""
        pages = self._pages(self._jobs.ListJobs, api.ListJobsRequest())
        return [Job(self, job.name, job.uid) for page in pages for job in page.jobs]

    def workers(self) -> list[dict[str, Any]]:
        """Each worker's `name`, `state`, `devices` and `job`."""
        pages = self._pages(self._jobs.ListWorkers, api.ListWorkersRequest())
        return [to_dict(worker) for page in pages for worker in page.workers]

    def drain(self, worker: str) -> None:
        """Has a worker leave at a step boundary, and exit."""
        self._call(self._jobs.DrainWorker, api.DrainWorkerRequest(name=worker), repeat=False)

    def _call(self, method: Any, request: Any, *, repeat: bool = True) -> Any:
        """`repeat` is for a call that does no harm if the coordinator gets it twice."""
        deadline = time.monotonic() + _CONNECT_SECONDS
        while True:
            try:
                with self._connection.explained():
                    return method(request, metadata=self._connection.metadata)
            except Error as error:
                if error.code != "UNAVAILABLE" or not repeat or time.monotonic() > deadline:
                    raise
            time.sleep(_RETRY_SECONDS)

    def _stream(
        self, method: Any, request: Any, timeout: float | None = None
    ) -> Generator[Any, None, None]:
        call = method(request, metadata=self._connection.metadata, timeout=timeout)
        try:
            with self._connection.explained():
                yield from call
        finally:
            call.cancel()

    def _pages(self, method: Any, request: Any) -> Iterator[Any]:
        while True:
            page = self._call(method, request)
            yield page
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token


class Job:
    """A job on a coordinator. Each method asks the coordinator, and returns once it has acted.

    A later job may take the name, so a method that acts or reads results first checks `status`.
    """

    def __init__(self, client: Client, name: str, uid: str) -> None:
        self._client = client
        self._service = client._jobs
        self._uid = uid
        self.name = name

    def __repr__(self) -> str:
        return f"Job({self.name!r})"

    def status(self) -> Status:
        job = self._client._call(self._service.GetJob, api.GetJobRequest(name=self.name))
        if job.uid != self._uid:
            raise Error(f"job {self.name} was deleted, and another job now has its name")
        return status_of(to_dict(job))

    def watch(self, timeout: float | None = None) -> Iterator[Status]:
        """Yields the status as it changes, with only the new events, until the job has ended.

        It waits five minutes for a coordinator that has gone away.

        Raises:
            TimeoutError: The job has not ended within `timeout` seconds. It goes on.
        """
        end = None if timeout is None else time.monotonic() + timeout
        give_up = time.monotonic() + _OUTAGE_SECONDS
        request = api.WatchJobRequest(name=self.name)
        last_event = 0
        while end is None or time.monotonic() < end:
            left = None if end is None else end - time.monotonic()
            heard = False
            try:
                with closing(self._client._stream(self._service.WatchJob, request, left)) as jobs:
                    for job in map(to_dict, jobs):
                        heard = True
                        # A new call starts with all events again.
                        job["events"] = [it for it in job["events"] if it["number"] > last_event]
                        last_event = max([last_event, *(it["number"] for it in job["events"])])
                        yield status_of(job)
                return
            except Error as error:
                if heard:
                    give_up = time.monotonic() + _OUTAGE_SECONDS
                passes = error.code in ("UNAVAILABLE", "DEADLINE_EXCEEDED")
                if not passes or time.monotonic() > give_up:
                    raise
            time.sleep(_RETRY_SECONDS)
        if not (status := self.status()).ended:
            raise TimeoutError(f"job {self.name} has not ended within {timeout} s")
        yield status

    def wait(self, timeout: float | None = None, *, progress: bool = True) -> dict[str, Any]:
        """Returns the content of summary.json, once the job has succeeded.

        An interrupt or a time-out leaves the job running.

        Raises:
            JobError: The job has failed, or was cancelled.
            TimeoutError: It has not ended within `timeout` seconds.
        """
        with ProgressBar(progress) as bar:
            for status in self.watch(timeout):
                bar.show(status)
                check_not_failed(status)
        summary: dict[str, Any] = json.loads(self._read("SUMMARY"))
        return summary

    def metrics(self) -> list[dict[str, Any]]:
        """The lines of metrics.jsonl so far."""
        return self._read_lines("METRICS")

    def validations(self) -> list[dict[str, Any]]:
        """The lines of validation.jsonl so far."""
        return self._read_lines("VALIDATION")

    def logs(self) -> list[dict[str, Any]]:
        """The workers' lines, each with its `time`, `worker`, `level`, `step` and `message`."""
        log = self._client._call(self._service.GetJobLog, api.GetJobLogRequest(name=self.name))
        return [to_dict(entry) for entry in log.entries]

    def fetch(self) -> dict[str, Tensor]:
        """A live job's current `state_dict`, or an ended job's last saved one."""
        self.status()
        request = GetParametersRequest(name=self.name)
        with closing(
            self._client._stream(self._client._parameters.GetParameters, request)
        ) as parts:
            return state_dict(parts)

    def update(self, settings: Mapping[str, Any]) -> Status:
        """Changes fields between two steps, as in `{"optimizer.learning_rate": 3e-4}`.

        The value None clears a field.
        """
        sources = len(self.status().spec["data"]["mix"])
        request = update_request(self.name, settings, sources)
        return self._status_after(self._service.UpdateJob, request)

    def cooldown(self, steps: int) -> Status:
        """Lets the learning rate fall to 0 in `steps` steps, after which the job ends."""
        request = api.CooldownJobRequest(name=self.name, steps=steps)
        return self._status_after(self._service.CooldownJob, request, repeat=False)

    def pause(self) -> Status:
        return self._status_after(self._service.PauseJob, api.PauseJobRequest(name=self.name))

    def resume(self) -> Status:
        return self._status_after(self._service.ResumeJob, api.ResumeJobRequest(name=self.name))

    def checkpoint(self) -> str:
        """Saves the state now, and returns a value for `resume_from`."""
        request = api.CheckpointJobRequest(name=self.name)
        return str(self._client._call(self._service.CheckpointJob, request).checkpoint.path)

    def cancel(self) -> Status:
        """Ends the job at once. Its checkpoints stay."""
        return self._status_after(self._service.CancelJob, api.CancelJobRequest(name=self.name))

    def delete(self) -> None:
        """Forgets a job that has ended, which frees its name. Its output stays."""
        self.status()
        request = api.DeleteJobRequest(name=self.name)
        self._client._call(self._service.DeleteJob, request, repeat=False)

    def _status_after(self, method: Any, request: Any, *, repeat: bool = True) -> Status:
        self.status()
        return status_of(to_dict(self._client._call(method, request, repeat=repeat)))

    def _read(self, file: str) -> bytes:
        self.status()
        request = api.ReadJobFileRequest(name=self.name, file=file)
        return b"".join(it.data for it in self._client._stream(self._service.ReadJobFile, request))

    def _read_lines(self, file: str) -> list[dict[str, Any]]:
        # What follows the last line break is still being written.
        return [json.loads(line) for line in self._read(file).split(b"\n")[:-1]]
