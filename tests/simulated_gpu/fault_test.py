"""Losses, joins, ruined contexts and tight memory on simulated GPUs."""

import json
import math
import re
import subprocess

import pytest
from safetensors.torch import save_file
from torch import nn

from tests.gpu.job_checks import complete
from tests.gpu.training_checks import RESTART_ME
from tests.harness import averaging, balancing, eager, models, reference
from tests.harness.averaging import make_averaging_job
from tests.harness.cluster import wait_for
from tests.harness.faults import assert_undisturbed, elastic_job, messages, steps_loaded
from tests.harness.jobs import TOLERANCE, distance, make_endless_job, make_job, sharded
from tests.harness.models import Case, Net
from tests.simulated_gpu.fixtures import SIMULATED_WORKER, THREE_GPUS, GpuCluster

pytest_plugins = ["tests.simulated_gpu.fixtures"]

TWO_GPUS = "cuda:0,cuda:1"


def start(cluster, *scripts, devices="cuda:0", mib=1024, flags=()):
    """Adds a worker for each script."""
    launcher = ["env", f"MUSTER_SIMULATED_GPU_MIB={mib}"]
    workers = [
        cluster.start_worker(f"w{len(cluster.daemons)}", devices, script, launcher, flags)
        for script in scripts
    ]
    for worker in workers:
        worker.await_log("connected to the coordinator")
    return workers


@pytest.mark.parametrize(
    ("devices", "faults"),
    [
        ("cuda:0", ("forward:5:kill", "")),
        ("cuda:0", ("forward:5:throw", "")),
        pytest.param("cuda:0", ("", "forward:11:throw"), id="behind a checkpoint"),
        pytest.param("cuda:0", ("exchange:11:kill", ""), id="in a dropped step"),
        (TWO_GPUS, ("", "exchange:5:kill")),
        (TWO_GPUS, ("", "update:5:freeze")),
        (TWO_GPUS, ("", "update:5:throw")),
    ],
    ids=lambda it: it if isinstance(it, str) else ",".join(it),
)
def test_a_fault_in_a_queued_step_changes_nothing(cluster, tmp_path, devices, faults):
    job = elastic_job(tmp_path, 2, checkpoint={"every_steps": 10})
    start(cluster, *faults, devices=devices)
    assert_undisturbed(cluster, complete(cluster, job))
    assert len(cluster.events(job, "RECOVERED")) == 1
    assert steps_loaded(cluster, job) == []


@pytest.mark.parametrize("fault", ["gather:5:kill", "exchange:5:throw", "update:5:throw"])
def test_shards_survive_a_fault(cluster, tmp_path, fault):
    job = elastic_job(tmp_path, 2, strategy=sharded(3))
    start(cluster, "", fault, devices=TWO_GPUS)
    assert_undisturbed(cluster, complete(cluster, job))
    assert steps_loaded(cluster, job) == []


def test_a_kill_among_queued_local_steps_changes_nothing(cluster, tmp_path):
    job = make_averaging_job(tmp_path, "fedavg", workers={"min": 1, "max": 2})
    start(cluster, "", "forward:7:kill", devices=TWO_GPUS)
    complete(cluster, job)
    assert cluster.unfired_faults() == []
    assert distance(job.weights(), averaging.train(job).weights) < TOLERANCE


def test_a_pause_and_a_join_fall_between_two_steps(cluster, tmp_path):
    job = make_endless_job(tmp_path, workers={"min": 1, "max": 2}, ordering={"sequential": {}})
    start(cluster, "", devices=THREE_GPUS)
    cluster.submit(job)
    cluster.await_progress(job)
    start(cluster, "")
    cluster.await_job(job, lambda status: len(status["workers"]) == 2, "the join")
    cluster.await_progress(job)
    cluster.finish(job)
    assert distance(job.weights(), reference.train(job).weights) < TOLERANCE


