"""A real etcd, kube-apiserver and kube-controller-manager on loopback, with no node."""

from __future__ import annotations

import json
import os
import secrets
import ssl
import subprocess
from contextlib import ExitStack, closing, suppress
from http.client import HTTPSConnection
from pathlib import Path
from typing import Any

from tests.harness.cluster import PATIENCE, Daemon, wait_for
from tests.harness.credentials import Credentials
from tests.harness.ports import free_port
from tests.harness.tools import tool

CONTROLLERS = "deployment,replicaset,statefulset,serviceaccount,disruption"


class ApiError(Exception):
    """The API server's answer to a request that failed."""

    def __init__(self, status: int, text: str) -> None:
        super().__init__(text)
        self.status = status


class ControlPlane(ExitStack):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder
        self.credentials = Credentials(folder / "api-server")
        self.tls = ssl.create_default_context(cafile=self.credentials.ca)
        self.token = secrets.token_hex(16)
        self.port = free_port()
        # With these, kubectl can reach no other cluster.
        self.env = {
            "HOME": str(folder),
            "KUBECONFIG": str(folder / "kubeconfig"),
            "PATH": f"{tool('kubectl').parent}:{os.defpath}",
        }

    def start(self) -> None:
        self._write_kubeconfig()
        server = self._start_api_server(self._start_etcd())
        wait_for(lambda: self._ready() or not server.alive, "the API server")
        assert server.alive, server.log
        self._start(
            "kube-controller-manager",
            f"--kubeconfig={self.env['KUBECONFIG']}",
            f"--controllers={CONTROLLERS}",
            f"--flex-volume-plugin-dir={self.folder}/plugins",
            "--leader-elect=false",
            "--secure-port=0",
        )

    def _start(self, program: str, *flags: str) -> Daemon:
        daemon = Daemon([tool(program), *flags], self.folder / f"{program}.log")
        self.callback(daemon.kill)
        return daemon

    def _start_etcd(self) -> str:
        clients, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self._start(
            "etcd",
            f"--data-dir={self.folder}/etcd",
            f"--listen-client-urls={clients}",
            f"--advertise-client-urls={clients}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
        )
        return clients

    def _start_api_server(self, etcd: str) -> Daemon:
        (self.folder / "users.csv").write_text(f"{self.token},admin,1,system:masters\n")
        return self._start(
            "kube-apiserver",
            f"--etcd-servers={etcd}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={self.port}",
            f"--tls-cert-file={self.credentials.cert}",
            f"--tls-private-key-file={self.credentials.key}",
            f"--token-auth-file={self.folder}/users.csv",
            f"--service-account-key-file={self.credentials.cert}",
            f"--service-account-signing-key-file={self.credentials.key}",
            "--service-account-issuer=https://localhost",
            "--service-cluster-ip-range=10.0.0.0/24",
        )

    def _write_kubeconfig(self) -> None:
        cluster = {
            "server": f"https://127.0.0.1:{self.port}",
            "certificate-authority": str(self.credentials.ca),
        }
        config = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": self.token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        Path(self.env["KUBECONFIG"]).write_text(json.dumps(config))

    def _ready(self) -> bool:
        with suppress(OSError, ApiError):
            return self._send("GET", "/readyz") == "ok"
        return False

    def _send(self, method: str, path: str, body: object = None) -> str:
        kind = "strategic-merge-patch+json" if method == "PATCH" else "json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": f"application/{kind}"}
        link = HTTPSConnection("127.0.0.1", self.port, timeout=PATIENCE, context=self.tls)
        with closing(link):
            link.request(method, path, None if body is None else json.dumps(body), headers)
            response = link.getresponse()
            text = response.read().decode()
        if response.status >= 400:
            raise ApiError(response.status, text)
        return text

    def call(self, method: str, path: str, body: object = None, api: str = "api/v1") -> Any:
        """`path` is below the namespace muster. It is much quicker than kubectl."""
        return json.loads(self._send(method, f"/{api}/namespaces/muster/{path}", body))

    def shell(self, script: str, **variables: str) -> str:
        """Runs commands that may use kubectl, in a folder that stays. A warning is an error."""
        result = subprocess.run(
            ["bash", "-euc", script],
            cwd=self.folder,
            env={**self.env, **variables},
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            check=False,
        )
        assert (result.returncode, result.stderr) == (0, ""), result.stdout + result.stderr
        return result.stdout
