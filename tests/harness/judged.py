"""Loss options, averaged weights and metrics, by PyTorch and scikit-learn."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from sklearn import metrics
from sklearn.utils.class_weight import compute_class_weight
from torch import Tensor, nn
from torch.optim import swa_utils

from tests.harness import reference
from tests.harness.jobs import TOLERANCE, Job, distance

OF_CLASSES = ["accuracy", "f1", "auc", "per_class"]


def criterion_of(job: Job, labels: Tensor) -> nn.Module:
    options = job.spec.get("loss_options", {})
    if job.spec["loss"] == "mse":
        return nn.MSELoss()
    if job.spec["loss"] == "binary_cross_entropy":
        if options.get("balanced"):
            return nn.BCEWithLogitsLoss(pos_weight=(1 - labels).sum(0) / labels.sum(0))
        return nn.BCEWithLogitsLoss(pos_weight=torch.tensor(options.get("positive_weight", 1.0)))
    weights = options.get("class_weights")
    if options.get("balanced"):
        counted = labels[labels >= 0].numpy()
        weights = compute_class_weight("balanced", classes=np.unique(counted), y=counted)
    return nn.CrossEntropyLoss(
        None if weights is None else torch.tensor(weights, dtype=torch.float32),
        label_smoothing=options.get("label_smoothing", 0),
    )


def scores(loss: str, output: Tensor, labels: Tensor) -> dict[str, Any]:
    """All metrics that fit the loss. `per_class` is a list of precision, recall, F1 and labels."""
    output = output.detach().double()
    if loss == "mse":
        return {
            "mae": metrics.mean_absolute_error(labels, output),
            "rmse": metrics.mean_squared_error(labels, output) ** 0.5,
        }
    result: dict[str, Any] = {}
    if loss == "cross_entropy":
        output, labels = output[labels >= 0], labels[labels >= 0]
        classes = list(range(output.size(1)))
        predicted = output.argmax(1)
        areas = [
            metrics.roc_auc_score(labels == it, output.softmax(1)[:, it]) for it in labels.unique()
        ]
        result["auc"] = np.mean(areas)
        if len(classes) > 5:
            result["top5"] = metrics.top_k_accuracy_score(labels, output, k=5, labels=classes)
    else:
        output, labels = output.squeeze(-1), labels.squeeze(-1).long()
        classes = list(range(2 if output.dim() == 1 else output.size(1)))
        predicted = (output > 0).long()
        result["auc"] = metrics.roc_auc_score(labels, output)
    each = metrics.precision_recall_fscore_support(
        labels, predicted, labels=classes, zero_division=0
    )
    return result | {
        "accuracy": metrics.accuracy_score(labels.flatten(), predicted.flatten()),
        "f1": metrics.f1_score(labels, predicted, average="macro", zero_division=0),
        "per_class": np.stack(each, 1).flatten().tolist(),
    }


def assert_scores(reported: dict[str, Any], expected: dict[str, Any], names: list[str]) -> None:
    for name in names:
        value = reported[name]
        if name == "per_class":
            value = [it[key] for it in value for key in ("precision", "recall", "f1", "examples")]
        assert value == pytest.approx(expected[name], rel=TOLERANCE, abs=TOLERANCE), name


@dataclass
class Trained:
    module: nn.Module
    average: nn.Module
    criterion: nn.Module


def train(job: Job) -> Trained:
    """For a job from `make_job` that has recorded its order."""
    module = reference.load_module(job.spec["model"]["initial_weights"])
    settings = job.spec["optimizer"]
    optimizer = reference.make_optimizer(settings, list(module.parameters()), module)
    update = swa_utils.get_ema_multi_avg_fn(settings.get("ema", {}).get("decay", 0))
    average = swa_utils.AveragedModel(module, multi_avg_fn=update)
    data = load_file(job.spec["data"]["train"][0])
    criterion = criterion_of(job, data["y"])
    for rows in itertools.islice(reference.batches(job, [len(data["y"])]), job.spec["max_steps"]):
        module.zero_grad()
        criterion(module(data["x"][rows]), data["y"][rows]).backward()
        optimizer.step()
        average.update_parameters(module)
    return Trained(module, average.module, criterion)


def assert_judged_alike(job: Job) -> Trained:
    """Compares the weights, their average, and the last validation of both."""
    trained = train(job)
    held = load_file(job.spec["data"]["validation"][0])
    validation = job.summary()["validation"]
    cases = [("model", trained.module, validation)]
    if "ema" in job.spec["optimizer"]:
        cases.append(("ema", trained.average, validation["ema"]))
    for name, module, reported in cases:
        ours = {
            key: it.numpy() for key, it in load_file(job.output / f"{name}.safetensors").items()
        }
        theirs = {key: it.numpy() for key, it in module.state_dict().items()}
        assert distance(ours, theirs) < TOLERANCE, name
        output = module(held["x"])
        expected = scores(job.spec["loss"], output, held["y"])
        expected["loss"] = trained.criterion(output, held["y"]).item()
        assert_scores(reported, expected, ["loss", *job.spec.get("metrics", [])])
    return trained
