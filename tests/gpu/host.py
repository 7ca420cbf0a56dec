"""What the bundle needs from the machine that it runs on."""

from __future__ import annotations

import importlib.util
from pathlib import Path

BUNDLE = Path(__file__).absolute().parents[2]
# LibTorch has no stable ABI, so this is the version in wheel_prefix.sh.
TORCH = "2.11.0+cu130"


class UnfitHostError(Exception):
    pass


def link_wheel() -> str:
    """Puts the wheel where the programs look for it, and says which it is."""
    for package in ("torch", "numpy", "safetensors"):
        if importlib.util.find_spec(package) is None:
            raise UnfitHostError(f"python3 has no {package}")
    import torch

    if str(torch.__version__) != TORCH:
        raise UnfitHostError(f"python3 has torch {torch.__version__}, but the bundle needs {TORCH}")
    site_packages = Path(torch.__file__).parents[1]
    (BUNDLE / "wheel").unlink(missing_ok=True)
    (BUNDLE / "wheel").symlink_to(site_packages)
    return f"torch {TORCH} in {site_packages}"


def describe_gpus() -> str:
    import torch

    if not torch.cuda.is_available():
        raise UnfitHostError("found no GPU")
    return ", ".join(map(torch.cuda.get_device_name, range(torch.cuda.device_count())))
