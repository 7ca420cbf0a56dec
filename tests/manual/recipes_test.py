"""The manual's commands and job files, run as they stand."""

import json
import re
from pathlib import Path

from safetensors.torch import load_file
from torch import nn

from tests.harness.cluster import Cluster, wait_for
from tests.harness.jobs import Job
from tests.manual.pages import Shell, blocks, houses


def test_the_quick_start(tmp_path):
    job, _ = blocks("README.md", "yaml", "Run it")
    build, train = blocks("README.md", "sh", "Run it")
    # The tests of the packages run the scripts behind these.
    assert all(line.startswith("./bazelw ") for line in build.splitlines())
    (tmp_path / "houses.yaml").write_text(job)
    (tmp_path / "houses.csv").write_text(houses())
    with Shell(tmp_path, {}) as shell:
        shell.run(train)
    model = nn.Sequential(
        nn.Linear(3, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 1)
    )
    model.load_state_dict(load_file(tmp_path / "runs/houses/model.safetensors"))
    losses = [it["loss"] for it in Job(tmp_path, {"name": "runs/houses"}).lines()]
    assert losses[-1] < losses[0] / 10


def test_the_grpc_recipes(tmp_path):
    (tmp_path / "houses.csv").write_text(houses())
    look, create, steer, read, end = blocks("docs/running.md", "sh", "From a program")
    with Cluster(tmp_path) as cluster:
        worker = cluster.start_worker("a")
        cluster.await_pool(1)
        job = Job(tmp_path, {"name": "prices"})
        with Shell(
            tmp_path, {"127.0.0.1:7470": cluster.address, "/shared": str(tmp_path)}
        ) as shell:
            assert "SERVING" in shell.run(look)
            shell.run(create)
            cluster.await_progress(job)
            assert '"PAUSED"' in shell.run(steer)
            assert cluster.status(job)["spec"]["optimizer"]["learning_rate"] == 0.0003
            assert '"parameter": "bias"' in shell.run(read)
            assert '"CANCELLED"' in shell.run(end)
        assert worker.wait() == 0
        wait_for(lambda: not cluster.pool(), "an empty pool")
        assert json.loads(cluster.run("list", "--json").stdout)["jobs"] == []


def test_every_job_file_and_excerpt_is_accepted(tmp_path, monkeypatch):
    # A job with model.pretrained gets as far as this, and so downloads nothing.
    monkeypatch.setenv("MUSTER_PYTHON", "false")
    excerpts = [
        block
        for page in [Path("README.md"), *sorted(Path("docs").glob("*.md"))]
        for block in blocks(page, "yaml")
        if "scrape_configs" not in block
    ]
    examples = [path.read_text() for path in Path("examples").glob("*/*.yaml")]
    assert excerpts
    assert examples
    required = {
        "model": "model={exported: {path: model.pt2}}",
        "loss|pretrained": "loss=cross_entropy",
        "train|private": "data.train=train.csv",
    }
    file = tmp_path / "job.yaml"
    with Cluster(tmp_path) as cluster:
        for text in excerpts + examples:
            file.write_text(text)
            missing = [it for key, it in required.items() if not re.search(rf"\b({key}):", text)]
            flags = [f"--set={it}" for it in missing] + [f"--output={tmp_path}/run"]
            result = cluster.run("submit", file, "--validate-only", *flags, check=False)
            accepted = result.returncode == 0 or "pretrained: false failed" in result.stderr
            assert accepted, f"{text}\n{result.stderr}"
