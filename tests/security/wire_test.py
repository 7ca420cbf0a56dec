"""What someone on the network between two workers of a TLS pool can read and change."""

import numpy as np
import pytest

from tests.harness import network
from tests.harness.cluster import Cluster, wait_for
from tests.harness.credentials import Credentials
from tests.harness.faults import await_workers, messages
from tests.harness.jobs import TOLERANCE, distance, make_job, sharded
from tests.security.tap import LARGE, tapped_pair

STRATEGIES = {"ddp": {"ddp": {}}, "sharded": sharded(), "averaging": {"local_sgd": {}}}
TRUSTED = ["--trusted-network"]


@pytest.fixture
def tap():
    try:
        with tapped_pair() as tap:
            yield tap
    except network.NoNamespacesError as error:
        pytest.skip(str(error))


@pytest.fixture
def cluster(tap, tmp_path):
    near = tap.near
    keys = Credentials(tmp_path / "keys", host=near.address)
    with Cluster(tmp_path, host=near.address, launcher=near.launcher, credentials=keys) as cluster:
        tap.spared_port = int(cluster.address.rpartition(":")[2])
        yield cluster


def wide_job(folder, strategy, **fields):
    job = make_job(folder, (300, 50), loss="mse", strategy=STRATEGIES[strategy], max_steps=10**9)
    job.spec |= {"optimizer": {"learning_rate": 0.01, "sgd": {}}, "workers": {"min": 2}} | fields
    job.spec["data"] = {"train": job.spec["data"]["train"], "partitions": 2}
    return job


def holds_floats(payload):
    """A float's high byte takes few values, while each byte of a ciphertext takes all 256."""
    counts = np.bincount(np.frombuffer(payload, np.uint8), minlength=256)
    # Gloo's own headers are mostly zeros.
    return counts[1:].max() > len(payload) / 25


@pytest.mark.parametrize(
    ("strategy", "near_flags", "far_flags"),
    [
        *((strategy, [], []) for strategy in STRATEGIES),
        ("ddp", TRUSTED, []),
        ("ddp", [], TRUSTED),
        *((strategy, TRUSTED, TRUSTED) for strategy in STRATEGIES),
    ],
)
def test_nothing_can_be_read_unless_all_trust_the_network(
    tap, cluster, tmp_path, strategy, near_flags, far_flags
):
    job = wide_job(tmp_path, strategy, workers={"min": 1, "max": 2})
    cluster.start_worker("near", launcher=tap.near.launcher, flags=near_flags)
    cluster.submit(job)
    cluster.await_progress(job)
    # The weights at the join are then known.
    cluster.run("update", job.name, "optimizer.learning_rate=0")
    cluster.run("fetch", job.name, tmp_path / "model.safetensors")
    weights = job.variant("fetched", output=".").weights()["weight"]
    cluster.start_worker("far", launcher=tap.far.launcher, flags=far_flags)
    await_workers(cluster, job, 2)
    cluster.run("update", job.name, "optimizer.learning_rate=0.01")
    cluster.await_progress(job, 30)
    tap.keeps = False

    traffic = b"".join(tap.payloads)
    assert len(traffic) > 3 * weights.nbytes
    in_the_clear = near_flags == far_flags == TRUSTED
    assert any(row[:4].tobytes() in traffic for row in weights[::7]) == in_the_clear
    assert any(holds_floats(it) for it in tap.payloads if len(it) > LARGE) == in_the_clear


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_flipped_bit_regroups_the_job_and_changes_nothing(tap, cluster, tmp_path, strategy):
    tap.keeps = False
    job = wide_job(tmp_path, strategy, log_every=10)
    workers = [
        cluster.start_worker(name, launcher=host.launcher)
        for name, host in (("near", tap.near), ("far", tap.far))
    ]
    cluster.submit(job)
    cluster.await_progress(job)
    tap.flips_wanted = 1
    wait_for(lambda: messages(cluster, job, "RECOVERED"), "the regrouping")
    assert any("a message was changed on its way" in worker.log for worker in workers)
    cluster.finish(job)
    assert all(worker.alive for worker in workers)
    undisturbed = job.variant("undisturbed", workers={"min": 1})
    cluster.run("submit", undisturbed.write(), "--wait")
    assert distance(job.weights(), undisturbed.weights()) < TOLERANCE
