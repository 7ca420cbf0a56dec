"""Muon on simulated GPUs."""

import pytest

from tests.harness import averaging, reference
from tests.harness.checks import assert_matches
from tests.harness.faults import assert_undisturbed, elastic_job, steps_loaded
from tests.harness.jobs import make_job, sharded
from tests.harness.muon import MUON, WIDTHS

pytest_plugins = ["tests.simulated_gpu.fixtures"]

PAIRS = {"workers": 2, "sharded": {}}
# There are more GPUs than matrices, and the groups have three GPUs and one.
UNEQUAL = "cuda:0,cuda:1 cuda:2 cuda:3"


@pytest.mark.parametrize("layout", [{}, {"strategy": sharded()}, {"group": PAIRS}], ids=str)
def test_every_layout_follows_the_formulas(pool, tmp_path, layout):
    job = make_job(tmp_path, WIDTHS, optimizer=MUON, ordering={"sequential": {}}, **layout)
    assert_matches(pool.run(job, UNEQUAL), reference.train(job))


@pytest.mark.parametrize("layout", [{}, {"group": PAIRS}], ids=str)
def test_it_is_dilocos_inner_optimizer(pool, tmp_path, layout):
    job = averaging.make_averaging_job(tmp_path, "diloco", widths=WIDTHS, optimizer=MUON, **layout)
    averaging.assert_matches(pool.run(job, UNEQUAL), averaging.train(job))


@pytest.mark.parametrize("layout", [{}, {"strategy": sharded()}], ids=str)
def test_a_killed_worker_changes_nothing(cluster, layout):
    job = elastic_job(cluster.folder, 3, widths=WIDTHS, optimizer=MUON, **layout)
    for index, script in enumerate(("", "update:8:kill", "")):
        cluster.start_worker(f"w{index}", f"cuda:{index}", script)
    cluster.await_pool(3)
    cluster.submit(job)
    cluster.await_state(job)
    assert_undisturbed(cluster, job)
    assert steps_loaded(cluster, job) == []
