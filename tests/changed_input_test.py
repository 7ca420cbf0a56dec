"""Input that changes under a job, is damaged, or is far past a limit."""

import gzip
import json
import os
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch
from pyarrow import parquet
from safetensors.torch import save_file

from tests.harness import models, reference
from tests.harness.cluster import muster, wait_for
from tests.harness.faults import steps_loaded
from tests.harness.jobs import (
    TOLERANCE,
    distance,
    make_endless_job,
    make_job,
    sharded,
    write_rows,
)

pytest_plugins = ["tests.harness.fixtures"]


def start(cluster, tmp_path, workers=1, **fields):
    daemons = cluster.start_workers(*[""] * workers)
    job = make_endless_job(tmp_path, workers={"min": workers}, ordering={"sequential": {}})
    job.spec |= {"checkpoint": {"every_steps": 0}} | fields
    cluster.submit(job)
    cluster.await_progress(job, 10)
    return job, daemons


def overwrite(path):
    with path.open("r+b") as file:
        file.seek(-4000, os.SEEK_END)
        file.write(bytes(4000))


@pytest.mark.parametrize("strategy", [{"ddp": {}}, sharded()], ids=["ddp", "sharded"])
@pytest.mark.parametrize("change", [overwrite, lambda path: os.truncate(path, 0)], ids=range(2))
def test_a_job_saves_its_last_clean_step_and_names_the_file(cluster, tmp_path, change, strategy):
    job, workers = start(cluster, tmp_path, 2, strategy=strategy)
    path = tmp_path / "train.safetensors"
    original = path.read_bytes()
    change(path)
    status = cluster.await_state(job, "FAILED")
    assert status["message"].startswith(f"{path}: was changed")
    assert all(worker.alive for worker in workers)

    path.write_bytes(original)
    resumed = job.variant("resumed", resume_from=str(job.output), max_steps=status["step"] + 5)
    cluster.run("submit", resumed.write(), "--wait")
    assert steps_loaded(cluster, resumed) == [status["step"]]
    assert distance(resumed.weights(), reference.train(resumed).weights) < TOLERANCE


def test_a_token_stream_among_several_is_named(cluster, tmp_path):
    cluster.start_workers("")
    job = models.transformer().job(tmp_path, max_steps=10**9)
    paths = [tmp_path / f"{index}.safetensors" for index in range(3)]
    for path in paths:
        save_file({"tokens": torch.randint(1, models.VOCABULARY, (1000,))}, path)
    job.spec["data"] = {"train": list(map(str, paths))}
    cluster.submit(job)
    cluster.await_progress(job)
    overwrite(paths[1])
    assert cluster.await_state(job, "FAILED")["message"].startswith(f"{paths[1]}: was changed")


def test_a_file_that_is_only_touched_costs_a_regrouping(cluster, tmp_path):
    job, _ = start(cluster, tmp_path)
    os.utime(tmp_path / "train.safetensors", (1, 1))
    (event,) = wait_for(lambda: cluster.events(job, "RECOVERED"), "the recovery")
    assert "holds the same rows" in event["message"]
    cluster.finish(job)
    assert distance(job.weights(), reference.train(job).weights) < TOLERANCE


@pytest.mark.parametrize("name", ["train", "test", "start"])
def test_a_job_does_not_start_again_from_other_files(cluster, tmp_path, name):
    job = make_job(tmp_path)
    (worker,) = cluster.start_workers("forward:5:kill")
    cluster.submit(job)
    worker.wait()
    path = tmp_path / f"{name}.safetensors"
    if name == "start":
        overwritten = path.read_bytes()[:-4] + np.float32(0.5).tobytes()
        path.write_bytes(overwritten)
    else:
        write_rows(path, 101, 7, 3, "cross_entropy", seed=9)
    # A file system's clock is coarse.
    os.utime(path, (2**31, 2**31))
    cluster.start_worker("next")
    assert str(path) in cluster.await_state(job, "FAILED")["message"]


