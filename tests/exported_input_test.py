"""Archives and data that cannot work, and what their owner is told."""

import zipfile

import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from tests.harness import models
from tests.harness.cluster import Cluster, wait_for
from tests.harness.models import Case, Net

pytest_plugins = ["tests.harness.fixtures"]

PROGRAM = "models/model.json"


@pytest.fixture
def refusal(pool):
    """Runs a job that must fail, on a worker that must outlive it, and returns the message."""

    def run(job, trains=False):
        cluster = pool.cluster("cpu")
        message = cluster.refusal(job, "--wait")
        assert len(cluster.pool()) == 1
        assert (job.output / "metrics.jsonl").exists() == trains
        return message

    return run


@pytest.fixture
def job(tmp_path):
    return models.mlp(dropout=0.1).job(tmp_path)


def rewrite(job, record, change):
    path = job.folder / "model.pt2"
    with zipfile.ZipFile(path) as archive:
        records = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in records.items():
            archive.writestr(name, change(content) if name.endswith(record) else content)


def linear(function, **parts):
    return Case(Net(function, out=nn.Linear(7, 3), **parts), models.floats(7))


@pytest.mark.parametrize("share", [0, 0.5, 0.99])
def test_a_truncated_archive(refusal, job, share):
    path = job.folder / "model.pt2"
    content = path.read_bytes()
    path.write_bytes(content[: int(len(content) * share)])
    assert "model.pt2: is truncated" in refusal(job)


def test_a_pickle(refusal, job):
    torch.save(nn.Linear(7, 3), job.folder / "model.pt2")
    assert "torch.export.save" in refusal(job)


@pytest.mark.parametrize(
    ("record", "old", "new", "message"),
    [
        (PROGRAM, b'"major": 8', b'"major": 9', "has schema version 9."),
        (PROGRAM, b"aten.gelu.default", b"aten.from_file.default", "aten.from_file.default is not"),
        (PROGRAM, b'"nodes"', b'"nods"', "the program is damaged"),
        (PROGRAM, b"{", b"[" * 200, "nested more than"),
        ("weights_config.json", b'"use_pickle": false', b'"use_pickle": true', "is pickled"),
        ("weights_config.json", b'offset": {"as_int": 0', b'offset": {"as_int": 9', "but needs"),
    ],
)
def test_an_edited_archive(refusal, job, record, old, new, message):
    rewrite(job, record, lambda content: content.replace(old, new))
    assert message in refusal(job)


def test_an_operator_off_the_list_in_a_subgraph(refusal, tmp_path):
    def forward(net, x):
        with torch.no_grad():
            x = x.as_strided(x.shape, (7, 1))
        return net.out(x)

    assert "aten.as_strided.default is not on" in refusal(linear(forward).job(tmp_path))


def test_a_static_batch(refusal, job):
    program = torch.export.export(nn.Linear(7, 3), (torch.ones(8, 7),))
    torch.export.save(program, job.folder / "model.pt2")
    assert "static batch size of 8; export it with" in refusal(job)


def test_a_batch_beyond_the_exported_range(refusal, job):
    shapes = [{0: torch.export.Dim("batch", max=5)}]
    program = torch.export.export(nn.Linear(7, 3), (torch.ones(2, 7),), dynamic_shapes=shapes)
    torch.export.save(program, job.folder / "model.pt2")
    assert "micro_batch_size: the model was exported for at most 5 rows" in refusal(job)


@pytest.mark.parametrize("part", [nn.Dropout(), nn.BatchNorm1d(7)])
def test_evaluation_mode(refusal, tmp_path, part):
    case = linear(lambda net, x: net.out(net.part(x)), part=part)
    case.module.eval()
    assert "call module.train()" in refusal(case.job(tmp_path))


@pytest.mark.parametrize("fields", [{"rows": 41}, {"micro_batch_size": 1}])
def test_batch_norm_on_one_row(refusal, tmp_path, fields):
    case = linear(lambda net, x: net.out(net.norm(x)), norm=nn.BatchNorm1d(7))
    assert "BatchNorm cannot train on one row" in refusal(case.job(tmp_path, **fields))


def test_weights_that_are_not_float32(refusal, tmp_path):
    case = linear(lambda net, x: net.out(x.bfloat16()))
    case.module.bfloat16()
    assert "module.float()" in refusal(case.job(tmp_path))


def test_the_wrong_kind_of_loss(refusal, job, tmp_path):
    assert "must be the mean loss" in refusal(job.variant("own", loss="model"))
    assert "set `loss: model`" in refusal(models.tabular().job(tmp_path, loss="mse"))


def test_a_group_that_matches_nothing(refusal, job):
    job.spec["optimizer"]["groups"] = [{"match": ["bias"], "weight_decay": 0}]
    assert "such as layers.6.bias" in refusal(job)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": torch.zeros(45, 8, dtype=torch.long)}, "takes [rows, 9]"),
        ({"x": torch.full((45, 9), 0.5)}, "0.5"),
        ({"x": torch.full((45, 9), models.VOCABULARY)}, "37"),
        ({"y": torch.full((45, 9), -1)}, "-1"),
    ],
)
def test_data_that_does_not_fit(refusal, tmp_path, change, message):
    job = models.lstm().job(tmp_path)
    save_file(models.tokens(45) | change, tmp_path / "train.safetensors")
    text = refusal(job)
    assert "train.safetensors" in text
    assert message in text.partition("train.safetensors")[2]


def test_an_operator_that_fails_names_its_module(refusal, tmp_path):
    case = linear(lambda net, x: net.out(net.table(x.long() + 99).sum(2)), table=nn.Embedding(5, 2))
    assert "the model failed at embedding in table: index out of range" in refusal(
        case.job(tmp_path), trains=True
    )


def test_a_model_that_kills_its_workers_fails_and_spares_the_rest(job):
    with Cluster(job.folder) as cluster:
        cluster.start_workers(*["forward:1:kill"] * 5)
        cluster.submit(job)
        assert "gave up after 3 tries" in cluster.await_state(job, "FAILED")["message"]
        wait_for(lambda: [it["state"] for it in cluster.pool()] == ["IDLE"] * 2, "two idle workers")


def test_losses_with_progress_between_them_are_no_crashes(job):
    job.spec |= {"workers": {"min": 1, "max": 5}, "max_crashes": 2}
    with Cluster(job.folder) as cluster:
        cluster.start_workers("", *[f"forward:{step}:kill" for step in (2, 4, 6, 8)])
        cluster.submit(job)
        cluster.await_state(job)
        assert cluster.unfired_faults() == []
    assert job.summary()["steps"] == 10
