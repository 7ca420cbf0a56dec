"""The manual's secure pool, from its credentials to the trained model."""

import json
import ssl

import torch
from safetensors.torch import load, load_file
from torch import nn

from tests.harness.cluster import wait_for
from tests.harness.ports import free_port
from tests.manual.pages import Shell, blocks, houses
from tests.watching.web import Site, basic

pytest_plugins = ["tests.storage.s3"]


def test_a_job_on_s3_outlasts_a_worker_and_the_coordinator(s3, tmp_path):
    credentials, coordinator, submit, steer = blocks("docs/running.md", "sh", "Run it as a service")
    bucket, grpc, http = s3.new_prefix(), free_port(), free_port()
    s3.write(f"{bucket}/houses.csv", houses().encode())
    replace = {":7470": f":{grpc}", ":7471": f":{http}", "s3://my-bucket": bucket}

    with Shell(tmp_path, replace, {"MUSTER_COORDINATOR": f"127.0.0.1:{grpc}"}) as shell:

        def status():
            shell.run("muster status houses --json > status.json")
            return json.loads((tmp_path / "status.json").read_text())

        def await_training(workers):
            wait_for(lambda: len(status()["workers"]) == workers, f"{workers} workers")
            step = status()["step"]
            wait_for(lambda: status()["step"] > step + 10, "progress")

        shell.run(credentials)
        shell.run(f"{coordinator}coordinator=$!")
        shell.run(f"{submit}worker=$!")
        await_training(workers=2)
        shell.run("muster checkpoint houses")
        assert status()["checkpoint"]["path"].startswith(f"{bucket}/runs/houses/checkpoints/")

        tls = ssl.create_default_context(cafile=tmp_path / "tls.crt")
        site = Site(f"https://127.0.0.1:{http}", tls)
        login = basic("anyone", (tmp_path / "reader.token").read_text().strip())
        assert "<title>" in site.ask("/", **login).text
        assert '"houses"' in site.ask("/metrics", **login).text
        assert site.ask("/", **basic("anyone", "guess")).status == 401

        shell.run("kill -KILL $worker")
        await_training(workers=1)
        shell.run("kill -KILL $coordinator; wait $coordinator || true")
        shell.run(coordinator)
        await_training(workers=1)
        assert "job houses succeeded" in shell.run(steer)
        kinds = [event["kind"] for event in status()["events"]]
        assert {"WORKER_LOST", "UPDATED"} <= set(kinds)

    weights = load_file(tmp_path / "houses.safetensors")
    torch.testing.assert_close(weights, load(s3.read(f"{bucket}/runs/houses/model.safetensors")))
    model = nn.Sequential(
        nn.Linear(3, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 1)
    )
    model.load_state_dict(weights)
    rows = torch.tensor([list(map(float, it.split(","))) for it in houses().split()[1:]])
    scaled = (rows - rows.mean(0)) / rows.std(0, correction=0)
    # The labels' variance is 1.
    assert nn.functional.mse_loss(model(scaled[:, :3]), scaled[:, 3:]) < 0.01
