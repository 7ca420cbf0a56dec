"""Folders of photographs, and what torchvision and PyTorch make of a job on them."""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from PIL import Image, ImageOps
from sklearn.datasets import load_sample_images
from torch import Tensor, nn
from torchvision import transforms
from torchvision.datasets import ImageFolder
from torchvision.transforms import functional, v2

from tests.harness import models
from tests.harness.jobs import ADAMW, Job
from tests.harness.reference import Outcome, batches, make_optimizer

SIZE = 16
CLASSES = ("10", "9", "Zebra", "ant")
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
_PASS, _AUGMENTATION, _BLENDING = 4, 9, 10
_MASK = 2**64 - 1


class Random:
    """The worker's generator, from common/base/random.h."""

    def __init__(self, use: int, *keys: int) -> None:
        self.state = use
        for key in keys:
            self.state = self.next() ^ key

    def next(self) -> int:
        bits = self.state = (self.state + 0x9E3779B97F4A7C15) & _MASK
        bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 & _MASK
        bits = (bits ^ bits >> 27) * 0x94D049BB133111EB & _MASK
        return bits ^ bits >> 31

    def below(self, bound: int) -> int:
        return self.next() * bound >> 64

    def uniform(self, least: float = 0, most: float = 1) -> float:
        return least + (most - least) * (self.next() >> 11) / 2**53

    def beta(self, alpha: float) -> float:
        def log_gamma() -> float:
            d = alpha + 2 / 3
            while True:
                radius = math.sqrt(-2 * math.log(1 - self.uniform()))
                normal = radius * math.cos(2 * math.pi * self.uniform())
                v = (1 + normal / math.sqrt(9 * d)) ** 3
                if v > 0 and math.log(1 - self.uniform()) < normal**2 / 2 + d * (
                    1 - v + math.log(v)
                ):
                    return math.log(d * v) + math.log(1 - self.uniform()) / alpha

        first = log_gamma()
        return 1 / (1 + math.exp(log_gamma() - first))


@contextmanager
def drawing_from(random: Random) -> Iterator[None]:
    """Gives torchvision's own code the worker's numbers in place of PyTorch's."""

    def uniform(_: Tensor, least: float, most: float) -> Tensor:
        return torch.tensor([random.uniform(float(least), float(most))], dtype=torch.float64)

    def randint(*bounds: int, size: object) -> Tensor:
        assert size == (1,)
        return torch.tensor([random.below(bounds[-1])])

    with mock.patch.object(Tensor, "uniform_", uniform), mock.patch("torch.randint", randint):
        yield


def photographs(
    count: int, least: int = 20, most: int = 90, seed: int = 0
) -> Iterator[Image.Image]:
    """Parts of the two photographs that come with scikit-learn, with sides of these lengths."""
    random = np.random.default_rng(seed)
    wholes = [Image.fromarray(it) for it in load_sample_images().images]
    for index in range(count):
        left, top = int(random.integers(0, 240)), int(random.integers(0, 127))
        width, height = map(int, random.integers(least, most, 2))
        yield wholes[index % 2].crop((left, top, left + 400, top + 300)).resize((width, height))


def write_folder(folder: Path, count: int = 30, seed: int = 0) -> str:
    endings = itertools.cycle(["jpg", "png", "JPEG", "webp", "PNG"])
    for index, image in enumerate(photographs(count, seed=seed)):
        path = folder / CLASSES[index % len(CLASSES)] / f"{index}.{next(endings)}"
        path.parent.mkdir(parents=True, exist_ok=True)
        image.save(path)
    return str(folder)


def classifier() -> nn.Module:
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Conv2d(3, 4, 4, stride=4), nn.Tanh(), nn.Flatten(), nn.Linear(64, len(CLASSES))
    )


def make_image_job(folder: Path, augment: object = None, **fields: object) -> Job:
    """Ten steps of `classifier` over three epochs, each of which ends with a short batch."""
    case = models.Case(classifier(), lambda rows: {"input": torch.zeros(rows, 3, SIZE, SIZE)})
    case.export(folder / "model.pt2")
    spec = {
        "name": "job",
        "model": {"exported": {"path": str(folder / "model.pt2")}},
        "loss": "cross_entropy",
        "data": {
            "train": write_folder(folder / "train"),
            "validation": write_folder(folder / "val", 11, seed=1),
            "images": {"mean": MEAN, "std": STD, "augment": augment},
        },
        "batch_size": 8,
        "max_steps": 10,
        "seed": 5,
        "optimizer": copy.deepcopy(ADAMW),
        "record_order": True,
        "log_every": 1,
    }
    return Job(folder, spec | fields)


