"""The connection to a coordinator, under the rules of the program `muster`."""

from __future__ import annotations

import ipaddress
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import grpc

from ._errors import Error
from ._files import StrPath

_DEFAULT_ADDRESS = "127.0.0.1:7470"
_OPTIONS = {
    "grpc.max_receive_message_length": 64 << 20,
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 400,
    # Pings end a connection whose other end has vanished without a word.
    "grpc.keepalive_time_ms": 10_000,
    "grpc.keepalive_timeout_ms": 10_000,
    "grpc.http2.max_pings_without_data": 0,
    "grpc.use_local_subchannel_pool": 1,
}


class Connection:
    """A channel, and the metadata that each call on it must carry."""

    def __init__(
        self,
        address: str | None,
        *,
        token: str | None,
        token_file: StrPath | None,
        tls_ca: StrPath | None,
        tls_cert: StrPath | None,
        tls_key: StrPath | None,
        insecure: bool,
    ) -> None:
        self.address = address or os.environ.get("MUSTER_COORDINATOR") or _DEFAULT_ADDRESS
        host = _host_of(self.address)
        ca = _read(tls_ca, "MUSTER_TLS_CA")
        cert, key = _read(tls_cert, "MUSTER_TLS_CERT"), _read(tls_key, "MUSTER_TLS_KEY")
        if (cert is None) != (key is None) or (cert is not None and ca is None):
            raise ValueError("tls_cert and tls_key go together, and need tls_ca")
        if token is None and (content := _read(token_file, "MUSTER_TOKEN_FILE")) is not None:
            token = content.decode(errors="replace").strip()
        # gRPC's own complaint would quote the token.
        if token is not None and not re.fullmatch(r"[!-~]+", token):
            raise ValueError("a token is one word of ASCII letters, digits and punctuation")
        if token and ca is None and not insecure and not _is_loopback(host):
            raise ValueError(
                f"the token would travel to {self.address} in the clear; pass tls_ca or, on a "
                "network that you trust, insecure=True"
            )
        # gRPC's call credentials work only with TLS, which loopback does not need.
        self.metadata = (("authorization", f"Bearer {token}"),) if token else ()
        self._uses_tls = ca is not None
        options = [*_OPTIONS.items(), *_proxy_options(host).items()]
        self.channel = (
            grpc.secure_channel(self.address, grpc.ssl_channel_credentials(ca, key, cert), options)
            if self._uses_tls
            else grpc.insecure_channel(self.address, options)
        )

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turns gRPC's errors into `Error`, with the coordinator's message."""
        try:
            yield
        except grpc.RpcError as error:
            code, message = error.code().name, error.details() or ""
            if code == "UNAVAILABLE":
                hint = (
                    f" with TLS: {message}" if self._uses_tls else "; if it uses TLS, pass tls_ca"
                )
                message = f"no coordinator answers at {self.address}{hint}"
            raise Error(message, code) from None


def _read(path: StrPath | None, variable: str) -> bytes | None:
    path = path or os.environ.get(variable)
    return Path(path).read_bytes() if path else None


def _host_of(address: str) -> str:
    if not re.fullmatch(r"([\w.-]+|\[[\w:.%]+\]):\d+", address):
        raise ValueError(f"the address {address!r} is not HOST:PORT")
    return urlsplit(f"//{address}").hostname or ""


def _is_in_network(host: str, network: str) -> bool:
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(network, strict=False)
    except ValueError:
        return False


def _is_loopback(host: str) -> bool:
    return host == "localhost" or _is_in_network(host, "127.0.0.0/8") or _is_in_network(host, "::1")


def _proxy_options(host: str) -> dict[str, Any]:
    """gRPC reads only variables in lower case, and would send loopback through the proxy too."""
    proxy = os.environ.get("https_proxy") or os.environ.get("HTTPS_PROXY")
    exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or ""
    entries = [entry.strip().lower() for entry in exempt.split(",") if entry.strip()]
    if (
        not proxy
        or _is_loopback(host)
        or "*" in entries
        or any(f".{host}".endswith("." + entry.lstrip("*.")) for entry in entries)
        or any(_is_in_network(host, entry) for entry in entries)
    ):
        return {"grpc.enable_http_proxy": 0}
    return {"grpc.http_proxy": proxy if "://" in proxy else f"http://{proxy}"}
