"""Private data: sites that reach only the coordinator, against the same files on a shared disk."""

import json
import os
import signal
import subprocess

import numpy as np
import pytest
import torch
from muster import export
from safetensors.torch import load_file, save_file

from tests.harness import models
from tests.harness.cluster import PATIENCE, Cluster, muster, wait_for
from tests.harness.faults import steps_loaded
from tests.harness.jobs import TOLERANCE, Job, distance
from tests.harness.ports import listening_ports

SITES = ["north", "south", "west"]
SECRET = "Zebulon"
# The sites' columns have other means, and no site has every colour or class.
COLOURS = [["red", "green"], ["green", "blue"], ["red", "blue"]]
CLASSES = [["low", "middle"], ["middle", "high"], ["high", "high"]]


def write_table(path, site, rows):
    random = np.random.default_rng(site)
    lines = ["size,weight,constant,colour,grade"]
    for row in range(rows):
        size, weight = random.normal(1000 + site, 1 + site), random.normal()
        cells = [size, "" if row % 7 == 3 else weight, 0.1, random.choice(COLOURS[site])]
        lines.append(",".join(map(str, [*cells, CLASSES[site][int(weight > 0)]])))
    path.write_text("\n".join(lines) + "\n")
    return str(path)


def site_job(folder, rows=(40, 23, 61), **fields):
    for site, count in enumerate(rows):
        write_table(folder / f"{SITES[site]}.csv", site, count)
    data = {
        "private": {"name": "rows", "sites": SITES},
        "label": "grade",
        "standardize": True,
        "categories": [
            {"column": "colour", "values": ["red", "green", "blue"]},
            {"column": "grade", "values": ["low", "middle", "high"]},
        ],
    }
    spec = {
        "name": "job",
        "model": {"mlp": {"hidden": [9]}},
        "loss": "cross_entropy",
        "data": data,
        "strategy": {"fednova": {"momentum": 0.3}},
        "optimizer": {"learning_rate": 0.05, "sgd": {"momentum": 0.5}},
        "period": {"local_epochs": 1},
        "batch_size": 24,
        "max_rounds": 5,
        "log_every": 1,
    }
    return Job(folder, spec | fields)


def start_site(cluster, name, faults="", suffix="csv", flags=()):
    scratch = cluster.folder / f"tmp-{name}"
    scratch.mkdir(exist_ok=True)
    flags = [*flags, "--listen", "none", "--private-data", f"rows={cluster.folder}/{name}.{suffix}"]
    return cluster.start_worker(name, "cpu", faults, ["env", f"TMPDIR={scratch}"], flags)


def run(cluster, job):
    cluster.run("submit", job.write(), "--wait")
    return job


def run_pooled(cluster, job, suffix="csv", **data):
    """The same job on the same files, on a worker that can read them all."""
    cluster.start_worker("ordinary")
    twin = job.variant("pooled")
    del twin.spec["data"]["private"]
    files = [str(job.folder / f"{site}.{suffix}") for site in SITES]
    twin.spec["data"] |= {"train": files, "partition_by_file": True} | data
    twin.spec.pop("workers", None)
    return run(cluster, twin)


@pytest.mark.parametrize("rows", [(40, 23, 61), (40, 0, 61)])
def test_sites_get_the_result_of_pooled_files(tmp_path, rows):
    job = site_job(tmp_path, rows)
    job.spec["data"]["private"]["validation"] = "test"
    tests = [write_table(tmp_path / f"test-{at}.csv", at, 10 + at) for at in range(3)]
    with Cluster(tmp_path) as cluster:
        cluster.submit(job)
        for site, test in zip(SITES, tests, strict=True):
            assert cluster.status(job)["state"] == "PENDING"
            start_site(cluster, site, flags=["--private-data", f"test={test}"])
        cluster.await_state(job)
        twin = run_pooled(cluster, job, validation=tests)
        wait_for(lambda: not list(tmp_path.glob("tmp-*/*")), "the sites to clear their folders")
    assert distance(job.weights(), twin.weights()) < TOLERANCE
    assert job.summary()["validation"] == pytest.approx(twin.summary()["validation"], abs=TOLERANCE)
    assert job.summary()["validation"]["examples"] == 33
    ours, theirs = (
        json.loads((it.output / "preprocessing.json").read_text()) for it in (job, twin)
    )
    for at in range(3):
        assert ours["features"][at]["numeric"] == pytest.approx(theirs["features"][at]["numeric"])
    assert "accuracy" in muster("eval", job.output, tests[0]).stdout


