"""Tables as users have them, and input that must end in a clear message."""

import json
import os
import pty
import subprocess

import numpy as np
import psutil
import pytest
import torch
from safetensors.numpy import save_file

from tests.harness import reference
from tests.harness.cluster import BIN, Cluster, muster
from tests.harness.jobs import Job, distance, make_job, write_weights


def table_rows():
    random = np.random.default_rng(0)
    for row in range(200):
        size, zone = round(random.uniform(20, 200), 2), str(random.choice(["coast", "inland"]))
        yield [
            row,
            size if row % 17 else "",
            zone,
            round(1000 * size + 50_000 * (zone == "coast"), 1),
        ]


def write_table(path, rows, separator=","):
    path.write_text(
        "".join(
            separator.join(map(str, row)) + "\n" for row in [["id", "size", "zone", "price"], *rows]
        )
    )


@pytest.fixture
def table_job(tmp_path):
    write_table(tmp_path / "houses.csv", table_rows())
    data = {
        "train": "houses.csv",
        "validation": "houses.csv",
        "label": "price",
        "exclude": "id",
        "standardize": True,
    }
    spec = {"name": "houses", "model": {"linear": {}}, "loss": "mse", "data": data, "epochs": 30}
    return Job(tmp_path, spec | {"optimizer": {"learning_rate": 0.1, "sgd": {}}})


def test_the_saved_preprocessing_applies_the_model_to_new_rows(table_job):
    assert "blank" in muster("train", table_job.write(), "--workers", "2").stdout
    saved = json.loads((table_job.output / "preprocessing.json").read_text())
    size, zone = saved["features"][0]["numeric"], saved["features"][1]["categorical"]
    rows = list(table_rows())
    inputs = [
        [((size["fill"] if row[1] == "" else row[1]) - size["mean"]) / size["scale"]]
        + [float(row[2] == category) for category in zone["categories"]]
        for row in rows
    ]
    module = reference.load_module(str(table_job.output / "model.safetensors"))
    (scale,), (mean,) = saved["label"]["scale"], saved["label"]["mean"]
    errors = (
        module(torch.tensor(inputs))[:, 0] * scale + mean - torch.tensor([row[3] for row in rows])
    )
    assert (errors / scale).square().mean().item() == pytest.approx(
        table_job.summary()["validation"]["loss"], rel=1e-4
    )
    assert errors.abs().median() < 0.1 * scale


def test_files_saved_by_excel_on_windows_give_the_same_model(table_job):
    muster("train", table_job.write())
    path = table_job.folder / "houses.csv"
    german = path.read_text().replace(",", ";").replace(".", ",")
    path.write_text(f"House prices;;;\n;;;\n{german};;;\n", encoding="utf-8-sig", newline="\r\n")
    saved = table_job.variant("saved")
    job_file = saved.write()
    job_file.write_text(
        json.dumps(json.loads(job_file.read_text()), indent=2), encoding="utf-8-sig", newline="\r\n"
    )
    muster("train", job_file)
    assert distance(saved.weights(), table_job.weights()) == 0


def wrong_field(job):
    job.spec["batchsize"] = 4
    return ["houses.json", "batchsize", "batch_size"]


def missing_file(job):
    job.spec["data"]["train"] = "nowhere.csv"
    return ["nowhere.csv: no such file"]


def a_pipe_for_a_file(job):
    os.mkfifo(job.folder / "pipe.csv")
    job.spec["data"]["train"] = "pipe.csv"
    return ["pipe.csv: is not a regular file"]


def missing_label(job):
    job.spec["data"]["label"] = "prize"
    return ["houses.csv", "prize", "price"]


def ragged_row(job):
    write_table(job.folder / "houses.csv", [*table_rows(), [1, 2]])
    return ["houses.csv", "line 202"]


def label_out_of_range(job):
    save_file(
        {"x": np.zeros((3, 2), np.float32), "y": np.array([0, 1, -1])},
        job.folder / "rows.safetensors",
    )
    job.spec |= {"loss": "cross_entropy", "data": {"train": "rows.safetensors"}}
    return ["rows.safetensors", "row 2", "-1"]


def weights_of_the_wrong_shape(job):
    job.spec["model"]["initial_weights"] = write_weights(job.folder / "start.safetensors", (4, 1))
    return ["start.safetensors: tensor weight: has shape [1, 4], but the model needs [1, 3]"]


