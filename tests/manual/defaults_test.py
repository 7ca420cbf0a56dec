"""The defaults that the manual states, against those that a coordinator fills in."""

import json
import re
from functools import reduce

import pytest

from tests.harness.cluster import Cluster
from tests.harness.jobs import Job
from tests.manual.pages import rows

VALUE = r"true|false|\d[\d.e-]*"
# Fields that appear only beside these settings.
NEEDS = {
    "early_stopping.patience": "early_stopping={}",
    "early_stopping.min_delta": "early_stopping={}",
    "strategy.sharded.stage": "strategy=sharded",
    "strategy.sharded.redundancy": "strategy=sharded",
    "optimizer.ema.decay": "optimizer.ema={}",
    "period": "strategy=local_sgd",
    "group.workers": "group={}",
}
# Workers apply these, so a spec does not show them.
UNRESOLVED = {"data.csv.header", "precision", "compression", "participation"}
RULE_SYMBOLS = {"β": "momentum", "ζ": "outer_learning_rate", "α": "alpha"}  # noqa: RUF001


@pytest.fixture(scope="module")
def resolve(tmp_path_factory):
    """The value at a path of a job that sets only what it must, and `settings`."""
    folder = tmp_path_factory.mktemp("defaults")
    data = {"train": "train.csv", "validation": "test.csv"}
    spec = {"name": "job", "model": {"exported": {"path": "model.pt2"}}, "loss": "mse"}
    file = Job(folder, spec | {"data": data}).write()
    specs = {}
    with Cluster(folder) as cluster:

        def value_at(path, *settings):
            if settings not in specs:
                flags = [f"--set={it}" for it in settings]
                shown = cluster.run("submit", file, "--validate-only", *flags)
                specs[settings] = json.loads(shown.stdout)
            return reduce(dict.__getitem__, path.split("."), specs[settings])

        yield value_at


def equations(cell):
    """Of a cell such as "`beta1` β₁ = 0.9, ζ = 1", each field's name or else its symbol."""
    found = re.findall(rf"(?:`(\w+)`(?: \S+)?|(\S+)) = ({VALUE})(?![\d.]| /)", cell)
    return {name or symbol: json.loads(value) for name, symbol, value in found}


def test_the_fields(resolve):
    checked = set()
    for name, default, _ in rows("docs/jobs.md", "Fields"):
        path = name.strip("`")
        settings = [NEEDS[path]] if path in NEEDS else []
        if path in UNRESOLVED:
            continue
        if value := re.fullmatch(rf"`?({VALUE})`?(?:[,;] .*)?", default):
            assert resolve(path, *settings) == json.loads(value[1]), path
        elif kind := re.fullmatch(r"`(\w+): (\{\}|\d+)`", default):
            shown = resolve(f"{path}.{kind[1]}", *settings)
            assert kind[2] == "{}" or shown == int(kind[2]), path
        else:
            continue
        checked.add(path)
    assert checked >= {*NEEDS, "batch_size", "optimizer", "checkpoint.keep", "max_crashes"}


def test_the_optimizers(resolve):
    stated = {kind.strip("`"): equations(it) for kind, it in rows("docs/jobs.md", "Optimizers")}
    stated["adamw"]["weight_decay"] = stated["adamw"].pop("λ")
    stated["adamw"] = stated["adam"] | stated["adamw"]
    stated["muon"] |= {"match": [], "adamw": stated["adamw"]}
    assert {kind: resolve(f"optimizer.{kind}", f"optimizer={kind}") for kind in stated} == stated


def test_the_averaging_rules(resolve):
    stated = {
        cell.split("`")[1]: {RULE_SYMBOLS.get(key, key): it for key, it in equations(cell).items()}
        for cell, _ in rows("docs/strategies.md", "Rules")
    }
    assert stated["diloco"]
    assert {
        rule: resolve(f"strategy.{rule}", f"strategy={rule}", "optimizer=sgd") for rule in stated
    } == stated
