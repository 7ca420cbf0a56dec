"""What an image classifier of transformers or timm needs of its images, and their classes."""

import json
import math
import subprocess
from collections.abc import Mapping
from typing import Any

import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES

from . import JobError

IMAGES = "image_classification"

Message = dict[str, Any]

_library: Any = transformers
_FILTERS = {"BILINEAR": 2, "BICUBIC": 3}
# From this size on, the processor of ConvNeXt and ResNet stretches an image and does not crop it.
_CONVNEXT_STRETCHES = 384


def takes_images(config: Any) -> bool:
    return config.model_type in MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES


def _is_timm(config: Any) -> bool:
    return bool(config.model_type == "timm_wrapper")


def classes_of(data: Message, worker: str) -> list[str]:
    """Asks the worker's own reader, so that both number the classes alike."""
    job = json.dumps({"loss": "CROSS_ENTROPY", "data": data})
    done = subprocess.run(
        [worker, "image-classes"], input=job, capture_output=True, text=True, check=False
    )
    if done.returncode != 0:
        raise JobError(done.stderr.strip().removeprefix("muster: "))
    names: list[str] = json.loads(done.stdout)
    return names


def processor_of(name: str) -> Any:
    return _library.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)


def _format_of_timm(settings: Mapping[str, Any]) -> Message:
    size = settings["input_size"][-1]
    return {
        "size": size,
        "resize": max(math.floor(size / settings["crop_pct"]), size),
        "stretch": settings["crop_mode"] == "squash",
        "interpolation": "BILINEAR" if settings["interpolation"] == "bilinear" else "BICUBIC",
        "mean": list(settings["mean"]),
        "std": list(settings["std"]),
    }


def own_format(processor: Any) -> Message:
    """Returns the fields of `data.images` that do what the model's processor does."""
    if hasattr(processor, "data_config"):
        return _format_of_timm(processor.data_config)
    settings = processor.to_dict()
    shorter = settings["size"].get("shortest_edge")
    size = resize = shorter or settings["size"]["height"]
    stretch = shorter is None
    if shorter and (share := settings.get("crop_pct")):
        stretch = size >= _CONVNEXT_STRETCHES
        resize = size if stretch else int(size / share)
    elif settings.get("do_center_crop"):
        size = settings["crop_size"]["height"]
    normalizes = settings.get("do_normalize")
    return {
        "size": size,
        "resize": max(resize, size),
        "stretch": stretch,
        "interpolation": "BILINEAR" if settings["resample"] == _FILTERS["BILINEAR"] else "BICUBIC",
        "mean": list(settings["image_mean"]) if normalizes else [0.0] * 3,
        "std": list(settings["image_std"]) if normalizes else [1.0] * 3,
    }


def format_for(stated: Message, own: Message) -> Message:
    """What the job states holds. Another size keeps the share of the image that is cropped."""
    size = stated.get("size", own["size"])
    return own | {"resize": size * own["resize"] // own["size"]} | stated


def processor_for(trained: Message, name: str, config: Any) -> Any:
    """Returns a processor that does what the job did. timm keeps that in `config` instead."""
    if _is_timm(config):
        kept = {key: it for key, it in config.pretrained_cfg.items() if not key.startswith("test_")}
        config.pretrained_cfg = kept | {
            "input_size": [len(trained["mean"]), trained["size"], trained["size"]],
            # timm rounds the size over this share down.
            "crop_pct": trained["size"] / (trained["resize"] + 1e-6),
            "crop_mode": "squash" if trained["stretch"] else "center",
            "interpolation": trained["interpolation"].lower(),
            "mean": trained["mean"],
            "std": trained["std"],
        }
        return None
    if trained == own_format(processor := processor_of(name)):
        return processor
    sides = ("height", "width") if trained["stretch"] else ("shortest_edge",)
    return _library.BitImageProcessor(
        size=dict.fromkeys(sides, trained["resize"]),
        crop_size=dict.fromkeys(("height", "width"), trained["size"]),
        resample=_FILTERS[trained["interpolation"]],
        image_mean=trained["mean"],
        image_std=trained["std"],
    )
