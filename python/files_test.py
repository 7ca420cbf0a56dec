"""muster.pack, muster.pack_tokens and muster.load."""

import json
import tracemalloc

import muster
import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from safetensors.torch import save_file
from torch import nn


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data.safetensors"


def test_pack_takes_arrays_tensors_and_lists(path):
    ids = torch.arange(6).view(3, 2).T
    x = np.arange(6.0).reshape(2, 3)[:, ::-1]
    muster.pack(path, input_ids=ids, labels=ids, x=x, path=[True, False])
    stored = load_file(path)
    assert stored["input_ids"].tolist() == stored["labels"].tolist() == ids.tolist()
    assert stored["x"].dtype == np.float32
    assert stored["x"].tolist() == x.tolist()
    assert stored["path"].dtype == bool
    plain = path.with_name("plain")
    plain.touch()
    assert path.stat().st_mode == plain.stat().st_mode


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({"x": [1, 2], "y": [1]}, "'x': 2, 'y': 1"),
        ({"x": []}, "at least one"),
        ({}, "at least one"),
        ({"x": 1}, "x is a scalar"),
        ({"y": ["cat"]}, "encode it as numbers"),
    ],
)
def test_pack_refuses(path, tensors, message):
    with pytest.raises((TypeError, ValueError), match=message):
        muster.pack(path, **tensors)
    assert not any(path.parent.iterdir())


@pytest.mark.parametrize(("last", "dtype"), [(65535, np.uint16), (65536, np.int32)])
def test_tokens_take_the_narrowest_type(path, last, dtype):
    assert muster.pack_tokens(path, iter([(1, 2), [], torch.tensor([3]), np.array([last])])) == 4
    stored = load_file(path)
    assert list(stored) == ["tokens"]
    assert stored["tokens"].dtype == dtype
    assert stored["tokens"].tolist() == [1, 2, 3, last]


@pytest.mark.parametrize("last", [5, 70000])
def test_chunks_without_a_mask_are_all_labels(path, last):
    muster.pack_tokens(path, [[1], ([2, 3, 4], [0, 0, 1]), [last]])
    stored = load_file(path)
    assert stored["tokens"].tolist() == [1, 2, 3, 4, last]
    assert stored["mask"].dtype == bool
    assert stored["mask"].tolist() == [True, False, False, True, True]


def test_tokens_are_streamed(path):
    chunks = ((np.full(50_001, i), np.full(50_001, i % 2)) for i in range(400))
    tracemalloc.start()
    muster.pack_tokens(path, chunks)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < path.stat().st_size / 4
    stored = load_file(path)
    assert np.array_equal(stored["tokens"], np.arange(400, dtype=np.uint16).repeat(50_001))
    assert np.array_equal(stored["mask"], stored["tokens"] % 2)


@pytest.mark.parametrize(
    ("chunks", "message"),
    [
        ([[]], "no tokens"),
        ([[1], [-100]], "chunk 1 has id -100"),
        ([[10]], "outside 0 to 9"),
        ([[1.5]], "integers"),
        (["text"], "integers"),
        ([1, 2], r"as \[ids\]"),
        ([([1, 2], [True])], "2 ids but a mask"),
    ],
)
def test_pack_tokens_refuses(path, chunks, message):
    with pytest.raises((TypeError, ValueError), match=message):
        muster.pack_tokens(path, chunks, vocab_size=10)
    assert not any(path.parent.iterdir())


def tied():
    module = nn.Sequential(nn.Embedding(2, 2), nn.Linear(2, 2), nn.BatchNorm1d(2))
    module[1].weight = module[0].weight
    return module


@pytest.fixture
def output(tmp_path):
    for folder, value in [(tmp_path, 9), (tmp_path / "checkpoints/step-4", 4)]:
        folder.mkdir(parents=True, exist_ok=True)
        state = {name: torch.full_like(t, value) for name, t in tied().state_dict().items()}
        save_file(state, folder / "model.safetensors")
    best = {"step": 4, "loss": 0.5, "checkpoint": "checkpoints/step-4"}
    (tmp_path / "summary.json").write_text(json.dumps({"best": best}))
    return tmp_path


@pytest.mark.parametrize(
    ("place", "best", "value"),
    [
        ("", False, 9),
        ("model.safetensors", False, 9),
        ("checkpoints/step-4", False, 4),
        ("", True, 4),
    ],
)
def test_load(output, place, best, value):
    module = tied()
    muster.load(module, str(output / place), best=best)
    assert all((tensor == value).all() for tensor in module.state_dict().values())
    assert module[1].weight is module[0].weight


def test_load_refuses(output):
    with pytest.raises(RuntimeError, match=r"Unexpected key.*2\.weight"):
        muster.load(tied()[:2], output)
    for best in (False, True):
        with pytest.raises(FileNotFoundError, match="finished job"):
            muster.load(tied(), output / "checkpoints", best=best)
    (output / "summary.json").write_text('{"best": null}')
    with pytest.raises(ValueError, match="keep_best"):
        muster.load(tied(), output, best=True)
