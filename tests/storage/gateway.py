"""A relay before the test's S3 server, which can break or hold chosen requests."""

from __future__ import annotations

import re
import select
import socket
import socketserver
import ssl
import threading
from contextlib import suppress
from typing import Self

from tests.harness.credentials import Credentials

REQUEST = re.compile(rb"((?:GET|PUT|HEAD|POST|DELETE) \S+) HTTP/1\.1\r\n")


class Gateway(socketserver.ThreadingTCPServer):
    """`refuses` and `holds` are patterns for lines such as "PUT /bucket/key"."""

    daemon_threads = True

    def __init__(self, server_port: int, tls: Credentials | None = None) -> None:
        super().__init__(("127.0.0.1", 0), Connection)
        self.server_port = server_port
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(tls.cert, tls.key)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_address[1]}"
        self.refuses: str | None = None
        self.holds: str | None = None
        self.requests: list[str] = []
        self.heads: list[bytes] = []
        self.disturbed: list[str] = []
        self.changed = threading.Condition()

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.mend()
        self.shutdown()
        self.server_close()

    def mend(self) -> None:
        with self.changed:
            self.refuses = self.holds = None
            self.changed.notify_all()

    def admits(self, request: str) -> bool:
        def matches(pattern: str | None) -> bool:
            return pattern is not None and re.search(pattern, request) is not None

        with self.changed:
            self.requests.append(request)
            if matches(self.refuses) or matches(self.holds):
                self.disturbed.append(request)
            self.changed.wait_for(lambda: not matches(self.holds))
            return not matches(self.refuses)


class Connection(socketserver.BaseRequestHandler):
    server: Gateway

    def handle(self) -> None:
        address = ("127.0.0.1", self.server.server_port)
        with suppress(OSError), socket.create_connection(address) as behind:
            for end in (self.request, behind):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                source = select.select([self.request, behind], [], [])[0][0]
                data = source.recv(1 << 20)
                start = REQUEST.match(data)
                if start:
                    self.server.heads.append(data.partition(b"\r\n\r\n")[0])
                if not data or (start and not self.server.admits(start[1].decode())):
                    return
                (self.request if source is behind else behind).sendall(data)
