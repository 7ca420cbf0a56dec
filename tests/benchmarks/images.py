"""Images per second against torchvision's DataLoader, alone and while a ResNet trains.

Both sides are timed over their second epoch, on JPEG files of about 450 x 450 pixels.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from tests.benchmarks.measure import spread
from tests.harness import images, models
from tests.harness.cluster import BIN

EXAMPLE = "examples/pretrained/pictures.yaml"
BATCH = 32


def write_photographs(folder: Path, count: int) -> Path:
    for index, image in enumerate(images.photographs(count, 400, 500)):
        (folder / str(index % 4)).mkdir(parents=True, exist_ok=True)
        image.save(folder / str(index % 4) / f"{index}.jpg", quality=90)
    return folder


def write_idle_job(folder: Path) -> Path:
    """Its model reads only a few pixels, so that nearly all of a step's time is the data's."""
    net = models.Net(lambda net, x: net.head(x[:, :, 0, 0]), head=torch.nn.Linear(3, 4))
    models.Case(net, models.floats(3, 224, 224)).export(folder / "idle.pt2")
    settings = {"mean": images.MEAN, "std": images.STD, "augment": ["random_resized_crop", "flip"]}
    spec = {"model": {"exported": {"path": "idle.pt2"}}, "loss": "cross_entropy"}
    (folder / "idle.json").write_text(json.dumps(spec | {"data": {"images": settings}}))
    return folder / "idle.json"


def muster_seconds(job: Path, data: Path, count: int) -> float:
    output = data.parent / "output"
    settings = [f"data.train={data}", "data.validation_fraction=null", f"output={output}"]
    # With a third epoch begun, the second has as much to read ahead as was read for it.
    settings += ["overwrite=true", "log_every=1", "epochs=3", f"max_steps={2 * count // BATCH + 1}"]
    settings += [f"batch_size={BATCH}"]
    command = [str(BIN / "muster"), "train", str(job), *(f"--set={it}" for it in settings)]
    environment = os.environ | {"MUSTER_PYTHON": sys.executable}
    subprocess.run(command, check=True, capture_output=True, env=environment)
    lines = (output / "metrics.jsonl").read_text().splitlines()
    times: list[float] = [json.loads(line)["time"] for line in lines]
    return times[2 * count // BATCH - 1] - times[count // BATCH - 1]


def peer_seconds(data: Path, *arguments: object) -> float:
    command = [sys.executable, "-m", "tests.benchmarks.images_peer", *map(str, (data, *arguments))]
    return float(subprocess.run(command, check=True, capture_output=True).stdout)


def compare(title: str, count: int, rounds: int, runs: dict[str, Callable[[], float]]) -> None:
    speeds: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(rounds):
        for name, run in runs.items():
            speeds[name].append(count / run())
    print(f"{title}, in images per second:")
    for name, values in speeds.items():
        print(f"  {name}: {spread(values, 1)}")
    ratios = [ours / max(peers) for ours, *peers in zip(*speeds.values(), strict=True)]
    print(f"  Muster over the best peer: {spread(ratios)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=["decode", "train"])
    options = parser.parse_args()
    cores = len(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if options.only != "train":
            data = write_photographs(folder / "many", count := 2048)
            runs: dict[str, Callable[[], float]] = {
                "Muster": partial(muster_seconds, write_idle_job(folder), data, count),
                f"DataLoader, {cores} processes": partial(peer_seconds, data, "load", cores, False),
            }
            compare("Decoding and augmenting", count, options.rounds, runs)
        if options.only != "decode":
            data = write_photographs(folder / "few", count := 192)
            (folder / "example.yaml").write_text(Path(EXAMPLE).read_text())
            runs = {
                "Muster": partial(muster_seconds, folder / "example.yaml", data, count),
                "PyTorch": partial(peer_seconds, data, "train", cores, False),
                "PyTorch, channels_last": partial(peer_seconds, data, "train", cores, True),
            }
            compare("An epoch of ResNet-18", count, options.rounds, runs)


if __name__ == "__main__":
    main()
