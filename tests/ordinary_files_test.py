"""Data sets as pandas, Spark and `datasets` write them, and new data as people type it."""

import json

import pyarrow as pa
import pytest
import torch
from pyarrow import parquet
from safetensors.torch import load_file

from tests.harness import models
from tests.harness.cluster import muster
from tests.harness.jobs import Job, distance

pytest_plugins = ["tests.harness.fixtures"]

COLUMNS = {"a": [i % 5 / 2 for i in range(24)], "b": [i % 3 for i in range(24)], "y": range(24)}


def table_job(folder, name, train):
    data = {"train": [str(folder / train)], "label": "y"}
    spec = {"model": {"linear": {}}, "loss": "mse", "ordering": {"sequential": {}}, "batch_size": 4}
    return Job(folder, spec | {"name": name, "data": data})


def test_parts_lists_and_an_index_give_the_result_of_a_plain_table(pool, tmp_path):
    table = pa.table(COLUMNS)
    parquet.write_table(table, tmp_path / "plain.parquet")
    (tmp_path / "parts").mkdir()
    parquet.write_table(pa.table({}), tmp_path / "parts/part-0.parquet")
    parquet.write_table(table.slice(0, 7), tmp_path / "parts/part-2.parquet")
    parquet.write_table(table.slice(0, 0), tmp_path / "parts/part-3.parquet")
    parquet.write_table(table.slice(7), tmp_path / "parts/part-10.parquet")
    (tmp_path / "parts/_SUCCESS").touch()
    pairs = [[a, b] for a, b in zip(COLUMNS["a"], COLUMNS["b"], strict=True)]
    parquet.write_table(pa.table({"both": pairs, "y": COLUMNS["y"]}), tmp_path / "lists.parquet")
    indexed = table.append_column("id", pa.array(range(24)))
    frame = {"pandas": json.dumps({"index_columns": ["id"]})}
    parquet.write_table(indexed.replace_schema_metadata(frame), tmp_path / "indexed.parquet")

    expected = pool.run(table_job(tmp_path, "plain", "plain.parquet"), "cpu").weights()
    for index, train in enumerate(["parts", "parts/*.parquet", "lists.parquet", "indexed.parquet"]):
        job = pool.run(table_job(tmp_path, f"job-{index}", train), "cpu")
        assert distance(job.weights(), expected) == 0, train
        assert len(muster("predict", job.output, tmp_path / train).stdout.splitlines()) == 25

    (tmp_path / "splits").mkdir()
    for name in ("train-0.parquet", "test-0.parquet"):
        (tmp_path / "splits" / name).write_bytes((tmp_path / "plain.parquet").read_bytes())
    refusal = pool.cluster("cpu").refusal(table_job(tmp_path, "mixed", "splits"), "--wait")
    assert "for training and for testing" in refusal

    (tmp_path / "parts/year=2020").mkdir()
    refusal = pool.cluster("cpu").refusal(table_job(tmp_path, "nested", "parts"), "--wait")
    assert "holds the folder year=2020" in refusal


@pytest.mark.parametrize("make", [models.tabular, models.lstm, models.segmenter])
def test_list_columns_feed_the_inputs_of_their_names(pool, tmp_path, make):
    job = pool.run(make().job(tmp_path), "cpu")
    for name in ("train", "test"):
        columns = {k: v.tolist() for k, v in load_file(tmp_path / f"{name}.safetensors").items()}
        parquet.write_table(pa.table(columns), tmp_path / f"{name}.parquet", row_group_size=10)
    data = {"train": [f"{tmp_path}/train.parquet"], "validation": [f"{tmp_path}/test.parquet"]}
    lists = pool.run(job.variant("lists", data=data), "cpu")
    assert distance(lists.weights(), job.weights()) == 0
    scored = muster("eval", lists.output, tmp_path / "test.parquet", "--json").stdout
    assert json.loads(scored)["loss"] == pytest.approx(job.summary()["validation"]["loss"])


def test_lists_of_unequal_lengths_are_refused_by_row(pool, tmp_path):
    job = models.lstm().job(tmp_path, data={"train": [str(tmp_path / "rows.parquet")]})
    rows = torch.zeros(100, models.LENGTH, dtype=torch.long).tolist()
    rows[70].pop()
    parquet.write_table(pa.table({"x": rows, "y": rows}), tmp_path / "rows.parquet")
    assert 'column "x": row 70 has 8 values' in pool.cluster("cpu").refusal(job, "--wait")


def test_predict_writes_a_line_for_each_record(pool, tmp_path):
    ratings = ["K\u00f6ln", "average", "poor"] * 8
    rows = [f"{rating},{i},{i + len(rating)}\n" for i, rating in enumerate(ratings[:-1])]
    (tmp_path / "train.csv").write_text("rating,x,y\n" + "".join(rows))
    job = pool.run(table_job(tmp_path, "job", "train.csv"), "cpu")
    assert job.summary()["examples"] == 23

    def run(command, text, *flags):
        (tmp_path / "new.csv").write_text(text)
        return muster(command, job.output, tmp_path / "new.csv", *flags).stdout

    lines = run("predict", "rating,x\nK\u00f6ln,1\n,\n\nKO\u0308LN,1\nother,1\nTotal,1\n").split()
    assert len(lines) == 6
    assert lines[1] == lines[3] != lines[4] == lines[5]
    scored = run("eval", "rating,x,y\npoor,1,1\naverage,1,1\nTotal,2,2\n", "--json")
    assert int(json.loads(scored)["examples"]) == 2


def test_points_that_were_thousands_in_training_are_not_read_as_fractions(pool, tmp_path):
    rows = [f"{1 + i % 3}.{250 + i},0;{i},5\n" for i in range(24)]
    (tmp_path / "train.csv").write_text("x;y\n" + "".join(rows))
    job = pool.run(table_job(tmp_path, "job", "train.csv"), "cpu")

    def predict(cell, *flags):
        (tmp_path / "new.csv").write_text(f"x\n{cell}\n")
        return muster("predict", job.output, tmp_path / "new.csv", *flags, check=False)

    assert "set data.csv.decimal" in predict("2.250").stderr
    assert predict("2.250", "--set", "data.csv.decimal=,").stdout == predict("2250").stdout != ""
    assert predict("950.250").stdout == predict("950.25").stdout != ""