def flip_a_bit(path, near):
    content = bytearray(path.read_bytes())
    content[content.index(near) + 6] ^= 0x01
    path.write_bytes(content)


def test_a_flipped_bit_in_an_archive_is_refused(pool, tmp_path):
    job = models.mlp().job(tmp_path)
    with zipfile.ZipFile(tmp_path / "model.pt2") as archive:
        record = next(it for it in archive.namelist() if it.endswith("weights/weight_0"))
        flip_a_bit(tmp_path / "model.pt2", archive.read(record))
    refusal = pool.cluster("cpu").refusal(job, "--wait")
    assert "model.pt2: data/weights/weight_0 is damaged: its checksum is wrong" in refusal


def table_job(tmp_path, paths):
    spec = {"model": {"linear": {}}, "loss": "mse", "output": str(tmp_path / "out")}
    spec["data"] = {"train": list(map(str, paths)), "label": "c0"}
    (tmp_path / "job.json").write_text(json.dumps(spec))
    return tmp_path / "job.json"


def test_a_flipped_bit_in_a_parquet_page_is_refused(tmp_path):
    x = np.random.default_rng(0).standard_normal(2000)
    path = tmp_path / "rows.parquet"
    settings = {"write_page_checksum": True, "use_dictionary": False, "compression": "none"}
    parquet.write_table(pa.table({"x": x, "c0": 2 * x}), path, **settings)
    flip_a_bit(path, x[100:102].tobytes())
    said = muster("train", table_job(tmp_path, [path]), check=False).stderr
    assert f'{path}: column "x"' in said
    assert "CRC" in said


def long_text(folder, **settings):
    text = pa.DictionaryArray.from_arrays(np.zeros(8192, "i4"), ["x" * 500_000])
    table = pa.table({"c0": np.arange(8192) % 9, "t": text})
    parquet.write_table(table, folder / "t.parquet", dictionary_pagesize_limit=1 << 24, **settings)
    return [folder / "t.parquet"]


def claimed_rows(folder, claim):
    """In the footer, a count of rows is the byte 0x16 and then twice the count in base 128."""

    def stated(rows):
        digits = [(2 * rows) >> shift & 127 for shift in range(0, (2 * rows).bit_length(), 7)]
        return bytes([0x16, *(digit | 128 for digit in digits[:-1]), digits[-1]])

    path = folder / "t.parquet"
    parquet.write_table(pa.table({f"c{i}": np.zeros(12345, "i1") for i in range(500)}), path)
    content = path.read_bytes()
    start = len(content) - 8 - int.from_bytes(content[-8:-4], "little")
    footer = content[start:-8].replace(stated(12345), stated(claim))
    path.write_bytes(content[:start] + footer + len(footer).to_bytes(4, "little") + b"PAR1")
    return [path]


def gzip_bomb(folder):
    header = gzip.compress(",".join(f"c{i}" for i in range(100)).encode() + b"\n")
    rows = gzip.compress((b"1," * 99 + b"1\n") * 100_000)
    (folder / "bomb.csv.gz").write_bytes(header + rows * 60)
    return [folder / "bomb.csv.gz"]


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda folder: long_text(folder, store_schema=False), "the limit for a category"),
        (long_text, "the limit for a category"),
        (lambda folder: claimed_rows(folder, 10**12), "MiB that are free in"),
        (lambda folder: claimed_rows(folder, 2**62), "past the limit of 1000000000000 rows"),
        (gzip_bomb, "past the limit of"),
    ],
    ids=["long text", "long category", "past the disk", "many rows", "gzip bomb"],
)
def test_input_past_a_limit_is_refused_in_little_memory(cluster, tmp_path, make, complaint):
    (worker,) = cluster.start_workers("")
    job = table_job(tmp_path, make(tmp_path))
    assert complaint in cluster.run("submit", job, "--wait", check=False).stderr
    status = Path(f"/proc/{worker.process.pid}/status").read_text()
    assert int(status.partition("VmHWM:")[2].split()[0]) < 1 << 20