def test_sites_get_the_metrics_of_pooled_files(tmp_path):
    job = site_job(tmp_path, metrics=["f1", "auc", "per_class"])
    job.spec["data"]["private"]["validation"] = "test"
    tests = [write_table(tmp_path / f"test-{at}.csv", at, 10 + at) for at in range(3)]
    with Cluster(tmp_path) as cluster:
        for site, test in zip(SITES, tests, strict=True):
            start_site(cluster, site, flags=["--private-data", f"test={test}"])
        run(cluster, job)
        twin = run_pooled(cluster, job, validation=tests)
    ours, theirs = (it.summary()["validation"] for it in (job, twin))
    assert ours.pop("per_class") == theirs.pop("per_class")
    assert ours == pytest.approx(theirs, abs=TOLERANCE)
    assert 0 < ours["auc"] < 1


def test_the_coordinator_hands_out_an_exported_model_and_checkpoints(tmp_path):
    torch.manual_seed(0)
    job = models.convnet().job(tmp_path, strategy={"fedavg": {}}, period={"steps": 2})
    rows = load_file(job.spec["data"]["train"][0])
    for at, site in enumerate(SITES):
        own = {name: values[at::3].contiguous() for name, values in rows.items()}
        save_file(own, tmp_path / f"{site}.safetensors")
    job.spec["data"] = {"private": {"name": "rows", "sites": SITES}}
    job.spec |= {"record_order": False, "checkpoint": {"every_steps": 4}, "transport": "direct"}
    with Cluster(tmp_path) as cluster:
        for site in SITES:
            start_site(cluster, site, suffix="safetensors", flags=["--peer-host", "127.0.0.1"])
        run(cluster, job)
        twin = run_pooled(cluster, job, "safetensors")
        resumed = job.variant("resumed", resume_from=str(job.checkpoints()[0]), transport="relay")
        assert run(cluster, resumed).lines()[0]["step"] == 5
    assert distance(job.weights(), twin.weights()) < TOLERANCE
    assert distance(job.weights(), resumed.weights()) < TOLERANCE
    assert (job.output / "muster-graph.pt2").exists()


class Moody(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x) * (1 if self.training else 2)


def test_an_evaluation_graph_travels_with_its_archive(tmp_path):
    job = models.Case(Moody(6, 3), models.floats(6)).job(tmp_path, strategy={"local_sgd": {}})
    export(Moody(6, 3), torch.zeros(4, 6), tmp_path / "moody.pt2")
    job.spec["model"]["exported"]["path"] = str(tmp_path / "moody.pt2")
    job.spec |= {"record_order": False, "workers": {"min": 2}}
    assert list(tmp_path.glob("*.eval.pt2"))
    with Cluster(tmp_path) as cluster:
        cluster.start_workers("", "")
        relayed = run(cluster, job.variant("relayed", transport="relay"))
        assert relayed.summary()["validation"] == pytest.approx(
            run(cluster, job).summary()["validation"]
        )


def test_a_site_sits_out_while_it_is_away_and_opens_no_port(tmp_path):
    job = site_job(tmp_path, max_rounds=10**9, strategy={"diloco": {}}, log_every=20)
    job.spec["data"]["private"]["await_sites"] = True
    job.spec["workers"] = {"min": 1}

    def await_partitions(expected):
        wait_for(lambda: [it["partitions"] for it in job.lines()[-1:]] == [expected], expected)

    with Cluster(tmp_path) as cluster:
        sites = [start_site(cluster, site) for site in SITES]
        cluster.start_worker("bystander")
        cluster.submit(job)
        cluster.await_progress(job)
        await_partitions([0, 1, 2])
        assert cluster.status(job)["workers"] == SITES
        assert [listening_ports(site) for site in sites] == [set()] * 3
        assert listening_ports(cluster.coordinator)
        sites[0].kill()
        await_partitions([1, 2])
        sites[1].signal(signal.SIGTERM)
        await_partitions([2])
        start_site(cluster, "north")
        await_partitions([0, 2])
        cluster.finish(job)
    manifest = json.loads((job.checkpoints()[-1] / "manifest.json").read_text())
    assert all(int(it["steps"]) > 0 for it in manifest["counters"]["rounds"]["partitions"])
    north, south, west = (site["rounds"] for site in job.summary()["sites"])
    assert 0 < max(north, south) < west == job.summary()["rounds"]
    kept = load_file(job.checkpoints()[-1] / "rounds.safetensors")
    assert {name.partition("/")[0] for name in kept} == {"outer_momentum"}


def test_a_job_waits_for_a_site_that_is_away(tmp_path):
    job = site_job(tmp_path, strategy={"fedavg": {}}, period={"steps": 2})
    with Cluster(tmp_path) as cluster:
        for site in SITES:
            start_site(cluster, site, "forward:5:kill" if site == "south" else "")
        cluster.submit(job)
        cluster.await_job(
            job, lambda it: it["step"] == 4 and "one of south" in it["message"], "the wait"
        )
        start_site(cluster, "south")
        cluster.await_state(job)
        twin = run_pooled(cluster, job)
    assert distance(job.weights(), twin.weights()) < TOLERANCE
    assert job.summary()["sites"] == [{"name": site, "rounds": 5} for site in SITES]


