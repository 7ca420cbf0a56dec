"""Loss options, metrics and the average of the weights, against PyTorch and scikit-learn."""

import csv
import json

import muster as package
import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn
from torch.nn import functional

from tests.harness import averaging, hugging_face, judged, models, reference
from tests.harness.cluster import muster
from tests.harness.jobs import ADAMW, OPTIMIZERS, TOLERANCE, Job, distance, make_job, sharded
from tests.harness.judged import OF_CLASSES, assert_judged_alike, assert_scores
from tests.harness.muon import MUON, WIDTHS

pytest_plugins = ["tests.harness.fixtures"]

THREE = "cpu,cpu cpu cpu"
EMA = {"ema": {"decay": 0.8}}
WEIGHTS = [1, 3, 0.5, 0, 2, 1, 1, 5]


def evaluate(job, *flags):
    file = job.spec["data"]["validation"][0]
    return json.loads(muster("eval", job.output, file, "--json", *flags).stdout)


@pytest.mark.parametrize("setup", ["cpu", THREE])
@pytest.mark.parametrize(
    ("loss", "outputs", "options", "metrics"),
    [
        ("cross_entropy", 8, {"label_smoothing": 0.2}, [*OF_CLASSES, "top5"]),
        ("cross_entropy", 8, {"label_smoothing": 0.2, "class_weights": WEIGHTS}, OF_CLASSES),
        ("cross_entropy", 2, {"balanced": True}, OF_CLASSES),
        ("binary_cross_entropy", 1, {"positive_weight": 3.0}, OF_CLASSES),
        ("binary_cross_entropy", 3, {"balanced": True}, OF_CLASSES),
        ("mse", 2, {}, ["mae", "rmse"]),
    ],
    ids=str,
)
def test_losses_and_metrics(pool, tmp_path, setup, loss, outputs, options, metrics):
    fields = {"loss_options": options, "metrics": metrics, "optimizer": ADAMW | EMA}
    job = make_job(
        tmp_path, (7, 13, outputs), loss=loss, record_order=True, micro_batch_size=3, **fields
    )
    assert_judged_alike(pool.run(job, setup))
    if setup == "cpu":
        ours = job.summary()["validation"]
        assert evaluate(job) == {
            key: pytest.approx(it) if key != "per_class" else it
            for key, it in ours.items()
            if key not in ("ema", "epoch")
        }


@pytest.mark.parametrize(
    ("optimizer", "layout"),
    [
        (OPTIMIZERS["sgd"], {"strategy": sharded(1)}),
        (OPTIMIZERS["lion"], {"strategy": sharded(3)}),
        (MUON, {}),
        (ADAMW, {"group": {"workers": 2, "sharded": {}}}),
    ],
    ids=str,
)
def test_the_average_in_every_layout_and_from_a_checkpoint(pool, tmp_path, optimizer, layout):
    optimizer = {key: it for key, it in optimizer.items() if key != "clip_norm"} | EMA
    job = make_job(tmp_path, WIDTHS, optimizer=optimizer, ordering={"sequential": {}}, **layout)
    half = pool.run(job.variant("half", max_steps=9), THREE)
    job.spec["resume_from"] = str(half.checkpoints()[-1])
    trained = assert_judged_alike(pool.run(job, THREE))

    expected = job.summary()["validation"]["ema"]["loss"]
    for source in (job.output, job.checkpoints()[-1]):
        said = muster("eval", source, job.spec["data"]["validation"][0], "--json", "--ema").stdout
        assert json.loads(said)["loss"] == pytest.approx(expected, abs=TOLERANCE)
        package.load(trained.module, source, ema=True)
        torch.testing.assert_close(trained.module.state_dict(), trained.average.state_dict())


@pytest.mark.parametrize("layout", [{}, {"strategy": sharded()}], ids=str)
def test_the_average_survives_a_killed_worker(cluster, layout):
    fields = {"workers": {"min": 1, "max": 3}, "optimizer": ADAMW | EMA, "metrics": OF_CLASSES}
    job = make_job(cluster.folder, record_order=True, **fields, **layout)
    cluster.start_workers("", "update:8:kill", "")
    cluster.submit(job)
    cluster.await_state(job)
    assert cluster.unfired_faults() == []
    assert_judged_alike(job)


