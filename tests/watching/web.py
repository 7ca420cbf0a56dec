"""A client for the daemons' --http."""

from __future__ import annotations

import base64
import http.client
import json
import ssl
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from tests.harness.cluster import PATIENCE, Cluster, Daemon

HTTP = ("--http", "127.0.0.1:0")


def bearer(token: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {token}"}


def basic(user: str, password: str) -> dict[str, str]:
    return {"Authorization": "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()}


@dataclass
class Answer:
    status: int
    headers: http.client.HTTPMessage
    text: str


@dataclass
class Site:
    url: str
    tls: ssl.SSLContext | None = None

    @property
    def address(self) -> str:
        return urlsplit(self.url).netloc

    def ask(self, path: str, method: str = "GET", **headers: str) -> Answer:
        connection = (
            http.client.HTTPSConnection(self.address, timeout=PATIENCE, context=self.tls)
            if self.tls
            else http.client.HTTPConnection(self.address, timeout=PATIENCE)
        )
        try:
            connection.request(method, path, headers=headers)
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read().decode())
        finally:
            connection.close()

    def text(self, path: str) -> str:
        answer = self.ask(path)
        if answer.status != http.HTTPStatus.OK:
            raise RuntimeError(f"{path}: {answer.status} {answer.text}")
        return answer.text

    def json(self, path: str) -> Any:
        return json.loads(self.text(path))

    def metrics(self) -> dict[str, float]:
        """By name and labels, as they are written."""
        lines = self.text("/metrics").splitlines()
        samples = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
        return {series: float(value) for series, value in samples}


def coordinator_site(cluster: Cluster, tls: ssl.SSLContext | None = None) -> Site:
    return Site(cluster.coordinator.await_log("dashboard at "), tls)


def worker_site(worker: Daemon, tls: ssl.SSLContext | None = None) -> Site:
    return Site(worker.await_log("metrics at ").removesuffix("/metrics"), tls)


def keep_http_port(cluster: Cluster) -> None:
    """Has a restarted coordinator serve HTTP where this one does."""
    address = coordinator_site(cluster).address
    cluster.flags = tuple(address if flag == HTTP[1] else flag for flag in cluster.flags)
