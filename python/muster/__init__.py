"""Exports PyTorch models and data for the Muster training service, and loads its results."""

from ._errors import ExportError
from ._export import export
from ._load import load
from ._pack import pack, pack_tokens

__all__ = ["ExportError", "export", "load", "pack", "pack_tokens"]
