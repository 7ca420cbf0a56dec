"""Writes a job's result as a folder that `from_pretrained` loads."""

import warnings
from pathlib import Path
from typing import Any

from .._files import staged
from .._load import load, load_average
from . import JobError, images, models
from .prepare import origin_of


def folder(request: dict[str, Any]) -> dict[str, Any]:
    origin, target = origin_of(request["spec"]), Path(request["folder"])
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise JobError(f"{target}: exists; name a new or an empty folder")
    has_images = origin["task"] == images.IMAGES
    processor = None if has_images else models.tokenizer_of(origin)
    model = models.build(origin, processor)
    if has_images:
        trained = request["spec"]["data"]["images"]
        processor = images.processor_for(trained, origin["name"], model.config)
    try:
        load(model, request["weights"])
        if request["average"]:
            load_average(model, Path(request["average"]))
    except RuntimeError as error:
        raise JobError(f"{origin['name']} is no longer the job's model: {error}") from None
    is_adapter = "lora" in origin and not request["merge"]
    if "lora" in origin and request["merge"]:
        model = model.merge_and_unload()
    with staged(target) as draft, warnings.catch_warnings():
        # PEFT asks the hub whether the vocabulary has grown, and warns if it gets no answer.
        warnings.simplefilter("ignore", UserWarning)
        model.save_pretrained(draft)
        if is_adapter and origin["task"] in models.CLASSIFIERS:
            # An adapter's own files do not name the classes.
            model.config.save_pretrained(draft)
        if processor is not None:
            processor.save_pretrained(draft)
        # safetensors makes private files, beside others that anyone may read.
        for weights in draft.glob("*.safetensors"):
            weights.chmod(draft.stat().st_mode & 0o666)
    return {"saved": "the adapter" if is_adapter else "the model"}
