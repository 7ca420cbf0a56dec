"""Workers fail at exact places, and the result is that of an undisturbed run."""

import signal

import pytest

from tests.harness import reference
from tests.harness.cluster import wait_for
from tests.harness.faults import (
    assert_undisturbed,
    elastic_job,
    messages,
    steps_loaded,
    together,
)
from tests.harness.jobs import TOLERANCE, distance, make_endless_job, make_job

pytest_plugins = ["tests.harness.fixtures"]


@pytest.mark.parametrize(
    ("faults", "survivors"),
    [
        pytest.param(("", "forward:5:kill", ""), 2, id="in forward"),
        pytest.param(("forward:5:kill", "", ""), 2, id="the first worker"),
        pytest.param(("", "", "exchange:5:kill"), 2, id="in the collective"),
        pytest.param(("", "update:5:kill", ""), 2, id="after the collective"),
        pytest.param(
            ("update:5:throw", "update:5:kill", ""), 2, id="one survivor has applied the step"
        ),
        pytest.param(("", "update:5:throw", ""), 3, id="an error that kills nobody"),
        pytest.param(("", "exchange:5:freeze", ""), 2, id="frozen"),
        pytest.param(("forward:5:hang", "", ""), 2, id="stuck behind a live heartbeat"),
        pytest.param(("", "validate:7:kill", ""), 2, id="in validation"),
        pytest.param(("", "connect:0:kill", ""), 2, id="while connecting"),
        pytest.param(("", "forward:5:kill", "connect:4:freeze"), 1, id="frozen while regrouping"),
        pytest.param(("", "heal:0:kill", ""), 2, id="while being healed"),
        pytest.param(("heal:0:kill", "", ""), 2, id="the only donor"),
        pytest.param(("heal:5:kill", "update:5:throw", ""), 2, id="one of two donors"),
        pytest.param(
            ("heal:5:kill", "update:5:throw", "update:5:throw"),
            2,
            id="the only holder of the newest step",
        ),
        pytest.param(("exchange:5:kill", "", "forward:5:kill"), 1, id="two at once"),
        pytest.param(
            ("exchange:5:freeze", "forward:5:kill", ""), 1, id="a kill and a freeze at once"
        ),
        pytest.param(("checkpoint:10:kill", "exchange:15:freeze", ""), 1, id="in a checkpoint"),
        pytest.param(("result:20:kill", "", ""), 3, id="while saving the model"),
    ],
)
def test_a_scripted_fault_changes_nothing(cluster, tmp_path, faults, survivors):
    job = elastic_job(tmp_path, 3, checkpoint={"every_steps": 5})
    cluster.start_workers(*together(faults))
    cluster.submit(job)
    cluster.await_state(job)

    assert_undisturbed(cluster, job)
    assert job.lines()[-1]["workers"] == survivors
    losses = sum(
        f":{action}" in script for script in faults for action in ("kill", "freeze", "hang")
    )
    assert len(cluster.events(job, "WORKER_LOST")) == losses
    # No survivor went back to a file, and no half-written checkpoint is left.
    assert steps_loaded(cluster, job) == []
    assert sorted((job.output / "checkpoints").iterdir()) == job.checkpoints()


@pytest.mark.parametrize("action", ["kill_soon", "freeze_soon"])
def test_a_fault_in_the_middle_of_a_large_message(cluster, tmp_path, action):
    optimizer = {"learning_rate": 0.01, "sgd": {}}
    job = elastic_job(tmp_path, 2, widths=(2000, 4000), loss="mse", optimizer=optimizer)
    cluster.start_workers("", f"exchange:3:{action}")
    cluster.submit(job)
    cluster.await_state(job)
    assert_undisturbed(cluster, job)
    assert job.lines()[-1]["workers"] == 1


def test_at_most_one_step_is_redone(cluster, tmp_path):
    job = elastic_job(tmp_path, 2)
    cluster.start_workers("", "exchange:9:kill")
    cluster.submit(job)
    cluster.await_state(job)
    (recovered,) = cluster.events(job, "RECOVERED")
    assert recovered["step"] == 8
    assert "lost worker w1: its connection closed" in recovered["message"]
    assert [line["workers"] for line in job.lines()] == [2] * 8 + [1] * 12