@pytest.mark.parametrize(("memory", "loaded"), [("1GiB", []), ("2KiB", [4])])
def test_the_donor_is_lost_while_a_worker_catches_up(cluster, tmp_path, memory, loaded):
    """The old state waits on the host. If that has no room, the job goes back to a checkpoint."""
    job = elastic_job(tmp_path, 2, checkpoint={"every_steps": 4})
    # Its steps are not queued, so the second worker ends exactly one behind.
    job.spec |= balancing.ordering("cd_grab")
    start(cluster, "heal:6:kill", "update:6:throw", flags=["--memory", memory])
    complete(cluster, job)
    assert cluster.unfired_faults() == []
    assert steps_loaded(cluster, job) == loaded
    assert distance(job.weights(), reference.train(job).weights) < TOLERANCE


def test_one_gpu_that_cannot_connect_frees_the_others_and_is_the_cause(cluster, tmp_path):
    job = elastic_job(tmp_path, 1)
    start(cluster, "connect:0:nccl", devices=THREE_GPUS)
    assert_undisturbed(cluster, complete(cluster, job))
    (recovery,) = messages(cluster, job, "RECOVERED")
    assert "NCCL: unhandled system error" in recovery


@pytest.mark.parametrize("fault", ["forward:5:ecc", "update:5:ecc"])
def test_a_hardware_fault_costs_its_worker_and_not_the_job(cluster, tmp_path, fault):
    case = models.mlp()
    job = case.job(tmp_path, workers={"min": 1, "max": 2})
    sound, ruined = start(cluster, "", fault, devices=TWO_GPUS)
    complete(cluster, job)
    assert (ruined.wait(), sound.alive) == (RESTART_ME, True)
    assert distance(job.weights(), eager.train(job, case.module).weights) < TOLERANCE
    assert any("cuda:0: uncorrectable ECC" in it for it in messages(cluster, job, "NOTICE"))


@pytest.mark.parametrize(
    "strategy", [{"ddp": {}}, sharded(3), {"local_sgd": {}}], ids=lambda it: next(iter(it))
)
def test_an_assert_on_one_of_a_workers_gpus_fails_the_job_at_once(cluster, tmp_path, strategy):
    job = models.out_of_range().job(tmp_path, strategy=strategy)
    (worker,) = start(cluster, "", devices=THREE_GPUS)
    cluster.submit(job)
    status = cluster.await_state(job, "FAILED")
    assert re.match(r"the model failed on cuda:\d: device-side assert", status["message"])
    assert status["generation"] == 1
    assert worker.wait() == RESTART_ME