@pytest.mark.parametrize(
    ("rule", "fields"),
    [("diloco", {"group": {"workers": 2, "sharded": {}}}), ("local_sgd", {"transport": "relay"})],
    ids=str,
)
def test_under_averaging_the_average_follows_the_merges(pool, tmp_path, rule, fields):
    job = averaging.make_averaging_job(tmp_path, rule, max_rounds=2, metrics=OF_CLASSES, **fields)
    job.spec["optimizer"] = job.spec["optimizer"] | EMA
    first = pool.run(job.variant("first", max_rounds=1), THREE).weights()
    second = pool.run(job, THREE).weights()
    share = 0.8**4
    expected = {name: share * first[name] + (1 - share) * second[name] for name in first}
    ours = {name: it.numpy() for name, it in load_file(job.output / "ema.safetensors").items()}
    assert distance(ours, expected) < TOLERANCE < distance(first, second)

    held = load_file(job.spec["data"]["validation"][0])
    output = reference.load_module(str(job.output / "ema.safetensors"))(held["x"])
    expected = judged.scores("cross_entropy", output, held["y"])
    assert_scores(job.summary()["validation"]["ema"], expected, OF_CLASSES)


def test_errors_are_in_the_labels_units(pool, tmp_path):
    random = np.random.default_rng(0)
    x = random.normal(size=60)
    prices = 5000 + 300 * x + random.normal(0, 50, 60)
    table = tmp_path / "rows.csv"
    np.savetxt(table, np.stack([x, prices], 1), delimiter=",", header="x,price", comments="")
    data = {"train": str(table), "validation": str(table), "label": "price", "standardize": True}
    spec = {
        "name": "job",
        "model": "linear",
        "loss": "mse",
        "data": data,
        "metrics": ["mae", "rmse"],
    }
    job = pool.run(Job(tmp_path, spec), "cpu")
    predicted = [float(it) for it in muster("predict", job.output, table).stdout.split()[1:]]
    expected = judged.scores("mse", torch.tensor(predicted), torch.tensor(prices))
    assert_scores(job.summary()["validation"], expected, ["mae", "rmse"])


@pytest.mark.parametrize("metric", ["f1", "auc"])
def test_a_metric_decides_the_stop_and_the_best_checkpoint(pool, tmp_path, metric):
    stopping = {"metric": metric, "patience": 4}
    job = make_job(tmp_path, max_steps=500, validate_every=1, early_stopping=stopping)
    assert f"the validation {metric} has not improved" in pool.submit(job, "cpu")
    lines = job.lines("validation.jsonl")
    best = max(lines, key=lambda line: line[metric])
    assert job.summary()["best"]["step"] == best["step"] == lines[-1]["step"] - 4
    assert best is not min(lines, key=lambda line: line["loss"])
    assert evaluate(job, "--best")[metric] == pytest.approx(best[metric])


class WithOwnLoss(nn.Module):
    def __init__(self, outputs, loss):
        super().__init__()
        self.body = nn.Linear(5, outputs)
        self.loss = loss

    def forward(self, features, target):
        output = self.body(features)
        return self.loss(output, target), output


def focal_loss(logits, labels):
    chosen = logits.log_softmax(1).gather(1, labels[:, None])
    return (-((1 - chosen.exp()) ** 2) * chosen).mean()


@pytest.mark.parametrize(
    ("kind", "outputs", "loss", "metrics"),
    [
        ("cross_entropy", 3, focal_loss, OF_CLASSES),
        ("binary_cross_entropy", 1, functional.binary_cross_entropy_with_logits, OF_CLASSES),
        ("mse", 2, functional.huber_loss, ["mae", "rmse"]),
    ],
)
def test_a_model_with_its_own_loss_is_judged_and_predicts(
    pool, tmp_path, kind, outputs, loss, metrics
):
    def rows(count):
        values = torch.randn(count, outputs)
        labels = {"cross_entropy": values.argmax(1), "mse": values}
        return {"features": torch.randn(count, 5), "target": labels.get(kind, (values > 0).float())}

    module = WithOwnLoss(outputs, loss)
    job = pool.run(models.Case(module, rows, "model").job(tmp_path, metrics=metrics), THREE)
    package.load(module, job.output)
    held = load_file(job.spec["data"]["validation"][0])
    output = module(**held)[1]
    expected = judged.scores(kind, output, held["target"])
    assert_scores(job.summary()["validation"], expected, metrics)
    assert_scores(evaluate(job), expected, metrics)

    save_file({"features": held["features"]}, tmp_path / "new.safetensors")
    lines = muster("predict", job.output, tmp_path / "new.safetensors").stdout.splitlines()
    predicted = torch.tensor([list(map(float, line)) for line in csv.reader(lines[1:])])
    torch.testing.assert_close(predicted, output)


