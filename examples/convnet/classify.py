"""Loads the trained network, and classifies the held-out digits with it."""

import argparse
from pathlib import Path

import muster
import torch
from model import ConvNet  # type: ignore[import-not-found]
from safetensors.torch import load_file


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the one given to prepare.py")
    folder = parser.parse_args().folder

    model = ConvNet().eval()
    muster.load(model, folder / "run")
    data = load_file(folder / "validation.safetensors")
    with torch.no_grad():
        right = model(data["x"]).argmax(1) == data["y"]
    print(f"{int(right.sum())} of {len(right)} held-out digits are right")


if __name__ == "__main__":
    main()
