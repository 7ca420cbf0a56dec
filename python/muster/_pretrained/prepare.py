"""Turns a job with `model.pretrained` into an ordinary one, with an archive and any tokens."""

import json
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from . import JobError, cache, images, models, records, tokenizing
from .encoding import CAUSAL, CLASSIFICATION, SEQ2SEQ, Columns, Encoder, class_of

Message = dict[str, Any]

DEFAULT_MAX_LENGTH = 1024
MAX_CLASSES = 10_000


def _columns(settings: Message, data: Message) -> Columns:
    return Columns(settings.get("text", ""), settings.get("label", ""), data.get("csv", {}))


def _records(files: list[Path], columns: Columns, task: str) -> Iterator[records.Record]:
    for file in files:
        yield from records.read(file, columns.reading(task))


def _task_of(config: Any, columns: Columns, files: list[Path]) -> str:
    kinds = " ".join(config.architectures or [])
    if "SequenceClassification" in kinds:
        return CLASSIFICATION
    if config.is_encoder_decoder:
        return SEQ2SEQ
    if not re.search("CausalLM|LMHead|ConditionalGeneration", kinds):
        return CLASSIFICATION
    first = next(_records(files, columns, CAUSAL), None)
    if columns.label or (first is not None and "label" in first.fields):
        raise JobError(
            "model.pretrained.task: the data has labels, which this model could learn as classes "
            "or as text to write; set text_classification or causal_lm"
        )
    return CAUSAL


def _max_length(data: Message, config: Any, tokenizer: Any, task: str) -> int:
    # Some encoders have more positions than tokens, and only their tokenizer says so.
    limits = [tokenizer.model_max_length] if task == CLASSIFICATION else []
    limits.append(getattr(config, "max_position_embeddings", None) or 1 << 24)
    wanted = int(data.get("max_length", min(DEFAULT_MAX_LENGTH, *limits)))
    if wanted > min(limits):
        raise JobError(f"data.max_length: is {wanted}, but the model takes at most {min(limits)}")
    return wanted


def _classes(files: list[Path], columns: Columns, config: Any) -> list[str]:
    places: dict[str, str] = {}
    for record in _records(files, columns, CLASSIFICATION):
        try:
            places.setdefault(class_of(record, columns), record.place)
        except JobError as error:
            raise JobError(f"{record.place}: {error}") from None
        if len(places) > MAX_CLASSES:
            raise JobError(f"{record.place}: is past the limit of {MAX_CLASSES} classes")
    spellings: dict[str, str] = {}
    for name, place in places.items():
        if (other := spellings.setdefault(name.casefold(), name)) != name:
            raise JobError(f"{place}: its class {name!r} is {other!r} elsewhere; spell them alike")
    if len(places) < 2:
        raise JobError(f"{files[0]}: has {len(places)} classes, and a classifier needs two or more")
    # A head that has been trained keeps the meaning of its outputs.
    known = {name.casefold(): number for name, number in (config.label2id or {}).items()}
    if spellings.keys() == known.keys():
        return sorted(places, key=lambda name: known[name.casefold()])
    numbered = all(re.fullmatch(r"-?[0-9]{1,18}", name) for name in places)
    return sorted(places, key=int) if numbered else sorted(places)


def _encoder(origin: Message, data: Message, tokenizer: Any, *, labelled: bool = True) -> Encoder:
    classes = {name: number for number, name in enumerate(origin.get("classes", []))}
    columns = _columns(origin, data)
    return Encoder(tokenizer, origin["task"], origin["max_length"], columns, classes, labelled)


def _version_of(name: str, config: Any) -> Any:
    """What tells this model from an earlier one of the same name."""
    if Path(name).is_dir():
        return cache.versions_of(sorted(filter(Path.is_file, Path(name).iterdir())))
    return config._commit_hash


def _say_classes(names: list[str]) -> None:
    tokenizing.say(f"{len(names)} classes: {textwrap.shorten(repr(names)[1:-1], 200)}")


