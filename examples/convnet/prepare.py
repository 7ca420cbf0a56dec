"""Writes the exported network, scikit-learn's digits and the job file into a folder."""

import argparse
import shutil
from pathlib import Path

import muster
import torch
from model import ConvNet  # type: ignore[import-not-found]
from sklearn.datasets import load_digits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder

    torch.manual_seed(0)
    digits = load_digits()
    x = torch.tensor(digits.images, dtype=torch.float32).unsqueeze(1) / 16
    y = torch.tensor(digits.target)
    held_out, train = torch.randperm(len(x)).tensor_split([360])

    muster.pack(folder / "train.safetensors", x=x[train], y=y[train])
    muster.pack(folder / "validation.safetensors", x=x[held_out], y=y[held_out])
    muster.export(ConvNet(), x[:4], folder / "model.pt2")
    shutil.copyfile(Path(__file__).with_name("job.yaml"), folder / "job.yaml")
    print(f"Next: muster train {folder / 'job.yaml'}")


if __name__ == "__main__":
    main()
