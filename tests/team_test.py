"""A pool that a team shares: staging, sweeps, priorities, logs, and where the time goes."""

import json
import re

import pytest
import torch
from muster import export, pack
from safetensors.torch import save_file
from torch import nn

from tests.harness.cluster import Cluster
from tests.harness.jobs import TOLERANCE, distance, make_endless_job, make_job, sharded, write_rows
from tests.harness.models import Case, Net

pytest_plugins = ["tests.harness.fixtures", "tests.storage.s3"]


def files_in(folder):
    """A copy that is made again has another inode."""
    return {it: it.stat().st_ino for it in folder.glob("[0-9a-f]*/**/*") if it.is_file()}


def test_staged_files_are_copied_once_and_train_alike(pool, tmp_path):
    laptop, place = tmp_path / "laptop", tmp_path / "place"
    (laptop / "parts").mkdir(parents=True)
    job = make_job(laptop)
    for number in (2, 10):
        write_rows(laptop / f"parts/p{number}.safetensors", 40, 7, 3, "cross_entropy", number)
    (laptop / "parts/.secret").write_text("stays here")
    job.spec["data"]["train"] = ["parts", "parts/p1*"]
    expected = pool.run(job, "cpu").weights()
    path = laptop / "job.yaml"
    path.write_text(json.dumps(job.spec))

    with Cluster(tmp_path) as cluster:
        cluster.start_worker("w", flags=["--data-root", place, "--output-root", place / "runs"])
        cluster.run("submit", path, "--stage", place, "--validate-only")
        assert files_in(place) == {}
        assert "copied 5 of 5" in cluster.run("submit", path, "--stage", place, "--wait").stderr
        assert distance(type(job)(place / "runs", job.spec).weights(), expected) == 0
        copies = files_in(place)
        assert not [it for it in copies if it.name == ".secret"]

        (laptop / "test.safetensors").rename(laptop / "held.safetensors")
        again = [
            "submit",
            path,
            "--stage",
            place,
            f"--set=data.validation={laptop}/held.safetensors",
        ]
        (checkpoint,) = job.checkpoints()
        cluster.run(*again, "--set=name=renamed")
        assert files_in(place) == copies

        write_rows(laptop / "held.safetensors", 20, 7, 3, "cross_entropy", seed=9)
        cluster.run(*again, "--set=name=changed", "--wait")
        assert copies.items() < files_in(place).items()
        assert len(files_in(place)) == 6
        assert cluster.status(job.variant("changed"))["validation"]["examples"] == 20

        more = ["--set=name=resumed", "--set=max_steps=25", f"--resume-from={checkpoint.parent}"]
        assert "step 20: started" in cluster.run(*again, *more, "--wait").stdout


def test_a_module_with_two_graphs_is_staged_in_s3(s3, tmp_path):
    module = Net(lambda net, x: net.out(x) * (1 if net.training else 2), out=nn.Linear(3, 1))
    export(module, torch.ones(4, 3), tmp_path / "model.pt2")
    pack(tmp_path / "rows.safetensors", x=torch.randn(40, 3), y=torch.randn(40, 1))
    spec = {
        "model": {"exported": {"path": "model.pt2"}},
        "loss": "mse",
        "data": {"train": "rows.safetensors", "validation_fraction": 0.2},
    }
    (tmp_path / "job.yaml").write_text(json.dumps(spec))
    place = s3.new_prefix()
    with Cluster(tmp_path) as cluster:
        cluster.start_worker("w", flags=["--output-root", place])
        submit = ["submit", tmp_path / "job.yaml", "--stage", place, "--wait"]
        assert "copied 3 of 3" in cluster.run(*submit).stderr
        assert "copied 0 of 3" in cluster.run(*submit, "--set=name=again").stderr
    assert "runs/again/summary.json" in s3.names(place)