def test_a_worker_with_two_devices_survives_its_peer(cluster, tmp_path):
    job = elastic_job(tmp_path, 2)
    cluster.start_worker("a", "cpu,cpu", faults="forward:12:throw")
    cluster.start_worker("b", "cpu,cpu", faults="exchange:5:kill")
    cluster.await_pool(2)
    cluster.submit(job)
    cluster.await_state(job)
    assert_undisturbed(cluster, job)


def test_below_min_the_job_waits_and_a_newcomer_copies_the_state(cluster, tmp_path):
    job = make_job(tmp_path, workers={"min": 2}, record_order=True)
    cluster.start_workers("", "forward:10:kill")
    cluster.submit(job)
    status = cluster.await_job(job, lambda status: "lost worker" in status["message"], "the wait")
    assert (
        status["message"] == "waiting for workers: 1 of 2 (lost worker w1: its connection closed)"
    )
    assert (status["state"], status["step"]) == ("RUNNING", 9)

    cluster.start_worker("a-newcomer", "cpu,cpu")
    cluster.await_state(job)
    assert_undisturbed(cluster, job)
    assert [
        (event["step"], event["message"]) for event in cluster.events(job, "WORKER_JOINED")
    ] == [(9, "worker a-newcomer joined")]


def test_a_thawed_worker_comes_back_empty(cluster, tmp_path):
    job = make_job(tmp_path, workers={"min": 2}, record_order=True)
    workers = cluster.start_workers("update:5:freeze", "")
    cluster.submit(job)
    cluster.await_job(
        job, lambda status: "lost worker w0: silent for" in status["message"], "the loss"
    )
    workers[0].signal(signal.SIGCONT)
    cluster.await_state(job)
    assert_undisturbed(cluster, job)
    assert messages(cluster, job, "WORKER_JOINED") == ["worker w0 joined"]


def test_what_a_dropped_worker_writes_does_not_count(cluster, tmp_path):
    job = elastic_job(tmp_path, 2)
    workers = cluster.start_workers("result:20:freeze", "")
    cluster.submit(job)
    cluster.await_state(job)
    model = job.output / "model.safetensors"
    published = (model.stat().st_mtime_ns, sorted(job.output.rglob("*")))

    workers[0].signal(signal.SIGCONT)
    wait_for(
        lambda: [worker["state"] for worker in cluster.pool()] == ["IDLE"] * 2, "the thawed worker"
    )
    assert (model.stat().st_mtime_ns, sorted(job.output.rglob("*"))) == published
    assert_undisturbed(cluster, job)


def test_when_every_worker_dies_the_job_resumes_from_its_checkpoint(cluster, tmp_path):
    job = elastic_job(tmp_path, 2, checkpoint={"every_steps": 10})
    workers = cluster.start_workers("forward:17:hang", "forward:17:hang")
    cluster.submit(job)
    cluster.await_job(job, lambda status: status.get("checkpoint"), "the checkpoint")
    wait_for(lambda: not cluster.unfired_faults(), "step 17")
    for worker in workers:
        worker.kill()

    cluster.start_worker("fresh")
    cluster.await_state(job)
    assert_undisturbed(cluster, job)
    assert cluster.events(job, "RECOVERED")[-1]["step"] == 10


def test_sigterm_leaves_at_a_step_boundary(cluster, tmp_path):
    job = make_endless_job(tmp_path, workers={"min": 1, "max": 2}, ordering={"sequential": {}})
    workers = cluster.start_workers("forward:40:term", "")
    cluster.submit(job)
    assert workers[0].wait() == 0
    cluster.finish(job)
    assert distance(job.weights(), reference.train(job).weights) < TOLERANCE
    assert messages(cluster, job, "WORKER_DRAINED") == ["worker w0 left: drained"]
    assert cluster.events(job, "RECOVERED") + cluster.events(job, "WORKER_LOST") == []


def test_the_last_worker_leaves_a_checkpoint_when_it_is_drained(cluster, tmp_path):
    job = make_job(tmp_path, max_steps=10**9)
    (worker,) = cluster.start_workers("")
    cluster.submit(job)
    cluster.await_progress(job)
    cluster.run("drain", "w0")
    assert worker.wait() == 0
    status = cluster.status(job)
    assert status["checkpoint"]["step"] == status["step"] == job.lines()[-1]["step"]

    cluster.start_worker("next")
    cluster.await_progress(job)
    assert [event["step"] for event in cluster.events(job, "WORKER_JOINED")] == [status["step"]]


