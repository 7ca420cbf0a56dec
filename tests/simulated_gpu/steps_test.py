"""A GPU's steps, which are queued before their host knows how the last one went."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from torch import nn

from tests.harness import averaging, eager, hugging_face, models, reference
from tests.harness.averaging import make_averaging_job
from tests.harness.checks import assert_matches
from tests.harness.jobs import ADAMW, TOLERANCE, distance, make_job, sharded
from tests.harness.models import Case, Net
from tests.simulated_gpu.fixtures import THREE_GPUS, TWO_WORKERS

pytest_plugins = ["tests.simulated_gpu.fixtures"]

GRAPH = "replaying a CUDA graph"


def recordings(pool):
    return pool.cluster(TWO_WORKERS).daemons[-1].log.count(GRAPH)


def assert_as_on_cpus(pool, job):
    on_gpus, plain = pool.run(job, TWO_WORKERS), pool.run(job.variant("plain"), "cpu cpu")
    # Only the order of the additions may differ.
    assert distance(on_gpus.weights(), plain.weights()) < TOLERANCE
    for key in ("step", "loss", "gradient_norm", "learning_rate", "skipped"):
        ours, theirs = ([line.get(key) for line in it.lines()] for it in (on_gpus, plain))
        assert ours == pytest.approx(theirs, rel=TOLERANCE), key


def spoil(job, tensor, rows, value):
    path = job.spec["data"]["train"][-1]
    data = load_file(path)
    data[tensor][rows] = value
    save_file(data, path)


def test_clipping_groups_and_micro_batches(pool, tmp_path):
    groups = [{"match": ["*.bias"], "weight_decay": 0, "learning_rate_factor": 0.25}]
    optimizer = ADAMW | {"clip_norm": 0.5, "groups": groups}
    job = make_job(tmp_path, rows=97, optimizer=optimizer, micro_batch_size=3)
    assert_as_on_cpus(pool, job)
    norms = [line["gradient_norm"] for line in job.lines()]
    assert min(norms) < 0.5 < max(norms)


def test_skipped_steps_leave_weights_moments_and_buffers_alone(pool, tmp_path):
    job = models.convnet(nn.BatchNorm2d).job(tmp_path, rows=96, max_steps=24)
    spoil(job, "x", [57, 70], np.float32(1e30))
    before = recordings(pool)
    assert_as_on_cpus(pool, job)
    assert [line["step"] for line in job.lines() if line.get("skipped")] == [8, 9, 20, 21]
    assert recordings(pool) - before == 2, "the passes, and the changes to the buffers"


def test_a_model_that_draws_random_numbers_is_not_recorded(pool, tmp_path):
    before = recordings(pool)
    # With passes of a fixed size, CPUs draw by pass as well, and not by row.
    assert_as_on_cpus(pool, models.mlp(dropout=0.3).job(tmp_path, micro_batch_size=2))
    assert recordings(pool) == before


@pytest.mark.parametrize(("make", "labels"), [(models.lstm, "y"), (hugging_face.gpt2, "labels")])
def test_ignored_labels_on_one_device_or_on_all(pool, tmp_path, make, labels):
    job = make().job(tmp_path)
    spoil(job, labels, [*range(12, 16), *range(32, 40)], -100)
    assert_as_on_cpus(pool, job)
    assert [line["step"] for line in job.lines() if line.get("skipped")] == [5]


@pytest.mark.parametrize("make", [models.convnet, hugging_face.gpt2])
def test_the_rounded_copy_of_the_weights_changes_no_bit(pool, tmp_path, make):
    job = make().job(tmp_path, precision="bfloat16", compression="bfloat16")
    if make is hugging_face.gpt2:
        # The host runs this step again, and must then renew the copy.
        spoil(job, "labels", range(12, 16), -100)
    # A sharded job casts its weights in every pass.
    plain = pool.run(job.variant("plain", strategy=sharded(1, 0)), TWO_WORKERS)
    assert distance(pool.run(job, TWO_WORKERS).weights(), plain.weights()) == 0


def test_a_graph_is_cut_at_each_bucket_so_that_sums_overlap_backward(pool, tmp_path):
    """Its middle layer fills a bucket."""
    job = make_job(tmp_path, (7, 2900, 2900, 3), rows=64, max_steps=8, ordering={"sequential": {}})
    job.spec["optimizer"] = {"learning_rate": 0.01, "sgd": {}}
    assert_matches(pool.run(job, TWO_WORKERS), reference.train(job))
    assert f"{GRAPH} in 2 parts" in pool.cluster(TWO_WORKERS).daemons[-1].log.splitlines()[-1]


def test_a_model_that_reads_a_number_back_goes_on_without_a_graph(pool, tmp_path):
    net = Net(lambda net, x: net.out(x) + x[x > 0].sum() * 0.0, out=nn.Linear(7, 3))
    job = Case(net, models.floats(7)).job(tmp_path)
    assert_matches(pool.run(job, TWO_WORKERS), eager.train(job, net))
    assert "without a CUDA graph" in pool.cluster(TWO_WORKERS).daemons[-1].log.splitlines()[-1]


@pytest.mark.parametrize("strategy", [{"ddp": {}}, sharded(2)], ids=["ddp", "sharded"])
def test_large_inputs_travel_on_a_stream_of_their_own(pool, tmp_path, strategy):
    """Each pass has more than 1 MiB. The sharded job gathers one more batch than it uses."""
    job = make_job(tmp_path, (70_000, 3), rows=72, batch_size=36, micro_batch_size=4, max_steps=6)
    job.spec |= {"strategy": strategy, "record_order": True}
    job.spec["optimizer"] = {"learning_rate": 1e-4, "sgd": {}}
    # Its allocations would wait for the last upload.
    del job.spec["data"]["validation"]
    assert distance(pool.run(job, THREE_GPUS).weights(), reference.train(job).weights) < TOLERANCE


@pytest.mark.parametrize("rule", ["local_sgd", "fednova_mu"])
@pytest.mark.parametrize(
    "rows", [[7], [7, 12], [17]], ids=["one", "two in a row", "a round's last"]
)
def test_the_host_takes_over_a_local_step_that_is_not_finite(pool, tmp_path, rule, rows):
    job = make_averaging_job(tmp_path, rule, loss="mse")
    spoil(job, "x", rows, np.float32(1e30))
    assert_matches(pool.run(job, TWO_WORKERS), averaging.train(job))
    assert job.summary()["skipped_steps"] >= 3 * len(rows)


def test_queued_local_steps_clip_and_keep_no_buffer_of_a_skipped_step(pool, tmp_path):
    fields = {"strategy": {"local_sgd": {}}, "period": {"steps": 5}, "max_steps": 25}
    job = models.convnet(nn.BatchNorm2d).job(tmp_path, rows=96, **fields)
    job.spec["optimizer"] = {"learning_rate": 0.05, "sgd": {}, "clip_norm": 0.1}
    job.spec["data"]["partitions"] = 2
    spoil(job, "x", [57], np.float32(1e30))
    assert_as_on_cpus(pool, job)
    assert job.summary()["skipped_steps"] > 0


def test_a_local_pass_in_which_the_model_counts_no_label_still_trains(pool, tmp_path):
    fields = {"strategy": {"local_sgd": {}}, "period": {"steps": 4}, "micro_batch_size": 2}
    job = hugging_face.gpt2().job(tmp_path, **fields)
    job.spec["data"]["partitions"] = 2
    spoil(job, "labels", range(3), -100)
    assert_as_on_cpus(pool, job)
    assert job.summary()["skipped_steps"] == 0


def test_a_period_of_seconds_counts_the_step_that_was_queued_last(pool, tmp_path):
    job = make_averaging_job(tmp_path, "fedavg", (41, 14), (300, 300), "mse", max_steps=None)
    job.spec |= {"optimizer": {"learning_rate": 0.01, "sgd": {}}, "max_rounds": 1}
    job.spec["period"] = {"seconds": 0.03}
    manifest = json.loads(
        (pool.run(job, TWO_WORKERS).checkpoints()[-1] / "manifest.json").read_text()
    )
    steps = [int(it["steps"]) for it in manifest["counters"]["rounds"]["partitions"]]
    counted = job.variant(job.name, period={"per_partition": {"steps": steps}})
    assert_matches(job, averaging.train(counted))


def test_nccl_crosses_machines_only_on_a_trusted_network(cluster, tmp_path):
    # Linux takes this address to loopback, but a worker does not count it as that.
    far = cluster.address.replace("127.0.0.1", "0.0.0.0")
    job = make_job(tmp_path, workers={"min": 2}, record_order=True)
    workers = [cluster.start_worker(f"w{at}", f"cuda:{at}", via=far) for at in range(2)]
    assert "--trusted-network" in workers[0].await_log("NCCL cannot be encrypted")
    assert "--trusted-network" in cluster.refusal(job, "--wait")
    cluster.run("submit", job.variant("alone", workers={"min": 1}).write(), "--wait")
    cluster.run("submit", job.variant("averaged", strategy={"local_sgd": {}}).write(), "--wait")
    for at, flag in enumerate(["--trusted-network", "--insecure"]):
        cluster.run("drain", f"w{at}")
        workers[at].wait()
        cluster.start_worker(f"t{at}", f"cuda:{at}", via=far, flags=[flag])
    cluster.run("submit", job.write(), "--wait")
    assert_matches(job, reference.train(job))
