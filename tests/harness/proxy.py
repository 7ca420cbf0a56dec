"""A TCP proxy on loopback, which can reset its connections or hold up their bytes."""

from __future__ import annotations

import select
import socket
import socketserver
import threading
from contextlib import suppress
from typing import Self


class Proxy(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, target: str) -> None:
        super().__init__(("127.0.0.1", 0), Connection)
        self.target = ("127.0.0.1", int(target.rpartition(":")[2]))
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.connections: list[socket.socket] = []
        # Nothing passes while this is clear.
        self.flowing = threading.Event()
        self.flowing.set()

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.flowing.set()
        self.shutdown()
        self.server_close()

    def reset(self) -> None:
        for connection in list(self.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class Connection(socketserver.BaseRequestHandler):
    server: Proxy

    def handle(self) -> None:
        with suppress(OSError), socket.create_connection(self.server.target) as behind:
            ends = [self.request, behind]
            for end in ends:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.server.connections += ends
            while data := (source := select.select(ends, [], [])[0][0]).recv(1 << 20):
                self.server.flowing.wait()
                (self.request if source is behind else behind).sendall(data)