def test_a_sweep_queues_each_combination_and_compare_ranks_them(pool, tmp_path):
    cluster = pool.cluster("cpu")
    job = make_job(tmp_path, name="grid", model={"mlp": {"hidden": [4]}})
    sweeps = ["--sweep=optimizer.learning_rate=0.001,0.3", "--sweep=model.mlp.hidden=[4],[8,8]"]
    printed = cluster.run("submit", job.write(), *sweeps, "--wait").stdout
    names = [f"grid-{number}" for number in range(1, 5)]
    table = cluster.run("compare", *names).stdout
    assert printed.endswith(table)

    grid = [(rate, hidden) for rate in (0.001, 0.3) for hidden in ([4], [8, 8])]
    expected = []
    for name, (rate, hidden) in zip(names, grid, strict=True):
        lines = job.variant(name, output=f"grid/{name}").lines("validation.jsonl")
        best = min(lines, key=lambda line: line["loss"])
        expected.append((best["loss"], name, best["step"], rate, hidden))
    compared = json.loads(cluster.run("compare", *names, "--json").stdout)["jobs"]
    assert [
        (
            it["best_validation"]["loss"],
            it["name"],
            it["best_validation"]["step"],
            it["settings"].pop("optimizer.learning_rate"),
            it["settings"].pop("model.mlp.hidden"),
        )
        for it in compared
    ] == sorted(expected)
    assert [it["settings"] for it in compared] == [{}] * 4
    heading, *rows = map(str.split, table.splitlines())
    assert heading[-4:] == ["LOSS", "ACCURACY", "model.mlp.hidden", "optimizer.learning_rate"]
    assert [row[0] for row in rows] == [it["name"] for it in compared]


@pytest.mark.parametrize(
    ("sweeps", "message"),
    [
        (["batch_size=8,0"], "with batch_size=0: "),
        (["seed=1,,2"], "seed: has no value"),
        (["seed=1", "seed=2"], "is swept twice"),
        (["output=a,b"], "cannot be swept"),
        ([f"{key}={','.join('123456789' * 4)}" for key in ("seed", "epochs")], "than 1000 jobs"),
    ],
)
def test_a_wrong_sweep_queues_nothing(pool, tmp_path, sweeps, message):
    cluster = pool.cluster("cpu")
    job = make_job(tmp_path, name="wrong")
    assert message in cluster.refusal(job, *(f"--sweep={it}" for it in sweeps))
    assert "wrong" not in cluster.run("list").stdout


@pytest.mark.parametrize(
    ("fields", "taken"),
    [
        ({"workers": {"min": 2}}, "all workers"),
        ({"workers": {"min": 1, "max": 2}}, "w1"),
        ({"workers": {"min": 2}, "strategy": sharded()}, "all workers"),
        ({"workers": {"min": 2}, "strategy": {"diloco": {}}, "data.partitions": 2}, "all workers"),
    ],
    ids=["whole", "spare", "sharded", "averaging"],
)
def test_a_preempted_job_goes_on_with_nothing_lost(pool, tmp_path, fields, taken):
    cluster = pool.cluster("cpu cpu")
    low = make_endless_job(
        tmp_path, name=f"low-{tmp_path.name[-8:]}", checkpoint={"every_steps": 0}
    )
    low.spec["data"]["partitions"] = fields.get("data.partitions", 1)
    low.spec |= {key: value for key, value in fields.items() if "." not in key}
    cluster.await_pool(2)
    cluster.submit(low)
    cluster.await_job(low, lambda it: it["step"] > 0 and len(it["workers"]) == 2, "two workers")
    high = low.variant(f"high-{low.name}", max_steps=10, workers={}, strategy="ddp")
    cluster.run("submit", high.write(), "--priority=1", "--wait")

    (event,) = cluster.events(low, "PREEMPTED")
    assert event["message"] == f"job {high.name}, of priority 1, takes {taken}"
    cluster.await_job(low, lambda it: len(it["workers"]) == 2 and not it["message"], "its workers")
    cluster.finish(low)
    assert cluster.events(low, "RECOVERED") == []
    steps = [line["step"] for line in low.lines()]
    assert steps == list(range(10, steps[-1] + 1, 10))
    calm = pool.run(low.variant("calm"), "cpu cpu")
    assert distance(low.weights(), calm.weights()) < TOLERANCE