def open_upright(path: str | Path) -> Image.Image:
    with Image.open(path) as image:
        return ImageOps.exif_transpose(image).convert("RGB")


def _jitter(image: Image.Image, amounts: dict[str, float], random: Random) -> Image.Image:
    names = ["brightness", "contrast", "saturation", "hue"]
    for left in range(len(names), 1, -1):
        other = random.below(left)
        names[left - 1], names[other] = names[other], names[left - 1]
    bounds = transforms.ColorJitter(**amounts)
    for name in filter(amounts.get, names):
        factor = random.uniform(*getattr(bounds, name))
        image = getattr(functional, f"adjust_{name}")(image, factor)
    return image


def transform(image: Image.Image, settings: dict[str, Any], random: Random | None = None) -> Tensor:
    """`settings` are `data.images` in its long form. Without `random`, nothing is augmented."""
    augment = (random and settings.get("augment")) or {}
    size = settings.get("size", SIZE)
    resize = settings.get("resize", size)
    mode = transforms.InterpolationMode(settings.get("interpolation", "bilinear"))
    steps = [
        transforms.Resize([resize] * (2 if settings.get("stretch") else 1), mode),
        transforms.CenterCrop(size),
    ]
    if "random_resized_crop" in augment:
        crop = augment["random_resized_crop"]
        steps = [transforms.RandomResizedCrop(size, interpolation=mode, **crop)]
    elif "random_crop" in augment:
        steps[1] = transforms.RandomCrop(size, **augment["random_crop"])
    with drawing_from(random or Random(0)):
        image = transforms.Compose(steps)(image)
    if random and augment.get("flip") and random.uniform() < 0.5:
        image = functional.hflip(image)
    if random and "color_jitter" in augment:
        image = _jitter(image, augment["color_jitter"], random)
    pixels: Tensor = functional.normalize(
        functional.to_tensor(image), settings.get("mean", 0), settings.get("std", 1)
    )
    return pixels


def _blend(augment: dict[str, Any], random: Random, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    cuts = "cutmix" in augment and ("mixup" not in augment or random.uniform() < 0.5)
    alpha = augment["cutmix" if cuts else "mixup"]["alpha"]
    blend = (v2.CutMix if cuts else v2.MixUp)(alpha=alpha, num_classes=len(CLASSES))
    blend._dist = mock.Mock(sample=lambda _: torch.tensor(random.beta(alpha), dtype=torch.float64))
    with drawing_from(random):
        blended: tuple[Tensor, Tensor] = blend(x, y)
    return blended


def train(job: Job, module: nn.Module | None = None) -> Outcome:
    """The job must have run, and recorded its order."""
    torch.set_num_threads(1)
    module = module or classifier()
    optimizer = make_optimizer(job.spec["optimizer"], list(module.parameters()), module)
    settings, seed = job.spec["data"]["images"], job.spec["seed"]
    augment = settings["augment"] or {}
    options = job.spec.get("loss_options", {})
    weights = torch.tensor(options["class_weights"]) if "class_weights" in options else None
    criterion = nn.CrossEntropyLoss(weights, label_smoothing=options.get("label_smoothing", 0))
    folder = ImageFolder(job.spec["data"]["train"], loader=open_upright)

    outcome = Outcome({}, [], 0)
    for step, rows in enumerate(
        itertools.islice(batches(job, [len(folder)]), job.spec["max_steps"])
    ):
        epoch = outcome.examples // len(folder)
        x = torch.stack(
            [
                transform(folder[row][0], settings, Random(_AUGMENTATION, seed, epoch, row))
                for row in rows
            ]
        )
        y = torch.tensor([folder.targets[row] for row in rows])
        if augment.keys() & {"mixup", "cutmix"}:
            x, y = _blend(augment, Random(_BLENDING, Random(_PASS, seed, step + 1).next()), x, y)
        module.zero_grad()
        loss = criterion(module(x), y)
        loss.backward()
        optimizer.step()
        outcome.losses.append(loss.item())
        outcome.examples += len(rows)

    outcome.weights = {name: it.numpy().copy() for name, it in module.state_dict().items()}
    held = ImageFolder(job.spec["data"]["validation"], loader=open_upright)
    logits = module.eval()(torch.stack([transform(image, settings) for image, _ in held]))
    outcome.validation_loss = criterion(logits, torch.tensor(held.targets)).item()
    return outcome


ALL_AUGMENTATIONS = {
    "random_resized_crop": {},
    "flip": True,
    "color_jitter": {"brightness": 0.4, "contrast": 0.4, "saturation": 0.4},
    "mixup": {"alpha": 0.8},
    "cutmix": {"alpha": 1.0},
}
