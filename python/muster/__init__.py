"""Trains PyTorch models with Muster, on this machine or on a pool of workers."""

from typing import TYPE_CHECKING

from ._errors import Error, ExportError, JobError
from ._export import export
from ._load import load
from ._pack import pack, pack_tokens
from ._status import Status
from ._train import Result, train

if TYPE_CHECKING:
    from ._client import Client, Job

__all__ = [
    "Client",
    "Error",
    "ExportError",
    "Job",
    "JobError",
    "Result",
    "Status",
    "export",
    "load",
    "pack",
    "pack_tokens",
    "train",
]

# A type checker would take this to mean that the package has any name at all.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> type:
        """Only these need gRPC and the generated stubs, which a plain checkout lacks."""
        if name not in ("Client", "Job"):
            raise AttributeError(f"module 'muster' has no attribute {name!r}")
        try:
            from . import _client
        except ModuleNotFoundError as error:
            if not (error.name or "").startswith("muster.v1"):
                raise
            raise ImportError(
                f"muster.{name} needs the stubs that the build generates; install Muster's wheel"
            ) from error
        return getattr(_client, name)