@pytest.mark.parametrize(
    ("strategy", "place"),
    [("ddp", "in step 2, in row 29"), ("local_sgd", "in step 2 of partition 1, in rows 17, 19,")],
)
def test_a_models_failure_names_the_worker_and_rows_and_stays_in_the_log(tmp_path, strategy, place):
    # The model's own arithmetic hides the bad index from the check of the data.
    net = Net(lambda net, x: net.table((x[:, 0] * 2).long()), table=nn.Embedding(5, 3))
    case = Case(net, lambda count: {"x": torch.ones(count, 2), "y": torch.arange(count) % 3})
    job, rows = case.job(tmp_path), case.rows(32)
    rows["x"][29] = 50
    save_file(rows, tmp_path / "train.safetensors")
    job.spec |= {"batch_size": 16, "ordering": "sequential", "strategy": strategy}
    job.spec["data"] = {"train": "train.safetensors"}
    job.spec["workers"] = {"min": 2}
    with Cluster(tmp_path) as cluster:
        for name in ("a", "b"):
            cluster.start_worker(name, flags=["--quiet"])
        cluster.submit(job)
        message = cluster.await_state(job, "FAILED")["message"]
        assert re.fullmatch(rf"the model failed at .*; {place}.* \(on worker b\)", message)

        log = cluster.run("logs", job.name).stdout
        assert f"a, step 0: serving job {job.name}\n" in log
        assert re.search(rf"INFO +b, step \d: generation 1 broke: the model failed .*{place}", log)
        assert re.search(r"EVENT +step \d: failed: the model failed", log)
        cluster.coordinator.kill()
        cluster.start_coordinator()
        assert cluster.run("logs", job.name).stdout == log
        cluster.run("delete", job.name)
        assert list((tmp_path / "state/logs").iterdir()) == []


def test_status_shows_the_time_and_that_two_workers_slow_a_tiny_model(pool, tmp_path):
    cluster = pool.cluster("cpu cpu")
    job = make_endless_job(tmp_path, name="tiny", workers={"min": 2})
    cluster.submit(job)
    cluster.await_job(job, lambda status: status["advice"], "advice")
    text = cluster.run("status", job.name).stdout
    assert re.search(r"advice +more workers are making this job slower: .* use 1,", text)
    shares = re.findall(r"(\d+)%", re.search(r"^time +data .*communication.*", text, re.M)[0])
    assert sum(map(int, shares)) == pytest.approx(100, abs=2)
    assert re.search(r"^goodput +\d+\.\d%$", text, re.M)
    cluster.run("update", job.name, "workers.min=1", "workers.max=1")
    cluster.await_progress(job)
    assert cluster.status(job)["advice"] == ""
    cluster.run("cancel", job.name)


def test_goodput_leaves_out_a_rollback_and_the_wait_for_a_worker(cluster, tmp_path):
    job = make_endless_job(tmp_path, checkpoint={"every_steps": 0}, log_every=1)
    (worker,) = cluster.start_workers("")
    cluster.submit(job)
    cluster.await_progress(job, 600)
    first_time = job.lines()[0]["time"]
    worker.kill()
    cluster.run("update", job.name, "max_steps=600")
    cluster.start_worker("second")
    cluster.await_state(job)
    summary, lines = job.summary(), job.lines()
    assert lines[0]["time"] > first_time
    expected = summary["train_seconds"] / (lines[-1]["time"] - first_time)
    # The lines' times leave out the first step, and a report takes a while to arrive.
    assert summary["goodput"] == pytest.approx(expected, rel=0.3)
    assert summary["goodput"] < 0.5
