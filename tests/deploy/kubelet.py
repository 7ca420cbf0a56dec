"""A stand-in for a node: it runs the pods of the API server in containers of one image.

A container has its pod's command, environment, volumes, user, read-only root and limits on memory
and CPU. All share this machine's network, so 0.0.0.0:PORT becomes a free port on loopback, and a
Service the port of its pod. There are no network policies, seccomp profiles or devices.
"""

from __future__ import annotations

import base64
import os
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

from tests.deploy.container import Container, Mount, Settings
from tests.deploy.control_plane import ApiError, ControlPlane
from tests.deploy.image import Image
from tests.harness.cluster import wait_for
from tests.harness.grpcurl import HEALTH, RefusedError, grpcurl
from tests.harness.ports import free_port

PROBE_FLAGS = ("-plaintext", "-connect-timeout=1")
PROBES = ("startupProbe", "readinessProbe", "livenessProbe")
UNITS = {"m": 1e-3, "": 1, "Mi": 2**20, "Gi": 2**30}

type Object = dict[str, Any]


@dataclass
class RunningPod:
    container: Container
    ready: bool = False
    # When its grace period ends, once it has been sent SIGTERM.
    deadline: float | None = None


def container_of(pod: Object) -> Object:
    (container,) = pod["spec"]["containers"]
    return dict(container)


def port_number(pod: Object, name: str) -> int:
    (port,) = (it["containerPort"] for it in container_of(pod)["ports"] if it["name"] == name)
    return int(port)


def _limit(pod: Object, resource: str) -> float:
    """0 if the pod has none."""
    quantity = container_of(pod)["resources"]["limits"].get(resource, "0")
    unit = quantity.lstrip("0123456789")
    return int(quantity.removesuffix(unit)) * UNITS[unit]


class Kubelet(ExitStack):
    def __init__(self, plane: ControlPlane, image: Image, folder: Path) -> None:
        super().__init__()
        self.plane, self.image, self.folder = plane, image, folder
        self.running: dict[str, RunningPod] = {}
        # Of the pods that were deleted, by name.
        self.exit_codes: dict[str, int] = {}
        # The names of pods, each time that one was restarted for exceeding its memory limit.
        self.oom_kills: list[str] = []
        self._ports: dict[tuple[str, int], int] = defaultdict(free_port)
        self._hosts = folder / "hosts"
        self._hosts.write_text("127.0.0.1 localhost\n")
        self._hosts.chmod(0o644)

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
        running = self.running.get(name)
        if "deletionTimestamp" in pod["metadata"]:
            if running:
                self._stop(pod, running)
        elif running is None:
            if self._bind(name):
                self.running[name] = RunningPod(self._start(pod))
        elif not running.container.alive:
            self._restart(pod, running.container)
        elif not running.ready and self.passes_probes(pod):
            self._report(name, ready=True)
            running.ready = True

    def _report(self, name: str, ready: bool) -> None:
        status = {"phase": "Running", "conditions": [{"type": "Ready", "status": str(ready)}]}
        self.plane.call("PATCH", f"pods/{name}/status", {"status": status})

    def _restart(self, pod: Object, ended: Container) -> None:
        """A real kubelet restarts after any end. Here any other cause fails the test."""
        assert (ended.wait(), ended.oom_killed) == (128 + signal.SIGKILL, True), ended.log
        name = pod["metadata"]["name"]
        self.oom_kills.append(name)
        self._report(name, ready=False)
        self.running[name] = RunningPod(self._start(pod))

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

    def _stop(self, pod: Object, running: RunningPod) -> None:
        name = pod["metadata"]["name"]
        if running.deadline is None:
            running.deadline = time.monotonic() + pod["metadata"]["deletionGracePeriodSeconds"]
            running.container.signal(signal.SIGTERM)
        if time.monotonic() > running.deadline:
            running.container.kill()
        if not running.container.alive:
            self.exit_codes[name] = self.running.pop(name).container.wait()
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

    def _start(self, pod: Object) -> Container:
        spec, identity = container_of(pod), pod["spec"]["securityContext"]
        variables = self._environment(pod)
        words = spec["command"] + spec["args"]
        volumes = [
            Mount(self._volume(pod, it["name"]), it["mountPath"], it.get("readOnly", False))
            for it in spec["volumeMounts"]
        ]
        settings = Settings(
            command=[self._on_loopback(it, pod, variables) for it in words],
            variables=variables,
            user=(identity["runAsUser"], identity["runAsGroup"]),
            groups=[identity["fsGroup"]],
            read_only_root=spec["securityContext"].get("readOnlyRootFilesystem", False),
            mounts=[Mount(self._hosts, "/etc/hosts", read_only=True), *volumes],
            memory_bytes=int(_limit(pod, "memory")),
            cores=_limit(pod, "cpu"),
        )
        container = Container(self.image, settings, self.folder)
        self.callback(container.kill)
        return container

    def _on_loopback(self, argument: str, pod: Object, variables: dict[str, str]) -> str:
        expanded = re.sub(r"\$\((\w+)\)", lambda match: variables[match[1]], argument)
        flag, _, value = expanded.partition("=")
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
        # A volume belongs to root and to the pod's fsGroup.
        os.chown(folder, 0, pod["spec"]["securityContext"]["fsGroup"])
        folder.chmod(0o2775)
        if "secret" in volume:
            for key, text in self._secret(volume["secret"]["secretName"]).items():
                (folder / key).write_text(text)
                (folder / key).chmod(volume["secret"]["defaultMode"])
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
