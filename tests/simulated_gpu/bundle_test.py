"""The scenarios of the GPU check bundle, so that they are known to work when there is a GPU."""

import pytest

from tests.gpu import run_checks
from tests.gpu.training_checks import SCENARIOS

pytest_plugins = ["tests.simulated_gpu.fixtures"]


def test_the_bundle_runs_every_scenario():
    assert sorted(run_checks.SCENARIOS) == sorted(SCENARIOS)


@pytest.mark.parametrize("name", SCENARIOS)
def test_scenario(cluster, name):
    assert max(SCENARIOS[name](cluster, "cuda:0")) < 1e-4
