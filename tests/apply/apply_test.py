"""muster eval and muster predict, against PyTorch."""

import csv
import io
import json
import os
import shutil
import subprocess
import sys

import muster as package
import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn
from torch.nn import functional as F

from tests.harness.cluster import BIN, muster
from tests.harness.jobs import Job, make_job

# Passes of other sizes round float32 differently.
CLOSE = {"rtol": 1e-5, "atol": 1e-5}
NAMES = ["-1", "=1+2", 'a "b", c']


def train(job):
    """Returns the output after it has moved, and the job's own files are gone."""
    muster("train", job.write(), "--devices", "cpu", "--threads", 1)
    for path in [*job.spec["data"]["train"], *job.folder.glob("*.pt2")]:
        (job.folder / path).unlink()
    return job.output.rename(job.folder / "moved")


def train_exported(folder, module, example, **spec):
    package.export(module, example, folder / "model.pt2")
    defaults = {"name": "job", "model": {"exported": {"path": "model.pt2"}}, "batch_size": 8}
    output = train(Job(folder, defaults | {"max_steps": 4, "loss": "cross_entropy"} | spec))
    package.load(module, output)
    module.eval().requires_grad_(False)
    return output


def run(*arguments):
    return muster(*arguments, "--device", "cpu", "--threads", 1)


def refusal(*arguments):
    result = muster(*arguments, check=False)
    assert (result.returncode, result.stdout) == (1, "")
    return result.stderr


def predict(*arguments):
    header, *rows = csv.reader(io.StringIO(run("predict", *arguments).stdout))
    return header, np.array(rows)


def evaluate(output, file):
    """Checks that the result is that of the job's last validation."""
    expected = json.loads((output / "summary.json").read_text())["validation"]
    del expected["epoch"]
    result = json.loads(run("eval", output, file, "--json").stdout)
    assert result == pytest.approx(expected, rel=1e-6)
    return result


def mlp(folder, x):
    w = load_file(folder / "model.safetensors")
    hidden = F.linear(x.float(), w["0.weight"], w["0.bias"]).relu()
    return F.linear(hidden, w["2.weight"], w["2.bias"])


