"""Saving, resuming, and what happens to damaged checkpoints."""

import json
import os
import resource
import shlex
import shutil
import signal

import psutil
import pytest

from tests.harness.cluster import BIN, Cluster, Daemon, muster, wait_for
from tests.harness.jobs import TOLERANCE, distance, make_endless_job, make_job, write_rows


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.start_workers("", "", "")
        yield cluster


def run(cluster, job):
    """Returns what it said."""
    said = cluster.run("submit", job.write(), "--wait").stdout
    cluster.run("delete", job.name)
    return said


@pytest.fixture
def whole(cluster, tmp_path):
    """A finished run, with checkpoints at steps 12, 16 and 20."""
    job = make_job(tmp_path, workers={"min": 2}, checkpoint={"every_steps": 4})
    run(cluster, job)
    return job


def resumed(job, path, **changes):
    return job.variant("resumed", resume_from=str(path), **changes)


def test_only_the_newest_are_kept(whole):
    steps = [
        json.loads((path / "manifest.json").read_text())["counters"]["step"]
        for path in whole.checkpoints()
    ]
    assert steps == [12, 16, 20]
    assert len(list((whole.output / "checkpoints").iterdir())) == 3


def test_a_resumed_run_equals_an_uninterrupted_one_bit_for_bit(cluster, whole):
    job = resumed(whole, whole.checkpoints()[0])
    run(cluster, job)
    assert (job.output / "model.safetensors").read_bytes() == (
        whole.output / "model.safetensors"
    ).read_bytes()
    assert [line["loss"] for line in job.lines()] == [line["loss"] for line in whole.lines()[12:]]
    assert job.summary()["examples"] == whole.summary()["examples"]


@pytest.mark.parametrize("workers", [1, 3])
def test_resuming_on_another_number_of_workers(cluster, whole, workers):
    job = resumed(whole, whole.checkpoints()[0], workers={"min": workers})
    run(cluster, job)
    assert distance(job.weights(), whole.weights()) < TOLERANCE


def flip_last_byte(path):
    content = path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))


DAMAGE = {
    "no manifest": lambda folder: (folder / "manifest.json").unlink(),
    "torn manifest": lambda folder: os.truncate(folder / "manifest.json", 100),
    "edited manifest": lambda folder: (folder / "manifest.json").write_text(
        (folder / "manifest.json").read_text().replace('"updates": 20', '"updates": 21')
    ),
    "torn weights": lambda folder: os.truncate(folder / "model.safetensors", 400),
    "flipped bit": lambda folder: flip_last_byte(folder / "optimizer.safetensors"),
    "missing file": lambda folder: (folder / "optimizer.safetensors").unlink(),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_checkpoint_is_named_and_passed_over(cluster, whole, damage):
    newest = whole.checkpoints()[-1]
    DAMAGE[damage](newest)
    job = resumed(whole, whole.output / "checkpoints")
    said = run(cluster, job)
    assert f"passed over a checkpoint: {newest}" in said
    assert "loaded step 16" in said
    assert distance(job.weights(), whole.weights()) == 0

    refusal = cluster.refusal(resumed(whole, newest, output="named"), "--wait")
    assert f"resume_from: {newest}" in refusal


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"model": {"mlp": {"hidden": [14]}}}, "the model differs: the job has mlp 7-14-3"),
        (
            {"optimizer": {"sgd": {}}},
            "the optimizer differs: the job has sgd, but the checkpoint has adamw",
        ),
        ({"batch_size": 8}, "the order of rows differs: the job has batch_size 8"),
        ({"seed": 1}, "the order of rows differs"),
    ],
)
def test_another_run_is_refused_by_name(cluster, whole, changes, complaint):
    assert complaint in cluster.refusal(resumed(whole, whole.output, **changes), "--wait")


def test_changed_data_is_refused(cluster, whole, tmp_path):
    write_rows(tmp_path / "train.safetensors", 101, 7, 3, "cross_entropy", seed=9)
    assert "the data differs" in cluster.refusal(resumed(whole, whole.output), "--wait")


def test_an_unreadable_checkpoint_is_not_taken_for_a_damaged_one(cluster, whole):
    weights = whole.checkpoints()[-1] / "model.safetensors"
    weights.unlink()
    # Reading this at offset 0 gives EIO, even to root.
    weights.symlink_to("/proc/self/mem")
    message = cluster.refusal(resumed(whole, whole.output), "--wait")
    assert str(weights) in message
    assert "Input/output error" in message


def test_a_later_format_is_refused_and_not_passed_over(cluster, whole):
    manifest = whole.checkpoints()[-1] / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"format_version": 1', '"format_version": 3'))
    assert "needs a later release" in cluster.refusal(resumed(whole, whole.output), "--wait")


