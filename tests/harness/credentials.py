"""A certificate authority and tokens of a test's own, as the flags that use them."""

from __future__ import annotations

import secrets
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

OPENSSL = Path(sys.executable).with_name("openssl")
ROLES = ("reader", "operator", "worker")


class Credentials:
    """With `mutual`, the coordinator also demands certificates. `sites` get tokens of their own."""

    def __init__(
        self,
        folder: Path,
        tls: bool = True,
        mutual: bool = False,
        sites: Sequence[str] = (),
        host: str = "127.0.0.2",
    ) -> None:
        folder.mkdir(exist_ok=True)
        self.folder, self.tls, self.mutual = folder, tls, mutual
        holders = [*ROLES, *(f"worker/{site}" for site in sites)]
        self.tokens = {holder: secrets.token_hex(16) for holder in holders}
        self.table = folder / "tokens"
        self.table.write_text("".join(f"{who}:{token}\n" for who, token in self.tokens.items()))
        for holder, token in self.tokens.items():
            self.token_file(holder).write_text(f"{token}\n")
        self.ca, self.cert, self.key = (folder / it for it in ("ca.crt", "tls.crt", "tls.key"))
        if tls:
            self._certify("ca", "-addext", "keyUsage=keyCertSign")
            self._certify(
                "tls",
                *("-CA", "ca.crt", "-CAkey", "ca.key"),
                *("-addext", "basicConstraints=CA:FALSE"),
                *("-addext", f"subjectAltName=DNS:localhost,IP:127.0.0.1,IP:{host}"),
            )

    def _certify(self, name: str, *more: str) -> None:
        command = (
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 2"
            f" -subj /CN={self.folder.name}-{name}"
            f" -keyout {name}.key -out {name}.crt"
        )
        subprocess.run(
            [OPENSSL, *command.split(), *more], cwd=self.folder, check=True, capture_output=True
        )

    def token_file(self, holder: str) -> Path:
        return self.folder / f"{holder.replace('/', '-')}.token"

    def identity_flags(self) -> list[str]:
        return [f"--tls-cert={self.cert}", f"--tls-key={self.key}"] if self.tls else []

    def coordinator_flags(self) -> list[str]:
        authority = [f"--tls-ca={self.ca}"] if self.mutual else []
        return [f"--token-file={self.table}", *self.identity_flags(), *authority]

    def client_flags(self, holder: str = "operator") -> list[str]:
        authority = [f"--tls-ca={self.ca}"] if self.tls else []
        identity = self.identity_flags() if self.mutual else []
        return [f"--token-file={self.token_file(holder)}", *authority, *identity]

    def worker_flags(self, name: str) -> list[str]:
        own = f"worker/{name}"
        return self.client_flags(own if own in self.tokens else "worker")

    def grpcurl_flags(self, holder: str | None) -> list[str]:
        flags = [f"-cacert={self.ca}"] if self.tls else ["-plaintext"]
        if self.mutual:
            flags += [f"-cert={self.cert}", f"-key={self.key}"]
        return flags + (["-H", f"authorization: Bearer {self.tokens[holder]}"] if holder else [])
