"""Readers of public data sets. docs/performance.md credits them and names their files."""

from __future__ import annotations

import gzip
import io
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_svmlight_files
from sklearn.preprocessing import OneHotEncoder, scale

# Tensors by the names that a job's data has.
type Rows = dict[str, NDArray[Any]]
# For training, and held out.
type Split = tuple[Rows, Rows]

# Not `purchaser_type`, which gives the label away.
HMDA_CATEGORIES = (
    "agency_code",
    "loan_type",
    "property_type",
    "loan_purpose",
    "owner_occupancy",
    "preapproval",
    "has_co_applicant",
)
HMDA_AMOUNTS = (
    "loan_amount_000s",
    "applicant_income_000s",
    "population",
    "minority_population",
    "hud_median_family_income",
    "tract_to_msamd_income",
    "number_of_owner_occupied_units",
    "number_of_1_to_4_family_units",
)
GRANTED, DENIED = 1, 3


def draw(rows: Rows, train: int, held_out: int) -> Split:
    """The same random rows at each call."""
    count = len(next(iter(rows.values())))
    chosen = np.random.default_rng(0).choice(count, train + held_out, replace=False)
    first, second = (
        {name: values[part] for name, values in rows.items()} for part in np.split(chosen, [train])
    )
    return first, second


def a9a(folder: Path) -> Split:
    x, y, test_x, test_y = load_svmlight_files([folder / "a9a", folder / "a9a.t"], dtype=np.float32)
    return {"x": x.toarray(), "y": y > 0}, {"x": test_x.toarray(), "y": test_y > 0}


def zipped_columns(path: Path, names: Sequence[str]) -> NDArray[np.float64]:
    """Of the only CSV file in the archive. A blank is -1."""
    with (
        zipfile.ZipFile(path) as archive,
        io.TextIOWrapper(archive.open(archive.filelist[0])) as csv,
    ):
        header = csv.readline().strip().split(",")
        columns = [header.index(name) for name in names]
        return np.loadtxt(
            csv, delimiter=",", usecols=columns, converters=lambda it: float(it or -1), ndmin=2
        )


def hmda(folder: Path) -> Rows:
    """Whether a mortgage was granted or denied."""
    action = zipped_columns(folder / "2017-NJ-target.zip", ["action_taken"])[:, 0]
    decided = np.isin(action, (GRANTED, DENIED))
    table = zipped_columns(folder / "2017-NJ-features.zip", HMDA_CATEGORIES + HMDA_AMOUNTS)
    categories, amounts = np.hsplit(table[decided], [len(HMDA_CATEGORIES)])
    x = [OneHotEncoder().fit_transform(categories).toarray(), scale(np.log1p(amounts))]
    return {"x": np.hstack(x, dtype=np.float32), "y": action[decided] == GRANTED}


def mnist(folder: Path) -> Rows:
    def read(name: str, header_bytes: int) -> NDArray[np.uint8]:
        content = gzip.decompress((folder / name).read_bytes())
        return np.frombuffer(content, np.uint8, offset=header_bytes)

    labels = read("t10k-labels-idx1-ubyte.gz", 8)
    pixels = read("t10k-images-idx3-ubyte.gz", 16).reshape(len(labels), -1)
    return {"x": pixels / np.float32(255), "y": labels}


def shakespeare(folder: Path, length: int) -> tuple[Rows, int]:
    """Rows of `length` characters for a Hugging Face model, and the size of the alphabet."""
    alphabet, ids = np.unique(np.fromfile(folder / "input.txt", np.uint8), return_inverse=True)
    rows = ids[: len(ids) - len(ids) % length].reshape(-1, length)
    return {"input_ids": rows, "labels": rows}, len(alphabet)