def test_a_site_gives_only_what_it_offered(tmp_path):
    job = site_job(tmp_path)
    other = write_table(tmp_path / "other.csv", 0, 20)

    def validated_on(path):
        return job.variant(job.name, data=job.spec["data"] | {"validation": [str(path)]})

    with Cluster(tmp_path) as cluster:
        sites = [start_site(cluster, site) for site in SITES]
        for path in (other, tmp_path / "north.csv", tmp_path / "missing.csv"):
            assert "does not lead below" in cluster.refusal(validated_on(path), "--wait")
        direct = job.variant(job.name, transport="direct")
        assert "talks only to the coordinator" in cluster.refusal(direct, "--wait")
        for name, site in zip(SITES, sites, strict=True):
            cluster.run("drain", name)
            site.wait()
            start_site(cluster, name, flags=["--data-root", other])
        assert run(cluster, validated_on(other)).summary()["validation"]


def test_sites_send_no_statistic_of_few_values_and_none_that_is_not_needed(tmp_path):
    job = site_job(tmp_path, (40, 9, 61))
    job.spec["data"] |= {"validation_fraction": 0.2}
    tables = {site: tmp_path / f"{site}.csv" for site in SITES}
    tables["south"].write_text(tables["south"].read_text().replace(",0.1,", ",4711,"))

    def pooled(job):
        manifest = json.loads((job.checkpoints()[-1] / "manifest.json").read_text())
        return manifest["counters"]["rounds"]["columns"]

    with Cluster(tmp_path) as cluster:
        for site in SITES:
            start_site(cluster, site)
        said = cluster.run("submit", job.write(), "--wait").stdout
        assert "site north has fewer than 10 validation rows" in said
        assert job.summary()["validation"]["examples"] == 12
        # A step has 8 rows of a site, and the last three of a round only those of west.
        last_steps = [line["loss"] for line in job.lines() if line["round"] == 1][-3:]
        assert last_steps == pytest.approx([last_steps[0]] * 3)
        assert (int(pooled(job)[2]["count"]), pooled(job)[2]["mean"]) == (81, pytest.approx(0.1))

        unscaled = run(cluster, job.variant("raw", data=job.spec["data"] | {"standardize": False}))
        sent = [[key for key, value in it.items() if float(value)] for it in pooled(unscaled)]
        assert sent == [[], ["count", "mean"], []]
        assert "accuracy" in muster("eval", unscaled.output, tables["north"]).stdout

        for table in tables.values():
            head, *rows = table.read_text().splitlines()
            cut = [row if at < 3 else row[row.index(",") :] for at, row in enumerate(rows)]
            table.write_text("\n".join([head, *cut]))
        blank = muster("eval", unscaled.output, tables["north"], check=False).stderr
        assert 'column "size": is blank, and the sites gave no mean' in blank
        assert 'the mean of column "size" is needed' in cluster.refusal(
            job.variant("few"), "--wait"
        )


def test_sites_wait_for_the_coordinator_and_come_back_to_a_checkpoint(tmp_path):
    job = site_job(tmp_path, checkpoint={"every_steps": 8}, workers={"min": 3})
    with Cluster(tmp_path) as cluster:
        sites = [start_site(cluster, site, "forward:26:kill") for site in SITES[1:]]
        first = start_site(cluster, SITES[0], "exchange:16:freeze,forward:26:kill")
        cluster.submit(job)
        first.await_log("fault fired: exchange")
        cluster.coordinator.kill()
        first.signal(signal.SIGCONT)
        first.await_log("the relay failed")
        cluster.start_coordinator()
        wait_for(lambda: not all(site.alive for site in [first, *sites]), "the scripted deaths")
        for site in [first, *sites]:
            site.kill()
        wait_for(lambda: not cluster.pool(), "an empty pool")
        for site in SITES:
            start_site(cluster, site)
        cluster.await_state(job)
        assert steps_loaded(cluster, job)
        twin = run_pooled(cluster, job)
    assert distance(job.weights(), twin.weights()) < TOLERANCE
    assert [line["step"] for line in job.lines()] == list(range(1, 41))


