"""A stand-in for a node: it runs the pods of the API server as processes on loopback.

Command, arguments and environment are the pod's, but for three things: a mount path becomes a
scratch folder, 0.0.0.0:PORT a free port on loopback, and a Service the port of its pod. It has no
images, users, limits or network policies.
"""

from __future__ import annotations

import base64
import re
import signal
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any

from tests.deploy.control_plane import ApiError, ControlPlane
from tests.harness.cluster import BIN, Daemon, wait_for
from tests.harness.grpcurl import HEALTH, RefusedError, grpcurl
from tests.harness.ports import free_port

PROBE_FLAGS = ("-plaintext", "-connect-timeout=1")
PROBES = ("startupProbe", "readinessProbe", "livenessProbe")

type Object = dict[str, Any]


@dataclass
class Container:
    daemon: Daemon
    ready: bool = False
    # When its grace period ends, once it has been sent SIGTERM.
    deadline: float | None = None


def container_of(pod: Object) -> Object:
    (container,) = pod["spec"]["containers"]
    return dict(container)


def port_number(pod: Object, name: str) -> int:
    (port,) = (it["containerPort"] for it in container_of(pod)["ports"] if it["name"] == name)
    return int(port)


class Kubelet(ExitStack):
    def __init__(self, plane: ControlPlane, folder: Path) -> None:
        super().__init__()
        self.plane, self.folder = plane, folder
        self.running: dict[str, Container] = {}
        # Of the pods that were deleted, by name.
        self.exit_codes: dict[str, int] = {}
        self._ports: dict[tuple[str, int], int] = defaultdict(free_port)

    def pods(self, selector: dict[str, str] | None = None) -> list[Object]:
        query = ",".join(f"{key}={value}" for key, value in (selector or {}).items())
        return list(self.plane.call("GET", f"pods?labelSelector={query}")["items"])

    def port(self, pod: Object, number: int) -> int:
        """The port on loopback that stands for one that the pod declares."""
        assert number in (it["containerPort"] for it in container_of(pod)["ports"])
        return self._ports[pod["metadata"]["name"], number]

    def service_address(self, name: str, number: int) -> str:
        service = self.plane.call("GET", f"services/{name}")["spec"]
        (target,) = (it["targetPort"] for it in service["ports"] if it["port"] == number)
        (pod,) = wait_for(lambda: self.pods(service["selector"]), f"a pod of {name}")
        return f"localhost:{self.port(pod, port_number(pod, target))}"

    def run_until[T](self, condition: Callable[[], T | None], what: str) -> T:
        """Pods start, become ready and stop only within this call."""

        def check() -> T | None:
            for pod in self.pods():
                self._follow(pod)
            time.sleep(0.1)
            return condition()

        return wait_for(check, what)

    def _follow(self, pod: Object) -> None:
        name = pod["metadata"]["name"]
        container = self.running.get(name)
        if "deletionTimestamp" in pod["metadata"]:
            if container:
                self._stop(pod, container)
        elif container is None:
            if self._bind(name):
                self.running[name] = Container(self._start(pod))
        else:
            assert container.daemon.alive, container.daemon.log
            if not container.ready and self.passes_probes(pod):
                status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
                self.plane.call("PATCH", f"pods/{name}/status", {"status": status})
                container.ready = True

    def _bind(self, name: str) -> bool:
        """Only a pod that has a node gets its grace period. False if it was deleted meanwhile."""
        binding = {"metadata": {"name": name}, "target": {"name": "stand-in"}}
        try:
            self.plane.call("POST", f"pods/{name}/binding", binding)
        except ApiError as error:
            if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
                raise
            return False
        return True

    def _stop(self, pod: Object, container: Container) -> None:
        name = pod["metadata"]["name"]
        if container.deadline is None:
            container.deadline = time.monotonic() + pod["metadata"]["deletionGracePeriodSeconds"]
            container.daemon.signal(signal.SIGTERM)
        if time.monotonic() > container.deadline:
            container.daemon.kill()
        if not container.daemon.alive:
            self.exit_codes[name] = self.running.pop(name).daemon.wait()
            self.plane.call("DELETE", f"pods/{name}?gracePeriodSeconds=0")

    def passes_probes(self, pod: Object) -> bool:
        """As the kubelet asks: with no TLS and no token."""
        numbers = {container_of(pod)[probe]["grpc"]["port"] for probe in PROBES}
        try:
            answers = [
                grpcurl(f"127.0.0.1:{self.port(pod, it)}", HEALTH, PROBE_FLAGS) for it in numbers
            ]
        except RefusedError:
            return False
        return all(answer == [{"status": "SERVING"}] for answer in answers)

    def _start(self, pod: Object) -> Daemon:
        container = container_of(pod)
        mounts = {
            it["mountPath"]: self._volume(pod, it["name"]) for it in container["volumeMounts"]
        }
        variables = self._environment(pod) | {"TMPDIR": str(mounts["/tmp"])}
        program, *arguments = container["command"] + container["args"]
        words = [self._on_this_machine(it, pod, variables, mounts) for it in arguments]
        settings = [f"{name}={value}" for name, value in variables.items()]
        log = self.folder / f"{pod['metadata']['name']}-{pod['metadata']['uid']}.log"
        daemon = Daemon(["env", "-i", *settings, BIN / program, *words], log)
        self.callback(daemon.kill)
        return daemon

    def _on_this_machine(
        self, argument: str, pod: Object, variables: dict[str, str], mounts: dict[str, Path]
    ) -> str:
        expanded = re.sub(r"\$\((\w+)\)", lambda match: variables[match[1]], argument)
        flag, _, value = expanded.partition("=")
        if value.startswith("/"):
            (mount,) = filter(Path(value).is_relative_to, mounts)
            return f"{flag}={mounts[mount] / Path(value).relative_to(mount)}"
        if address := re.fullmatch(r"([\w.-]+):(\d+)", value):
            host, number = address[1], int(address[2])
            if host == "0.0.0.0":
                return f"{flag}=127.0.0.1:{self.port(pod, number)}"
            return f"{flag}={self.service_address(host, number)}"
        return expanded

    def _secret(self, name: str) -> dict[str, str]:
        data = self.plane.call("GET", f"secrets/{name}")["data"]
        return {key: base64.b64decode(value).decode() for key, value in data.items()}

    def _volume(self, pod: Object, name: str) -> Path:
        (volume,) = (it for it in pod["spec"]["volumes"] if it["name"] == name)
        claim = volume.get("persistentVolumeClaim")
        folder = self.folder / (claim["claimName"] if claim else f"{pod['metadata']['uid']}-{name}")
        folder.mkdir(exist_ok=True)
        if "secret" in volume:
            for key, text in self._secret(volume["secret"]["secretName"]).items():
                (folder / key).write_text(text)
        return folder

    def _environment(self, pod: Object) -> dict[str, str]:
        variables: dict[str, str] = {}
        for source in container_of(pod)["envFrom"]:
            if "secretRef" in source:
                variables |= self._secret(source["secretRef"]["name"])
            else:
                name = source["configMapRef"]["name"]
                variables |= self.plane.call("GET", f"configmaps/{name}")["data"]
        fields = {"metadata.name": pod["metadata"]["name"], "status.podIP": "127.0.0.1"}
        for entry in container_of(pod).get("env", []):
            source = entry.get("valueFrom")
            value = fields[source["fieldRef"]["fieldPath"]] if source else entry["value"]
            variables[entry["name"]] = value
        return variables
