"""Pausing, updating and reading a running job."""

import json

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from tests.harness import reference
from tests.harness.cluster import Cluster, muster, wait_for
from tests.harness.jobs import TOLERANCE, distance, make_endless_job, make_job


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path) as cluster:
        cluster.start_workers("", "")
        yield cluster


@pytest.fixture
def job(cluster, tmp_path):
    job = make_endless_job(tmp_path, workers={"min": 2}, ordering={"sequential": {}}, log_every=1)
    cluster.submit(job)
    cluster.await_progress(job)
    return job


def roll_back(cluster, job, to_before):
    """Loses every process, so that the job goes back to a checkpoint before that step."""
    for daemon in cluster.daemons:
        daemon.kill()
    cluster.start_coordinator()
    cluster.start_workers("", "")
    (recovered,) = wait_for(lambda: cluster.events(job, "RECOVERED"), "the rollback")
    assert recovered["step"] < to_before


def update(cluster, job, *settings):
    """Returns the step from which the settings hold."""
    said = cluster.run("update", job.name, *settings).stdout
    step = cluster.events(job, "UPDATED")[-1]["step"]
    assert said == f"step {step}: set {', '.join(settings)}\n"
    return step


def test_a_pause_holds_the_job_at_one_step(cluster, job):
    assert "is PAUSED at step" in cluster.run("pause", job.name).stdout
    status = cluster.await_job(
        job, lambda status: status.get("checkpoint", {}).get("step") == status["step"], "a save"
    )
    assert [event["step"] for event in cluster.events(job, "PAUSED")] == [status["step"]]
    assert job.lines()[-1]["step"] == status["step"]
    assert status["workers"] == ["w0", "w1"]
    cluster.run("resume", job.name)
    cluster.await_progress(job)
    assert [event["step"] for event in cluster.events(job, "RESUMED")] == [status["step"]]


def test_a_new_rate_applies_everywhere_from_the_recorded_step_and_survives_a_rollback(cluster, job):
    cluster.run("update", job.name, "checkpoint.every_steps=0")
    cluster.run("checkpoint", job.name)
    cluster.await_progress(job, 20)
    said = cluster.run("update", job.name, "optimizer.learning_rate=0.002").stdout
    change = cluster.events(job, "UPDATED")[-1]
    assert said == f"step {change['step']}: set optimizer.learning_rate=0.002\n"
    cluster.await_progress(job, 20)
    roll_back(cluster, job, change["step"])
    cluster.await_job(job, lambda status: status["step"] > change["step"], "the replay")
    steps = cluster.finish(job)["step"]
    assert (
        distance(job.weights(), reference.train(job, {change["step"]: 0.002}).weights) < TOLERANCE
    )
    assert [line["learning_rate"] for line in job.lines()] == [0.01] * change["step"] + [0.002] * (
        steps - change["step"]
    )


def test_decay_and_clipping_apply_from_the_recorded_steps_and_survive_a_rollback(cluster, job):
    cluster.run("update", job.name, "checkpoint.every_steps=0")
    cluster.run("checkpoint", job.name)
    cluster.await_progress(job, 20)
    first = update(cluster, job, "optimizer.clip_norm=0.5", "optimizer.sgd.weight_decay=0.5")
    cluster.await_progress(job, 20)
    second = update(cluster, job, "optimizer.clip_norm=null", "optimizer.sgd.weight_decay=0.25")
    roll_back(cluster, job, first)
    cluster.await_job(job, lambda status: status["step"] > second, "the replay")
    steps = cluster.finish(job)["step"]

    decays, norms = {first: 0.5, second: 0.25}, {first: 0.5, second: None}
    expected = reference.train(job, decays=decays, clip_norms=norms)
    # The weights of this model forget their past, and its losses do not.
    losses = [line["loss"] for line in job.lines()]
    np.testing.assert_allclose(losses, expected.losses, rtol=0, atol=TOLERANCE)
    assert distance(job.weights(), expected.weights) < TOLERANCE
    clipped = [line["step"] for line in job.lines() if "gradient_norm" in line]
    assert clipped == list(range(first + 1, second + 1))
    assert len(losses) == steps


