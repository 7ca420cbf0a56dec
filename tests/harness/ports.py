"""Ports for servers that cannot pick their own, and those that a daemon has picked."""

from __future__ import annotations

import socket

import psutil

from tests.harness.cluster import Daemon

_reservations: list[socket.socket] = []


def free_port() -> int:
    """It stays bound, so the kernel gives it to nobody else before, or between, a server's starts.

    A server can still listen on it with SO_REUSEADDR, which gRPC, Go and Muster's HTTP all set.
    """
    _reservations.append(held := socket.socket())
    held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    held.bind(("127.0.0.1", 0))
    return int(held.getsockname()[1])


def listening_ports(daemon: Daemon) -> set[int]:
    sockets = psutil.Process(daemon.process.pid).net_connections()
    return {it.laddr.port for it in sockets if it.status == psutil.CONN_LISTEN}
