"""Ports for servers that cannot pick their own, and those that a daemon has picked."""

from __future__ import annotations

import socket
from contextlib import ExitStack

import psutil

from tests.harness.cluster import Daemon


def free_ports(count: int) -> list[int]:
    """All differ, since each is held until the last is found."""
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [it.getsockname()[1] for it in held]


def listening_ports(daemon: Daemon) -> set[int]:
    sockets = psutil.Process(daemon.process.pid).net_connections()
    return {it.laddr.port for it in sockets if it.status == psutil.CONN_LISTEN}