class _Preparation:
    def __init__(self, spec: Message, config: Any, root: Path) -> None:
        self.root, self.data = root, spec["data"]
        self.origin = origin = dict(spec["model"]["pretrained"])
        origin |= {name: self.data[name] for name in ("text", "label") if name in self.data}
        self.version = _version_of(origin["name"], config)
        columns = _columns(origin, self.data)
        sources = self.data.get("mix") or [self.data]
        names = [name for source in sources for name in source["train"]]
        train = [file for name in names for file in records.files_of(name)]
        named = origin.get("task", "").lower()
        origin["task"] = named or _task_of(config, columns, train)
        self.tokenizer = models.tokenizer_of(origin)
        origin["max_length"] = _max_length(self.data, config, self.tokenizer, origin["task"])
        if origin["task"] == CLASSIFICATION:
            origin["classes"] = _classes(train, columns, config)
            _say_classes(origin["classes"])

    def rows(self, name: str) -> str:
        files = records.files_of(name)

        def make(folder: Path) -> None:
            encoder = _encoder(self.origin, self.data, self.tokenizer)
            report = tokenizing.write(encoder, files, folder / "rows.safetensors")
            (folder / "report.json").write_text(json.dumps(report))

        settings = {key: value for key, value in self.origin.items() if key != "lora"}
        inputs = [settings, self.version, self.data.get("csv"), cache.versions_of(files)]
        folder = cache.made_once(self.root, "rows", inputs, make)
        report = json.loads((folder / "report.json").read_text())
        tokenizing.describe(Path(name).name, report, self.origin["max_length"])
        return str(folder / "rows.safetensors")

    def archive(self, seed: int) -> str:
        def make(folder: Path) -> None:
            tokenizing.say(f"exporting {self.origin['name']} for {self.origin['task']}")
            torch.manual_seed(seed)
            model = models.build(self.origin, self.tokenizer)
            models.write_archive(self.origin, model, self.tokenizer, folder / "model.pt2")

        settings = {key: self.origin.get(key) for key in ("name", "task", "lora", "classes")}
        # Only adapters and a new head start at random.
        is_random = "lora" in self.origin or self.origin["task"] == CLASSIFICATION
        inputs = [settings, self.version, seed if is_random else None]
        return str(cache.made_once(self.root, "model", inputs, make) / "model.pt2")


def _image_job(request: Message, config: Any) -> Message:
    """The workers read the images themselves, so only the model is prepared."""
    spec, data = request["spec"], request["spec"]["data"]
    origin = spec["model"]["pretrained"] | {"task": images.IMAGES}
    for field in {"text", "max_length"} & data.keys():
        raise JobError(f"data.{field}: is for text, and {origin['name']} takes images; remove it")
    with models.blaming(origin["name"]):
        own = images.own_format(images.processor_of(origin["name"]))
    settings = images.format_for(data.get("images", {}), own)
    origin["classes"] = names = images.classes_of(data, request["worker"])
    # A head that has been trained keeps the meaning of its outputs.
    known = [config.id2label[number] for number in sorted(config.id2label)]
    if sorted(known) == sorted(names) and known != names and "categories" not in data:
        origin["classes"] = known
        data = data | {"categories": [{"column": "label", "values": known}]}
    _say_classes(origin["classes"])
    seed = int(spec.get("seed", 0))

    def make(folder: Path) -> None:
        tokenizing.say(f"exporting {origin['name']} for {images.IMAGES}")
        torch.manual_seed(seed)
        model = models.build(origin, tokenizer=None)
        models.write_image_archive(origin, model, settings["size"], folder / "model.pt2")

    inputs = [origin, _version_of(origin["name"], config), seed, settings["size"]]
    path = cache.made_once(Path(request["folder"]), "model", inputs, make) / "model.pt2"
    origin["task"] = images.IMAGES.upper()
    return {
        "model": {"exported": {"path": str(path), "prepared_from": origin}},
        "loss": "CROSS_ENTROPY",
        "data": data | {"images": settings},
    }


def job(request: Message) -> Message:
    """Returns the fields of the ordinary job that differ from those of `request["spec"]`."""
    spec = request["spec"]
    name, task = spec["model"]["pretrained"]["name"], spec["model"]["pretrained"].get("task", "")
    config = models.config_of(name)
    if task.lower() == images.IMAGES or (not task and images.takes_images(config)):
        return _image_job(request, config)
    if "images" in spec["data"]:
        raise JobError(f"data.images: {name} is used as a model of text; name an image classifier")
    work = _Preparation(spec, config, Path(request["folder"]))
    data: Message = {
        it: list(map(work.rows, work.data.get(it, []))) for it in ("train", "validation")
    }
    mix = work.data.get("mix", [])
    data["mix"] = [it | {"train": list(map(work.rows, it["train"]))} for it in mix]
    path = work.archive(int(spec.get("seed", 0)))
    origin = work.origin | {"task": work.origin["task"].upper()}
    if "csv" in work.data:
        origin["csv"] = work.data["csv"]
    return {
        "model": {"exported": {"path": path, "prepared_from": origin}},
        "loss": "CROSS_ENTROPY" if work.origin["task"] == CLASSIFICATION else "MODEL",
        "data": data,
    }


def origin_of(spec: Message) -> Message:
    origin: Message = spec["model"]["exported"]["prepared_from"]
    return origin | {"task": origin["task"].lower()}


def new_rows(request: Message) -> Message:
    """Tokenizes a file as the training files of `request["spec"]` were, for eval or predict."""
    origin = origin_of(request["spec"])
    if not request["labelled"] and origin["task"] != CLASSIFICATION:
        raise JobError(
            "predict answers with classes, and this model writes text; run `muster save`, and "
            "generate with transformers"
        )
    tokenizer = models.tokenizer_of(origin)
    data = {"csv": origin.get("csv", {}) | request["spec"].get("data", {}).get("csv", {})}
    encoder = _encoder(origin, data, tokenizer, labelled=request["labelled"])
    report = tokenizing.write(encoder, records.files_of(request["file"]), Path(request["rows"]))
    tokenizing.describe(Path(request["file"]).name, report, origin["max_length"])
    return {}