def test_a_cooldown_takes_the_rate_from_where_it_is_to_zero(cluster, tmp_path):
    job = make_endless_job(tmp_path, workers={"min": 2}, ordering={"sequential": {}}, log_every=1)
    job.spec |= {"max_steps": 10**6, "checkpoint": {"every_steps": 0}}
    job.spec["optimizer"]["schedule"] = {"linear": {}}
    cluster.submit(job)
    cluster.await_progress(job, 20)
    said = cluster.run("cooldown", job.name, "--steps", 40).stdout
    start = cluster.events(job, "UPDATED")[-1]["step"]
    assert said == f"step {start}: cooling down until step {start + 40}\n"
    status = cluster.await_state(job)
    assert status["step"] == status["progress"]["total_steps"] == start + 40

    rates = [0.01 * (1 - done / 10**6) for done in range(start + 1)]
    rates += [rates[-1] * (1 - done / 40) for done in range(1, 40)]
    assert [line["learning_rate"] for line in job.lines()] == pytest.approx(rates, rel=1e-12)
    expected = reference.train(job.variant("short", max_steps=start + 40), dict(enumerate(rates)))
    assert distance(job.weights(), expected.weights) < TOLERANCE


def test_a_cooldown_from_a_rate_of_zero_is_refused(cluster, tmp_path):
    job = make_job(tmp_path)
    job.spec["optimizer"]["schedule"] = {"warmup_steps": 2, "cooldown": {"steps": 3}}
    assert "rate after step 0 is 0" in cluster.refusal(job, "--wait")


def test_a_cooldown_keeps_its_start_through_a_rollback(cluster, job):
    cluster.run("update", job.name, "checkpoint.every_steps=0")
    cluster.run("checkpoint", job.name)
    cluster.await_progress(job, 20)
    cluster.run("cooldown", job.name, "--steps", 10**6)
    start = cluster.events(job, "UPDATED")[-1]["step"]
    again = cluster.run("cooldown", job.name, "--steps", 5, check=False)
    assert f"already has a cooldown, which ends at step {start + 10**6}" in again.stderr
    roll_back(cluster, job, start)
    wait_for(lambda: job.last_line().get("step", 0) > start + 20, "the replay")
    rates = [0.01] * start + [0.01 * (1 - done / 10**6) for done in range(20)]
    logged = [line["learning_rate"] for line in job.lines()[: start + 20]]
    assert logged == pytest.approx(rates, rel=1e-12)


@pytest.mark.parametrize("strategy", ["ddp", "diloco"])
def test_a_resumed_job_cools_down_from_its_checkpoint_and_past_its_limit(
    cluster, tmp_path, strategy
):
    first = make_job(tmp_path, strategy={strategy: {}}, max_steps=16)
    cluster.run("submit", first.write(), "--wait")
    rest = first.variant("rest", resume_from=str(first.checkpoints()[-1]))
    cluster.run("submit", rest.write(), "--set", "optimizer.schedule.cooldown.steps=10", "--wait")
    rates = {line["step"]: line["learning_rate"] for line in rest.lines()}
    assert rates == pytest.approx({17 + done: 0.01 * (1 - done / 10) for done in range(10)})


def test_wsd_warms_up_holds_and_falls(cluster, tmp_path):
    job = make_job(tmp_path, ordering={"sequential": {}}, max_steps=30)
    job.spec["optimizer"]["schedule"] = {"warmup_fraction": 0.1, "wsd": {"decay_steps": 4}}
    cluster.run("submit", job.write(), "--wait")
    rates = [0.01 * it for it in (0, 1 / 3, 2 / 3, *[1] * 24, 0.75, 0.5, 0.25)]
    assert [line["learning_rate"] for line in job.lines()] == pytest.approx(rates)
    assert distance(job.weights(), reference.train(job, dict(enumerate(rates))).weights) < TOLERANCE


def test_the_worker_range_shrinks_and_grows(cluster, job):
    cluster.run("update", job.name, "workers.min=1", "workers.max=1")
    assert cluster.await_progress(job)["workers"] == ["w0"]
    cluster.run("update", job.name, "workers.max=2")
    wait_for(lambda: cluster.events(job, "WORKER_JOINED"), "the join")
    cluster.run("update", job.name, "workers={min: 3, max: 3}")
    assert cluster.status(job)["message"] == "waiting for workers: 2 of 3"
    cluster.run("update", job.name, "workers.min=2")
    cluster.finish(job)
    assert distance(job.weights(), reference.train(job).weights) < TOLERANCE


