"""The handwritten digits of Alpaydin and Kaynak (UCI), as packaged with scikit-learn."""

from __future__ import annotations

import math
from pathlib import Path

import torch
from safetensors.torch import save_file
from sklearn.datasets import load_digits
from torch import Tensor
from torch.nn import functional

type Rows = tuple[Tensor, Tensor]

VALIDATION_ROWS = 360
# Of a distorted image.
SIDE = 16


def split(seed: int) -> tuple[Rows, Rows]:
    """Rows for training and for validation, with 64 pixels from 0 to 1."""
    pixels, labels = load_digits(return_X_y=True)
    x, y = torch.from_numpy(pixels).float() / 16, torch.from_numpy(labels)
    order = torch.randperm(len(x), generator=torch.Generator().manual_seed(seed))
    train, validation = order[VALIDATION_ROWS:], order[:VALIDATION_ROWS]
    return (x[train], y[train]), (x[validation], y[validation])


def distorted(rows: Rows, count: int, seed: int) -> Rows:
    """Copies of the images on a larger canvas, each turned, scaled and moved at random."""
    generator = torch.Generator().manual_seed(seed)

    def within(most: float) -> Tensor:
        return (2 * torch.rand(count, generator=generator) - 1) * most

    angle, zoom = within(math.radians(30)), 1.4 + within(0.2)
    cos, sin = zoom * angle.cos(), zoom * angle.sin()
    maps = torch.stack([cos, -sin, within(0.4), sin, cos, within(0.4)], 1).view(count, 2, 3)
    grid = functional.affine_grid(maps, [count, 1, SIDE, SIDE], align_corners=False)
    x, y = (values[torch.arange(count) % len(values)] for values in rows)
    return functional.grid_sample(x.view(count, 1, 8, 8), grid, align_corners=False).flatten(1), y


def write(path: Path, rows: Rows) -> str:
    save_file(dict(zip("xy", rows, strict=True)), path)
    return str(path)