def write_csv(path, *rows, delimiter=","):
    with path.open("w", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(rows)
    return path


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """A job on a table, its new rows without labels, and those as the model takes them."""
    folder = tmp_path_factory.mktemp("table")
    random = np.random.default_rng(0)
    sizes, colours = random.normal(50, 9, 60), random.integers(2, size=60)
    kinds = np.digitize(sizes + random.normal(0, 5, 60), [46, 54])
    rows = [
        (s, ["blue", "red"][c], NAMES[k]) for s, c, k in zip(sizes, colours, kinds, strict=True)
    ]
    write_csv(folder / "train.csv", ["size", "colour", "@kind"], *rows[:40])
    write_csv(folder / "test.csv", ["size", "colour", "@kind"], *rows[40:])
    write_csv(folder / "new.csv", ["colour", "size"], *[row[1::-1] for row in rows[40:]])
    data = {"train": ["train.csv"], "validation": ["test.csv"], "label": "@kind"}
    spec = {
        "name": "job",
        "model": {"mlp": {"hidden": [16]}},
        "loss": "cross_entropy",
        "data": data | {"categorical": ["@kind"], "standardize": True},
        "batch_size": 8,
        "epochs": 20,
        "optimizer": {"learning_rate": 0.05},
        "checkpoint": {"keep_best": True},
    }
    x = np.c_[(sizes - sizes[:40].mean()) / sizes[:40].std(), np.eye(2)[colours]]
    return train(Job(folder, spec)), torch.tensor(x[40:])


def assert_classes(rows, logits, names):
    probabilities, classes = logits.softmax(1).max(1)
    assert list(rows[:, 0]) == [str(names[index]) for index in classes]
    np.testing.assert_allclose(rows[:, 1].astype(float), probabilities, **CLOSE)


def test_a_table_gives_class_names_that_stay_text(table):
    output, x = table
    result = evaluate(output, output.parent / "test.csv")
    assert run("eval", output, output.parent / "test.csv").stdout.split() == [
        *("loss", f"{result['loss']:.6g}", "accuracy", f"{result['accuracy']:.2%}", "rows", "20")
    ]
    header, rows = predict(output, output.parent / "new.csv", "--batch-size", 3)
    assert header == ["'@kind", "probability"]
    assert len(set(rows[:, 0])) == 3
    assert_classes(rows, mlp(output, x), ["-1", "'=1+2", 'a "b", c'])


def test_the_best_checkpoint(table):
    output, _ = table
    summary = json.loads((output / "summary.json").read_text())
    assert summary["best"]["step"] < summary["steps"]
    for model in [[output, "--best"], [output / summary["best"]["checkpoint"]]]:
        result = json.loads(run("eval", *model, output.parent / "test.csv", "--json").stdout)
        assert result["step"] == summary["best"]["step"]
        assert result["loss"] == pytest.approx(summary["best"]["loss"])


def test_an_output_without_a_spec_and_a_lone_checkpoint(table, tmp_path):
    output, _ = table
    old = shutil.copytree(output, tmp_path / "old")
    summary = json.loads((old / "summary.json").read_text())
    del summary["spec"], summary["best"]
    (old / "summary.json").write_text(json.dumps(summary))
    lone = max(old.glob("checkpoints/*")).rename(tmp_path / "lone")
    expected = run("predict", output, output.parent / "new.csv").stdout
    for folder in (old, lone):
        result = run("predict", folder, output.parent / "test.csv")
        assert (result.stdout, result.stderr) == (expected, "")
    assert "give it a CSV" in refusal("predict", old, old / "model.safetensors")
    assert "keep_best" in refusal("predict", old, output.parent / "new.csv", "--best")
    with (lone / "preprocessing.json").open("a") as file:
        file.write(" ")
    assert "bytes, not" in refusal("predict", lone, output.parent / "new.csv")


def test_csv_options_notices_and_output_files(table, tmp_path):
    output, _ = table
    header = ["size", "colour", "id"]
    odd = write_csv(tmp_path / "odd.csv", header, ["51,250", "red", 7], delimiter="\t")
    plain = write_csv(tmp_path / "plain.csv", header[:2], [51.25, "red"])
    options = ["--set", "data.csv.decimal=,", "--set", "data.csv.delimiter=tab"]
    command = ["predict", output, odd, *options, "--output", tmp_path / "out.csv"]
    result = run(*command)
    assert (result.stdout, "left out" in result.stderr) == ("", True)
    assert "--overwrite" in refusal(*command)
    run(*command, "--overwrite")
    assert "made from" in refusal("predict", output, odd, "--output", odd, "--overwrite")
    assert "has no column" in refusal(
        *command[:2], write_csv(odd, ["size"], [1]), *command[-2:], "--overwrite"
    )
    assert (tmp_path / "out.csv").read_text() == run("predict", output, plain).stdout
    assert not list(tmp_path.glob("*partial*"))


def test_mistakes_say_what_to_do(table, tmp_path):
    output, _ = table
    new = output.parent / "new.csv"
    unfinished = shutil.copytree(output, tmp_path / "unfinished")
    for name in ("summary.json", "model.safetensors"):
        (unfinished / name).unlink()
    later = shutil.copytree(output, tmp_path / "later")
    (later / "summary.json").write_text('{"format_version": 2}')
    for arguments, advice in [
        ([new, output], "folder first"),
        ([tmp_path, new], "folder of a finished job"),
        ([unfinished, new], "not finished; wait for it or resume it, or name a checkpoint"),
        ([output / "checkpoints", new], "name one of them"),
        ([later, new], "a later release"),
        ([output, new], "@kind"),
        ([output, new, "--set", "loss=mse"], "only data.csv"),
        ([output, new, "--set", "data.csv.decimal=x"], "data.csv.decimal"),
        ([output, new, "--device", "cpu,cpu"], "name one"),
    ]:
        assert advice in refusal("eval", *arguments)
    assert "--overwrite" in muster("predict", "--help").stdout


@pytest.mark.parametrize("loss", ["mse", "binary_cross_entropy"])
def test_tensors_give_values_in_the_units_of_their_labels(tmp_path, loss):
    job = make_job(tmp_path, loss=loss)
    job.spec["data"]["standardize"] = True
    seen = {name: t.double() for name, t in load_file(tmp_path / "train.safetensors").items()}
    output = train(job)
    evaluate(output, tmp_path / "test.safetensors")
    x = load_file(tmp_path / "test.safetensors")["x"]
    save_file({"x": x}, tmp_path / "new.safetensors")
    raw = mlp(output, (x - seen["x"].mean(0)) / seen["x"].std(0, correction=0))
    scaled = raw * seen["y"].std(0, correction=0) + seen["y"].mean(0)
    header, rows = predict(output, tmp_path / "new.safetensors")
    name, expected = ("output", scaled) if loss == "mse" else ("probability", raw.sigmoid())
    assert header == [f"{name}_{index}" for index in range(3)]
    np.testing.assert_allclose(rows.astype(float), expected, **CLOSE)


class Moody(nn.Module):
    """Needs an evaluation graph."""

    def forward(self, x):
        return x if self.training else 2 * x


def test_a_convolutional_net_is_applied_in_evaluation_mode(tmp_path):
    torch.manual_seed(0)
    x, y = torch.randn(41, 1, 6, 6), torch.randint(3, (41,))
    package.pack(tmp_path / "train.safetensors", x=x[:24], y=y[:24])
    package.pack(tmp_path / "test.safetensors", x=x[24:], y=y[24:])
    layers = nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.Dropout(), nn.Flatten(), nn.Linear(64, 3)
    module = nn.Sequential(*layers, Moody())
    data = {"train": ["train.safetensors"], "validation": ["test.safetensors"]}
    output = train_exported(tmp_path, module, x[:2], data=data)
    logits = module(x[24:])
    result = evaluate(output, tmp_path / "test.safetensors")
    assert result["loss"] == pytest.approx(F.cross_entropy(logits, y[24:]).item(), rel=1e-5)
    for folder in (output, max(output.glob("checkpoints/*"))):
        assert_classes(predict(folder, tmp_path / "test.safetensors")[1], logits, range(3))
    package.pack(tmp_path / "wrong.safetensors", x=torch.ones(2, 1, 5, 5))
    assert "takes [rows, 1, 6, 6]" in refusal("predict", output, tmp_path / "wrong.safetensors")
    (output / "muster-graph.pt2").unlink()
    assert "output together" in refusal("eval", output, tmp_path / "test.safetensors")


class LanguageModel(nn.Module):
    def __init__(self, returns):
        super().__init__()
        self.returns = returns
        self.embed = nn.Embedding(11, 6)
        self.head = nn.Linear(6, 11, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, input_ids, labels=None):
        logits = self.head(F.dropout(self.embed(input_ids).cumsum(1).tanh(), 0.2, self.training))
        if labels is None:
            return logits
        loss = F.cross_entropy(logits.flatten(0, 1), labels.flatten())
        return (loss, (labels != -100).sum(), logits)[: self.returns]


@pytest.mark.parametrize("returns", [1, 2, 3], ids=["logits", "loss", "loss_and_logits"])
def test_a_language_model(tmp_path, returns):
    torch.manual_seed(0)
    tokens = torch.randint(11, (9 * 5 + 1,))
    ids, labels = tokens[:-1].view(9, 5), tokens[1:].view(9, 5).clone()
    file = tmp_path / "test.safetensors"
    package.pack_tokens(file, [tokens.tolist()])
    package.pack_tokens(tmp_path / "train.safetensors", [tokens.flip(0).tolist()])
    module = LanguageModel(returns)
    output = train_exported(
        tmp_path,
        module,
        ids if returns == 1 else (ids, labels),
        loss="cross_entropy" if returns == 1 else "model",
        data={"train": ["train.safetensors"], "validation": [file.name]},
    )
    expected = module(ids, labels)[0].exp().item()
    assert evaluate(output, file)["perplexity"] == pytest.approx(expected, rel=1e-5)
    if returns == 2:
        assert "predictions after the loss" in refusal("predict", output, file)
        return
    assert "--output FILE.safetensors" in refusal("predict", output, file)
    run("predict", output, file, "--output", tmp_path / "out.safetensors")
    actual = load_file(tmp_path / "out.safetensors")["output"]
    torch.testing.assert_close(actual, module(ids), **CLOSE)


@pytest.mark.skipif("ASAN_OPTIONS" in os.environ, reason="ASan holds freed memory back")
def test_memory_does_not_grow_with_the_rows(tmp_path):
    output = train(make_job(tmp_path, (256, 64), loss="mse", max_steps=1))
    # A child's peak starts at its parent's size, so the parent must be small.
    measure = (
        "import os, sys; print(os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)"
        "[2].ru_maxrss)"
    )
    peaks = []
    for rows in (100_000, 400_000):
        file, result = tmp_path / "large.safetensors", tmp_path / f"{rows}.safetensors"
        save_file({"x": torch.zeros(rows, 256)}, file)
        command = [BIN / "muster", "predict", output, file, "--output", result, "--device", "cpu"]
        peaks.append(int(subprocess.check_output([sys.executable, "-c", measure, *command])))
        assert result.stat().st_size > rows * 64 * 4
        file.unlink()
        result.unlink()
    # In KiB. The larger run reads 300 MB more, and writes 75 MB more.
    assert peaks[1] - peaks[0] < 20_000