def test_a_fault_that_always_returns_fails_the_job_but_not_the_worker(cluster, tmp_path):
    job = elastic_job(tmp_path, 1)
    cluster.start_workers(",".join(["forward:1:throw"] * 5))
    cluster.submit(job)
    status = cluster.await_state(job, "FAILED")
    assert status["message"] == "gave up after 5 tries without a step: worker w0: a scripted error"
    cluster.run("submit", job.variant("next").write(), "--wait")


def test_a_newcomer_with_other_data_is_turned_away(cluster, tmp_path):
    job = make_endless_job(tmp_path, workers={"min": 1, "max": 2})
    cluster.start_workers("")
    cluster.submit(job)
    cluster.await_progress(job)
    # A new file under the old name: the running worker keeps its map of the old one.
    (tmp_path / "train.safetensors").unlink()
    make_job(tmp_path, (7, 3), rows=1000, loss="mse")

    cluster.start_worker("late")
    (loss,) = wait_for(lambda: messages(cluster, job, "WORKER_LOST"), "the refusal")
    assert "the data differs: worker late has 1000 training rows" in loss
    assert cluster.await_progress(job)["workers"] == ["w0"]


def test_the_younger_of_two_jobs_short_of_workers_saves_and_gives_way(cluster, tmp_path):
    older = make_endless_job(tmp_path, workers={"min": 2})
    younger = older.variant("younger")
    workers = cluster.start_workers("", "", "", "")
    for job in (older, younger):
        cluster.submit(job)
        cluster.await_progress(job)
    workers[0].kill()
    workers[2].kill()
    wait_for(lambda: cluster.events(older, "RECOVERED"), "the older job")
    cluster.finish(older)
    (recovered,) = wait_for(lambda: cluster.events(younger, "RECOVERED"), "the younger job")
    assert recovered["step"] == cluster.events(younger, "WORKER_DRAINED")[0]["step"] > 0


def test_a_checkpoint_that_recovery_passes_over_is_kept(cluster, tmp_path):
    job = make_endless_job(tmp_path, checkpoint={"every_steps": 0})
    (worker,) = cluster.start_workers("")
    cluster.submit(job)
    cluster.await_progress(job)
    cluster.run("checkpoint", job.name)
    cluster.await_progress(job)
    worker.kill()
    (saved,) = job.checkpoints()
    assert (
        f"its newest checkpoint is {saved}"
        in cluster.run("checkpoint", job.name, check=False).stderr
    )
    (saved / "optimizer.safetensors").rename(tmp_path / "away")

    cluster.start_worker("next")
    assert wait_for(lambda: cluster.events(job, "RECOVERED"), "the recovery")[0]["step"] == 0
    (tmp_path / "away").rename(saved / "optimizer.safetensors")
    cluster.run("cancel", job.name)
    rescue = job.variant("rescue", resume_from=str(saved), max_steps=1)
    assert "loaded step" in cluster.run("submit", rescue.write(), "--wait").stdout


def test_a_built_in_model_that_kills_its_workers_fails_with_the_likely_cause(cluster, tmp_path):
    job = make_job(tmp_path, checkpoint={"every_steps": 0})
    cluster.start_workers(*["forward:1:kill"] * 4)
    cluster.submit(job)
    message = cluster.await_state(job, "FAILED")["message"]
    assert message.startswith("gave up after 3 tries that lost a worker at step 0")
    assert "run out of memory" in message


def test_losses_in_one_step_that_a_survivor_covers_are_no_crashes(cluster, tmp_path):
    job = elastic_job(tmp_path, 4, max_crashes=1)
    cluster.start_workers("forward:5:kill", "exchange:5:kill", "exchange:5:kill", "")
    cluster.submit(job)
    cluster.await_state(job)
    assert len(messages(cluster, job, "WORKER_LOST")) == 3
    assert distance(job.weights(), reference.train(job).weights) < TOLERANCE


def test_a_job_saves_its_state_before_it_gives_up(cluster, tmp_path):
    job = make_job(tmp_path)
    cluster.start_workers(",".join(["forward:6:throw"] * 9))
    cluster.submit(job)
    assert cluster.await_state(job, "FAILED")["checkpoint"]["step"] == 5