def test_sites_serve_their_job_before_any_other_and_no_ordinary_one(tmp_path):
    job = site_job(tmp_path, max_rounds=10**9)
    ordinary = job.variant("ordinary")
    ordinary.spec["data"] = {"train": [str(tmp_path / "west.csv")], "label": "grade"}
    with Cluster(tmp_path) as cluster:
        cluster.submit(ordinary)
        cluster.submit(job)
        for site in SITES[:2]:
            start_site(cluster, site)
        cluster.await_job(job, lambda status: "2 of 3" in status["message"], "the wait")
        cluster.run("update", job.name, "workers.min=2")
        cluster.await_progress(job)
        cluster.submit(job.variant("queued"))
        start_site(cluster, "west")
        cluster.await_job(job, lambda status: status["workers"] == SITES, "the third site")
        assert cluster.status(ordinary)["state"] == "PENDING"


def test_a_validation_that_a_site_misses_is_never_the_best(tmp_path):
    job = site_job(tmp_path, workers={"min": 2}, checkpoint={"keep_best": True}, validate_every=1)
    job.spec["data"]["validation_fraction"] = 0.5
    with Cluster(tmp_path) as cluster:
        for site in SITES[:2]:
            start_site(cluster, site)
        run(cluster, job)
        start_site(cluster, SITES[2])
        whole = run(cluster, job.variant("whole", workers={"min": 3}))
    assert len(job.lines("validation.jsonl")) == 5
    assert not job.summary().get("best")
    assert whole.summary()["best"]


def test_a_job_outlasts_an_empty_site_and_a_wrong_one_that_are_there_alone(tmp_path):
    job = site_job(tmp_path, (40, 23, 0), max_rounds=10**9, workers={"min": 1})
    job.spec["data"]["private"]["await_sites"] = True
    with Cluster(tmp_path) as cluster:
        sites = [start_site(cluster, site) for site in SITES]
        cluster.submit(job)
        cluster.await_progress(job)
        cluster.run("checkpoint", job.name)
        for site in sites[:2]:
            site.kill()
        cluster.await_job(job, lambda it: "a site that has rows" in it["message"], "the wait")
        sites[2].kill()
        south = tmp_path / "south.csv"
        south.write_text(south.read_text().replace("size,", "length,"))
        wait_for(lambda: not cluster.pool(), "an empty pool")
        start_site(cluster, "south")
        cluster.await_job(job, lambda it: "cannot serve" in json.dumps(it["events"]), "a refusal")
        start_site(cluster, "north")
        assert cluster.await_progress(job)["workers"] == ["north"]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("data.categorical=size", "needs its values in data.categories"),
        ("loss=mse", "mse predicts a number"),
        ("loss=binary_cross_entropy", "lists 3 classes for the label"),
        ("data.classes=5", "is not the 3 of data.categories"),
    ],
)
def test_a_fault_of_the_job_is_not_left_to_the_sites(tmp_path, setting, message):
    with Cluster(tmp_path) as cluster:
        refused = cluster.run("submit", site_job(tmp_path).write(), "--set", setting, check=False)
    assert message in refused.stderr


def test_a_sites_faults_are_named_without_its_cells(tmp_path):
    job = site_job(tmp_path)
    good = (tmp_path / "south.csv").read_text()
    with Cluster(tmp_path) as cluster:
        cluster.submit(job)
        sites = [start_site(cluster, site) for site in SITES[:2]]
        message = "one of west and --private-data rows=PATH"
        cluster.await_job(job, lambda status: message in status["message"], "the wait")
        (tmp_path / "south.csv").write_text(good.replace("green", SECRET, 1))
        start_site(cluster, "west")
        status = cluster.await_state(job, "FAILED")
        assert "site south cannot use its data" in status["message"]
        assert SECRET in sites[1].log
        assert SECRET not in json.dumps(status) + cluster.coordinator.log
        assert json.loads(cluster.run("logs", job.name, "--json").stdout) == {"entries": []}

        (tmp_path / "south.csv").write_text(good.replace("size,weight", "weight,size"))
        swapped = cluster.run("submit", job.variant("swapped").write(), "--wait", check=False)
        assert "the data differs" in swapped.stderr
        assert "weight, size" in swapped.stderr


@pytest.mark.parametrize(
    ("value", "message"), [("rows", "is not NAME=PATH"), ("rows=missing.csv", "missing.csv")]
)
def test_a_worker_refuses_private_data_that_it_cannot_open(tmp_path, value, message):
    with Cluster(tmp_path) as cluster:
        worker = cluster.start_worker("w", flags=["--private-data", value])
        assert worker.wait() != 0
        assert message in worker.log


def test_the_example_learns_all_digits_and_leaves_nothing(tmp_path):
    demo = subprocess.run(
        ["examples/sites/demo.sh"],
        env=os.environ | {"TMPDIR": str(tmp_path)},
        stdout=subprocess.PIPE,
        text=True,
        timeout=PATIENCE,
        check=True,
    )
    # The largest site has half of the digits.
    assert float(demo.stdout.rpartition("the sites held out: ")[2]) > 0.9
    assert list(tmp_path.iterdir()) == []
