"""The manual's commands, run as they stand."""

import json

from safetensors.torch import load_file
from torch import nn

from tests.harness.cluster import Cluster, wait_for
from tests.harness.jobs import Job
from tests.manual.pages import Shell, blocks, houses


def test_the_quick_start(tmp_path):
    (job,) = blocks("README.md", "yaml", "Run it")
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
    look, create, steer, read, end = blocks("docs/grpc.md", "sh")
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