def test_metrics_follow_the_loss_and_never_guess(pool, tmp_path):
    def rows(count):
        return {"features": torch.randn(count, 5), "target": torch.randint(1, 4, (count,))}

    module = WithOwnLoss(3, lambda logits, labels: functional.cross_entropy(logits, labels - 1))
    job = pool.run(models.Case(module, rows, "model").job(tmp_path, metrics=OF_CLASSES), "cpu")
    package.load(module, job.output)
    held = load_file(job.spec["data"]["validation"][0])
    expected = judged.scores("cross_entropy", module(**held)[1], held["target"] - 1)
    assert_scores(job.summary()["validation"], expected, OF_CLASSES)
    save_file({"features": held["features"]}, tmp_path / "new.safetensors")
    assert len(muster("predict", job.output, tmp_path / "new.safetensors").stdout.split()) == 14

    module = WithOwnLoss(3, lambda logits, labels: focal_loss(logits, labels - 1))
    job = models.Case(module, rows, "model").job(tmp_path, metrics=["f1"], name="shifted")
    with pytest.raises(
        RuntimeError, match=r"not the number of one of the 3 logits.*in a validation"
    ):
        pool.run(job, "cpu")

    module = WithOwnLoss(1, lambda shares, labels: (shares[:, 0] - labels).square().mean())
    module.body = nn.Sequential(module.body, nn.Sigmoid(), nn.Hardtanh(0.01, 0.99))
    job = models.Case(module, rows, "model").job(tmp_path, metrics=["f1"], name="shares")
    with pytest.raises(RuntimeError, match="without a sigmoid or softmax"):
        pool.run(job, "cpu")


def test_an_undefined_auc_stops_no_job(pool, tmp_path):
    job = make_job(tmp_path, validate_every=1, early_stopping={"metric": "auc"})
    held = load_file(job.spec["data"]["validation"][0])
    save_file({"x": held["x"].clone(), "y": held["y"] * 0}, job.spec["data"]["validation"][0])
    assert pool.submit(job, "cpu").count("there is no auc") == 1
    assert job.summary()["steps"] == 20


def test_a_language_models_accuracy_is_of_the_next_tokens(pool, tmp_path):
    case = hugging_face.llama()
    job = pool.run(case.job(tmp_path, metrics=["accuracy", "top5"]), "cpu")
    package.load(case.module, job.output)
    held = load_file(job.spec["data"]["validation"][0])
    logits = case.module.eval()(**held).logits[:, :-1].flatten(0, 1)
    expected = judged.scores("cross_entropy", logits, held["labels"][:, 1:].flatten())
    assert_scores(job.summary()["validation"], expected, ["accuracy", "top5"])


def test_weights_and_smoothing_pass_over_ignored_tokens(pool, tmp_path):
    case = models.transformer()
    options = {"label_smoothing": 0.1, "balanced": True}
    job = case.job(
        tmp_path, rows=200, loss_options=options, optimizer={"learning_rate": 0, "sgd": {}}
    )
    rows = load_file(job.spec["data"]["train"][0])
    rows["y"][::3, :4] = -100
    save_file(rows, job.spec["data"]["train"][0])
    pool.run(job, THREE)
    criterion = judged.criterion_of(job, rows["y"].flatten())
    expected = criterion(case.module(rows["x"][:8]).flatten(0, 1), rows["y"][:8].flatten())
    assert job.lines()[0]["loss"] == pytest.approx(expected.item(), abs=TOLERANCE)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"loss_options": {"class_weights": [1, 2]}}, "has 2 weights, but the model has 3 classes"),
        ({"loss_options": {"positive_weight": 2}}, "use class_weights"),
        ({"metrics": ["mae"]}, "mae is for `loss: mse`"),
        ({"early_stopping": {"metric": "per_class"}}, "not one number"),
    ],
)
def test_what_does_not_fit_is_refused(pool, tmp_path, fields, message):
    with pytest.raises(RuntimeError, match=message):
        pool.run(make_job(tmp_path, **fields), "cpu")
