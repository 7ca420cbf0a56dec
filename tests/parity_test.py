"""Real processes against single-process PyTorch."""

import pytest

from tests.harness import reference
from tests.harness.checks import assert_matches
from tests.harness.cluster import Pool, muster
from tests.harness.jobs import OPTIMIZERS, make_job, write_rows

SETUPS = ["cpu", "cpu,cpu", "cpu cpu", "cpu cpu cpu", "cpu,cpu cpu cpu,cpu,cpu"]


@pytest.fixture(scope="module", params=SETUPS)
def run(request, tmp_path_factory):
    """Runs a job on all workers of a pool that serves test after test."""
    with Pool(tmp_path_factory.mktemp("pool")) as pool:

        def run_job(job):
            job.spec["record_order"] = True
            pool.run(job, request.param)
            assert {line["workers"] for line in job.lines()} == {len(request.param.split())}
            return job

        yield run_job


def assert_matches_pytorch(job):
    expected = reference.train(job)
    assert_matches(job, expected)
    assert [line["step"] for line in job.lines()] == list(range(1, len(expected.losses) + 1))
    summary = job.summary()
    assert (summary["steps"], summary["examples"]) == (len(expected.losses), expected.examples)
    assert summary["validation"]["accuracy"] == pytest.approx(
        expected.validation_accuracy, abs=1e-9
    )


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("rows", [101, 33, 2], ids=["ragged", "last_batch_of_one", "two_rows"])
def test_optimizers(run, tmp_path, optimizer, rows):
    assert_matches_pytorch(run(make_job(tmp_path, rows=rows, optimizer=OPTIMIZERS[optimizer])))


@pytest.mark.parametrize("loss", reference.LOSSES)
@pytest.mark.parametrize("widths", [(7, 3), (7, 9, 5, 4)], ids=["linear", "deep"])
def test_losses_and_models(run, tmp_path, loss, widths):
    assert_matches_pytorch(run(make_job(tmp_path, widths, loss=loss, ordering={"sequential": {}})))


def test_a_model_too_large_for_one_round_of_messages(run, tmp_path):
    assert_matches_pytorch(
        run(make_job(tmp_path, (301, 257, 3), optimizer=OPTIMIZERS["momentum"], max_steps=5))
    )


@pytest.mark.parametrize("legacy", [False, True])
def test_epsilon_is_in_its_place(run, tmp_path, legacy):
    optimizer = {"learning_rate": 0.01, "adamw": {"epsilon": 0.1, "legacy": legacy}}
    assert_matches_pytorch(run(make_job(tmp_path, optimizer=optimizer, max_steps=2)))


def test_micro_batches(run, tmp_path):
    assert_matches_pytorch(run(make_job(tmp_path, micro_batch_size=3)))


@pytest.mark.parametrize("ordering", ["sequential", "reshuffle"])
def test_partitions(run, tmp_path, ordering):
    job = make_job(tmp_path, ordering={ordering: {}}, epochs=2)
    job.spec["data"]["partitions"] = 3
    assert_matches_pytorch(run(job))
    orders = job.lines("order.jsonl")
    assert [(line["epoch"], line["partition"]) for line in orders] == [
        (e, p) for e in range(2) for p in range(3)
    ]
    for line in orders:
        assert sorted(line["rows"]) == list(range(line["partition"], 101, 3))
    assert (orders[0]["rows"] == orders[3]["rows"]) == (ordering == "sequential")


def test_partitions_of_unequal_files(run, tmp_path):
    job = make_job(tmp_path, ordering={"sequential": {}})
    job.spec["data"]["train"].append(
        write_rows(tmp_path / "more.safetensors", 11, 7, 3, "cross_entropy", seed=3)
    )
    job.spec["data"]["partition_by_file"] = True
    assert_matches_pytorch(run(job))


def test_the_same_setup_gives_the_same_bits(run, tmp_path):
    first = make_job(tmp_path, (301, 257, 3), optimizer={"adamw": {}})
    del first.spec["model"]["initial_weights"]
    jobs = [run(job) for job in (first, first.variant("again"), first.variant("reseeded", seed=1))]
    models = [(job.output / "model.safetensors").read_bytes() for job in jobs]
    assert models[0] == models[1] != models[2]


@pytest.mark.parametrize(
    "flags", ["", "--workers 3", "--devices cpu,cpu", "--devices cpu --threads 2"]
)
def test_muster_train(tmp_path, flags):
    job = make_job(
        tmp_path, (301, 257, 3), optimizer=OPTIMIZERS["momentum"], record_order=True, max_steps=8
    )
    muster("train", job.write(), *flags.split())
    assert_matches_pytorch(job)
    assert job.lines()[-1]["workers"] == (3 if "--workers" in flags else 1)
    assert [(line["step"], line["epoch"]) for line in job.lines("validation.jsonl")] == [
        (7, 0),
        (8, 1),
    ]
