"""Calls as grpcurl makes them, with no proto files."""

from __future__ import annotations

import json
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

GRPCURL = Path("external/deps/bin/grpcurl").absolute()
HEALTH = "grpc.health.v1.Health/Check"


class RefusedError(Exception):
    """Holds the code and the message."""


def run_grpcurl(*arguments: object) -> str:
    command = list(map(str, (GRPCURL, *arguments)))
    result = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    if result.returncode != 0:
        raise RefusedError(" ".join(result.stderr.split()))
    return result.stdout


def grpcurl(
    address: str, method: str, flags: Sequence[str] = ("-plaintext",), /, **request: object
) -> list[dict[str, Any]]:
    """Returns the messages of the reply. A bare method is JobService's."""
    method = method if "/" in method else f"muster.v1.JobService/{method}"
    output = run_grpcurl(*flags, "-d", json.dumps(request), address, method)
    messages: list[dict[str, Any]] = json.loads("[" + output.replace("}\n{", "},{") + "]")
    return messages
