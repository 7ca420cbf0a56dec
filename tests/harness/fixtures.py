"""A test module gets these with `pytest_plugins = ["tests.harness.fixtures"]`."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.harness.cluster import Cluster, Pool
from tests.harness.faults import QUICK


@pytest.fixture(scope="module")
def pool(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Pool]:
    """For tests that leave their workers alive, so that one start serves them all."""
    with Pool(tmp_path_factory.mktemp("pool")) as shared:
        yield shared


@pytest.fixture
def cluster(tmp_path: Path) -> Iterator[Cluster]:
    """A coordinator with no workers yet, which notices their faults within seconds."""
    with Cluster(tmp_path, *QUICK) as own:
        yield own
