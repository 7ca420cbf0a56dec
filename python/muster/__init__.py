"""Trains PyTorch models with Muster, on this machine or on a pool of workers."""

from ._errors import Error, ExportError, JobError
from ._export import export
from ._load import load
from ._pack import pack, pack_tokens
from ._status import Status
from ._train import Result, train

__all__ = [
    "Error",
    "ExportError",
    "JobError",
    "Result",
    "Status",
    "export",
    "load",
    "pack",
    "pack_tokens",
    "train",
]