def test_going_back_in_place_abandons_the_later_checkpoints(cluster, whole):
    in_place = {"output": whole.name, "overwrite": True}
    run(cluster, resumed(whole, whole.checkpoints()[0], max_steps=14, **in_place))
    assert "loaded step 14" in run(cluster, resumed(whole, whole.output, **in_place))
    assert [line["step"] for line in whole.lines()] == list(range(1, 21))


def test_the_job_files_rate_wins(cluster, whole):
    job = resumed(whole, whole.output, max_steps=22)
    job.spec["optimizer"]["learning_rate"] = 0
    said = run(cluster, job)
    assert "the learning rate changes from the checkpoint's 0.01 to the job's 0" in said
    assert distance(job.weights(), whole.weights()) == 0


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_checkpoint_of_each_format_version_still_loads(cluster, tmp_path, version):
    folder = shutil.copytree(f"tests/stored/{version}", tmp_path / version)
    said = cluster.run(
        "submit",
        folder / "job.yaml",
        "--resume-from",
        folder / "checkpoint",
        "--set",
        "name=old",
        "--wait",
    ).stdout
    assert "loaded step 6" in said
    cluster.run(
        "submit", folder / "job.yaml", "--output", folder / "fresh", "--set", "name=new", "--wait"
    )
    for name in ("old", "new"):
        cluster.run("delete", name)
    old, new = (
        json.loads((folder / name / "summary.json").read_text()) for name in ("output", "fresh")
    )
    assert old["steps"] == new["steps"] == 12
    assert old["loss"] == pytest.approx(new["loss"], abs=TOLERANCE)


def test_a_full_disk_is_reported_and_harms_nothing(tmp_path):
    job = make_job(
        tmp_path, (100, 100, 3), max_steps=10**9, checkpoint={"every_steps": 0, "keep": 1}
    )
    with Cluster(tmp_path) as cluster:
        (worker,) = cluster.start_workers("")
        cluster.submit(job)
        cluster.await_progress(job)
        cluster.run("checkpoint", job.name)
        saved = job.checkpoints()
        # Room for the weights but not for the moments. The limit fails a write as a full disk does.
        process = psutil.Process(worker.process.pid)
        process.rlimit(resource.RLIMIT_FSIZE, (60_000, resource.RLIM_INFINITY))
        refusal = cluster.run("checkpoint", job.name, check=False)
        assert refusal.returncode == 1
        assert "the checkpoint failed" in refusal.stderr
        assert "File too large" in cluster.events(job, "NOTICE")[-1]["message"]
        assert list((job.output / "checkpoints").iterdir()) == saved

        cluster.await_progress(job)
        process.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
        cluster.run("cancel", job.name)
        assert (
            "loaded step"
            in cluster.run("submit", resumed(job, saved[0], max_steps=1).write(), "--wait").stdout
        )


def start_training(job, *flags):
    train = Daemon([BIN / "muster", "train", job.write(), *flags], job.folder / "train.log")
    wait_for(lambda: (job.output / "metrics.jsonl").exists() and job.lines(), "the first steps")
    return train, psutil.Process(train.process.pid).children()


def test_ctrl_c_saves_a_checkpoint_and_says_how_to_resume(tmp_path):
    folder = tmp_path / "it's here"
    folder.mkdir()
    job = make_endless_job(folder, log_every=1)
    train, children = start_training(job, "--workers", "2")
    address = train.await_log("its coordinator is at ")
    muster("update", job.name, "checkpoint.keep=5", "--coordinator", address)
    # One request often arrives as two signals.
    train.signal(signal.SIGINT)
    train.signal(signal.SIGHUP)
    assert train.wait() == 130
    assert [child for child in children if child.is_running()] == []

    steps = job.lines()[-1]["step"]
    assert f"saved step {steps}; to resume, run:" in train.log
    assert "--set checkpoint.keep=5" in train.log
    limit = ("--set", f"max_steps={steps + 50}")
    muster(*shlex.split(train.log.splitlines()[-1])[1:], *limit)
    uninterrupted = job.variant("uninterrupted")
    muster("train", uninterrupted.write(), "--workers", "2", *limit)
    assert distance(job.weights(), uninterrupted.weights()) == 0
    assert [line["loss"] for line in job.lines()] == [
        line["loss"] for line in uninterrupted.lines()
    ]


def test_muster_train_restarts_what_dies_and_takes_its_children_with_it(tmp_path):
    job = make_endless_job(tmp_path)
    train, children = start_training(job, "--workers", "2")
    try:
        next(child for child in children if "worker-1" in child.cmdline()).kill()
        train.await_log("worker worker-1 joined")
        next(child for child in children if "--state-dir" in child.cmdline()).kill()
        train.await_log("lost the coordinator")
        lines = len(job.lines())
        wait_for(lambda: len(job.lines()) > lines, "more steps")
        children = psutil.Process(train.process.pid).children()
    finally:
        train.kill()
    assert len(children) == 3
    wait_for(
        lambda: not any(c.is_running() and c.status() != psutil.STATUS_ZOMBIE for c in children),
        "the children",
    )