def test_a_limit_that_is_already_passed_ends_the_job(cluster, job):
    cluster.await_progress(job, 100)
    cluster.run("update", job.name, "epochs=1")
    assert cluster.await_state(job)["step"] == cluster.events(job, "UPDATED")[0]["step"]


WRONG_UPDATES = {
    "batch_size=8": "batch_size: cannot be changed in a job; these can: optimizer.learning_rate",
    "optimizer.learning_rate=-1": "optimizer.learning_rate",
    "max_steps=null": "the job would have no limit",
    "workers.max=1": "workers.max",
    "optimizer.learning_rte=1": "learning_rate",
}


def test_a_wrong_update_changes_nothing(cluster, job):
    before = cluster.status(job)
    for setting, complaint in WRONG_UPDATES.items():
        refusal = cluster.run("update", job.name, setting, check=False)
        assert refusal.returncode == 1, setting
        assert complaint in refusal.stderr
        after = cluster.status(job)
        assert (after["spec"], after["generation"]) == (before["spec"], 1), setting


def test_fetch_gives_the_weights_of_one_step(cluster, job, tmp_path):
    path = tmp_path / "now.safetensors"
    cluster.run("fetch", job.name, path)
    with safe_open(path, "numpy") as file:
        step = int(file.metadata()["step"])
    assert (
        distance(load_file(path), reference.train(job.variant("then", max_steps=step)).weights)
        < TOLERANCE
    )
    assert cluster.status(job)["generation"] == 1
    assert (
        "exists; replace it with --overwrite"
        in cluster.run("fetch", job.name, path, check=False).stderr
    )


def test_fetch_streams_a_finished_model_of_many_chunks(cluster, tmp_path):
    job = make_job(tmp_path, (700, 900, 3), max_steps=2)
    cluster.run("submit", job.write(), "--wait")
    cluster.run("fetch", job.name, tmp_path / "final.safetensors")
    assert distance(load_file(tmp_path / "final.safetensors"), job.weights()) == 0

    cluster.run("submit", job.variant("usurper", output=job.name, overwrite=True).write(), "--wait")
    refusal = cluster.run("fetch", job.name, tmp_path / "other.safetensors", check=False)
    assert "is no longer in" in refusal.stderr
    assert list(tmp_path.glob("other*")) == []


def test_all_devices_skip_a_step_whose_gradient_is_not_finite(cluster, tmp_path):
    job = make_job(tmp_path, loss="mse", workers={"min": 2}, ordering={"sequential": {}})
    rows = load_file(tmp_path / "train.safetensors")
    rows["x"][42] = np.float32(1e30)
    save_file(rows, tmp_path / "train.safetensors")
    cluster.run("submit", job.write(), "--wait")

    assert distance(job.weights(), reference.train(job).weights) < TOLERANCE
    assert [(line["step"], line["loss"]) for line in job.lines() if line.get("skipped")] == [
        (3, None),
        (10, None),
        (17, None),
    ]
    assert job.summary()["skipped_steps"] == 3
    assert cluster.events(job, "NOTICE")[0]["message"] == (
        "skipped step 3: the gradient was not finite on worker w1, in rows 42"
    )


def test_too_many_skipped_steps_in_a_row_fail_the_job(tmp_path):
    job = make_job(
        tmp_path, loss="mse", optimizer={"learning_rate": 1e20, "sgd": {}}, max_skipped_steps=4
    )
    result = muster("train", job.write(), "--devices", "cpu,cpu", check=False)
    assert result.returncode == 1
    assert "4 steps in a row, up to step 5, had a gradient that was not finite" in result.stderr
    assert [json.dumps(line["loss"]) for line in job.lines()[1:]] == ["null"] * 4
    assert not (job.output / "model.safetensors").exists()


def test_a_job_does_not_succeed_with_infinite_weights(tmp_path):
    job = make_job(
        tmp_path,
        loss="mse",
        optimizer={"learning_rate": 1e30, "sgd": {"weight_decay": 1e30}},
        max_steps=1,
    )
    assert "training diverged" in muster("train", job.write(), check=False).stderr
    assert not (job.output / "model.safetensors").exists()


def test_two_live_jobs_cannot_share_an_output(job):
    (job.folder / "link").symlink_to(job.output)
    rival = job.variant("rival", output="link", overwrite=True, workers={})
    assert "another job is using" in muster("train", rival.write(), check=False).stderr
    assert job.lines()[0]["step"] == 1