def test_eval_and_predict_on_a_gpu_say_where_to_look_after_an_assert(cluster, tmp_path):
    def forward(net, x):
        return net.out(x).gather(1, x[:, :3].long().abs() // 100)

    case = Case(Net(forward, out=nn.Linear(7, 3)), models.floats(7))
    start(cluster, "")
    job = complete(cluster, case.job(tmp_path))

    def apply(command, data, *flags):
        program = [SIMULATED_WORKER.with_name("muster-worker"), command, job.output, data, *flags]
        return subprocess.run(program, capture_output=True, text=True, check=False)

    scored = json.loads(apply("eval", tmp_path / "test.safetensors", "--json").stdout)
    assert scored["loss"] == pytest.approx(job.summary()["validation"]["loss"], abs=TOLERANCE)
    rows = case.rows(40)
    rows["x"][3] = 1000
    save_file(rows, tmp_path / "bad.safetensors")
    for command in ("eval", "predict"):
        result = apply(command, tmp_path / "bad.safetensors")
        assert result.returncode == 1
        assert "device-side assert triggered; the usual cause" in result.stderr.splitlines()[-1]


def mostly_frozen(tmp_path, **fields):
    """16 MiB of frozen weights and 4 MiB of trained ones, in layers of 1 MiB."""
    layers = [nn.Linear(512, 512, bias=False).requires_grad_(it % 5 == 0) for it in range(20)]
    net = Net(lambda net, x: net.layers(x)[:, :3], layers=nn.Sequential(*layers))
    return Case(net, models.floats(512)).job(tmp_path, **fields)


def test_a_join_and_an_uneven_recovery_fit_where_training_does(cluster, tmp_path):
    """The job holds 33 MiB, and a second state would be 28 more."""
    job = mostly_frozen(tmp_path, workers={"min": 1, "max": 3}, max_steps=10**9)
    start(cluster, "", "update:3:throw", mib=42)
    cluster.submit(job)
    cluster.await_job(job, lambda status: status["step"] > 3, "the recovery")
    start(cluster, "", mib=42)
    cluster.await_job(job, lambda status: len(status["workers"]) == 3, "the join")
    cluster.await_progress(job)
    assert len(cluster.events(job, "RECOVERED")) == 1
    assert cluster.count_in_logs("out of memory") == 0


@pytest.mark.parametrize(
    "fields",
    [
        {"precision": "bfloat16", "compression": "bfloat16"},
        {"precision": "bfloat16", "strategy": sharded(3)},
        {"strategy": sharded(1), "compression": "bfloat16"},
        {"strategy": {"overlap": {}}, "period": {"steps": 2}, "precision": "bfloat16"},
    ],
    ids=["ddp", "stage 3", "stage 1", "overlap"],
)
def test_a_job_fits_a_gpu_that_has_just_its_estimate(cluster, tmp_path, fields):
    layers = [nn.Linear(512, 512, bias=False).requires_grad_(it % 3 > 0) for it in range(12)]
    net = Net(lambda net, x: net.layers(x)[:, :3], layers=nn.Sequential(*layers))
    job = Case(net, models.floats(512)).job(tmp_path, checkpoint={"every_steps": 4}, **fields)
    job.spec["data"]["partitions"] = 2
    (small,) = start(cluster, "", devices=TWO_GPUS, mib=8)
    needed = int(re.search(r"needs (\d+) MiB", cluster.refusal(job, "--wait"))[1])
    small.kill()
    cluster.await_pool(0)
    start(cluster, "", devices=TWO_GPUS, mib=math.ceil((needed + 0.5) * 32 / 31))
    complete(cluster, job)
    assert cluster.events(job, "RECOVERED") == []


def test_a_job_is_refused_for_its_bfloat16_copies_or_else_fits(cluster, tmp_path):
    job = mostly_frozen(tmp_path, max_steps=3)
    start(cluster, "", mib=40)
    refusal = cluster.refusal(job.variant("rounded", precision="bfloat16"), "--wait")
    assert "needs 44 MiB" in refusal
    assert "has 39 MiB free on a GPU" in refusal
    # Nothing of one job is left when the next is measured.
    for name in ("first", "second"):
        complete(cluster, job.variant(name))


@pytest.mark.parametrize(("memory", "last_step"), [("4MiB", 3), ("1GiB", 5)])
def test_a_host_without_room_for_a_copy_saves_in_the_foreground(tmp_path, memory, last_step):
    """The state has 6 MiB. Its write hangs, and so stops the steps only in the foreground."""
    job = make_job(tmp_path, (7, 512, 512, 512, 3), max_steps=5, checkpoint={"every_steps": 3})
    with GpuCluster(tmp_path, "--stall-timeout", "2s", "--heartbeat-timeout", "2s") as cluster:
        start(cluster, "checkpoint:3:hang", flags=["--memory", memory])
        cluster.submit(job)
        (loss,) = wait_for(lambda: cluster.events(job, "WORKER_LOST"), "the stall")
    assert loss["step"] == last_step


def test_a_host_that_cannot_hold_all_partitions_is_refused(cluster, tmp_path):
    job = make_job(tmp_path, (7, 512, 512, 3), strategy={"local_sgd": {}})
    job.spec["data"]["partitions"] = 8
    start(cluster, "", flags=["--memory", "8MiB"])
    assert "of the host's memory" in cluster.refusal(job, "--wait")