def weights_of_another_model(job):
    job.spec["model"]["initial_weights"] = write_weights(
        job.folder / "start.safetensors", (3, 5, 1)
    )
    return ["has no tensor named weight; it holds 0.bias"]


def a_model_beyond_any_memory(job):
    job.spec["model"] = {"mlp": {"hidden": [1_000_000] * 3}}
    return ["model: mlp 3-1000000-1000000-1000000-1 needs", "GiB"]


def nothing_to_resume_from(job):
    job.spec["resume_from"] = "."
    return ["resume_from", "holds no whole checkpoint"]


def output_below_a_file(job):
    job.spec["output"] = "houses.csv/run"
    return ["output", "houses.csv/run"]


MISTAKES = [
    wrong_field,
    missing_file,
    a_pipe_for_a_file,
    missing_label,
    ragged_row,
    label_out_of_range,
    weights_of_the_wrong_shape,
    weights_of_another_model,
    a_model_beyond_any_memory,
    nothing_to_resume_from,
    output_below_a_file,
]


def assert_refused(result, parts):
    assert result.returncode == 1
    assert [part for part in parts if part not in result.stderr] == [], result.stderr


@pytest.mark.parametrize("mistake", MISTAKES)
def test_muster_train_names_the_mistake_and_leaves_nothing_behind(table_job, mistake, monkeypatch):
    temporary = table_job.folder / "tmp"
    temporary.mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    parts = mistake(table_job)
    assert_refused(muster("train", table_job.write(), "--workers", "2", check=False), parts)
    assert not table_job.output.exists()
    assert list(temporary.iterdir()) == []
    environments = (process.info["environ"] or {} for process in psutil.process_iter(["environ"]))
    assert not any(environment.get("TMPDIR") == str(temporary) for environment in environments)


def test_the_daemons_outlive_every_mistake(table_job):
    with Cluster(table_job.folder) as cluster:
        cluster.start_workers("")
        for mistake in MISTAKES:
            job = table_job.variant("houses")
            parts = mistake(job)
            message = cluster.refusal(job, "--wait")
            assert [part for part in parts if part not in message] == [], message
            write_table(job.folder / "houses.csv", table_rows())
        cluster.run("submit", table_job.write(), "--wait")
        assert all(daemon.alive for daemon in cluster.daemons)


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--devices", "gpu"], '"gpu" is not a device'),
        (["--devices", "cpu,cuda:0"], "cannot mix cpu and cuda"),
        (["--workers", "1", "--set", "workers.min=2"], "workers.min is 2, but --workers is 1"),
        (["--set", "epoch=2"], "epochs"),
    ],
)
def test_wrong_flags(table_job, flags, complaint):
    assert_refused(muster("train", table_job.write(), *flags, check=False), [complaint])


def test_an_earlier_run_is_replaced_only_when_asked_and_by_a_job_that_starts(tmp_path):
    job = make_job(tmp_path, record_order=True)
    muster("train", job.write())
    (job.output / "checkpoints/step-100.pt").write_text("mine")
    before = {path: path.read_bytes() for path in job.output.rglob("*") if path.is_file()}
    assert_refused(
        muster("train", job.write(), check=False), ["exists from an earlier run", "--overwrite"]
    )
    assert_refused(
        muster("train", job.write(), "--overwrite", "--set", "data.train=gone.csv", check=False),
        ["gone.csv"],
    )
    assert {path: path.read_bytes() for path in job.output.rglob("*") if path.is_file()} == before

    muster(
        "train", job.write(), "--overwrite", "--set", "max_steps=3", "--set", "record_order=false"
    )
    assert [line["step"] for line in job.lines()] == [1, 2, 3]
    assert len(job.checkpoints()) == 1
    assert not (job.output / "order.jsonl").exists()
    assert (job.output / "checkpoints/step-100.pt").read_text() == "mine"


def test_a_terminal_gets_a_bar_and_a_pipe_gets_lines(tmp_path):
    job = make_job(tmp_path, max_steps=10**9, log_every=1000)
    ours, theirs = pty.openpty()
    with subprocess.Popen([BIN / "muster", "train", job.write()], stdout=theirs) as train:
        shown = ""
        while "s left" not in shown:
            shown += os.read(ours, 4096).decode()
        train.terminate()
    assert "\r\x1b[K[" in shown
    assert "examples/s" in shown
    assert "\x1b" not in muster("train", job.variant("piped", max_steps=20).write()).stdout
