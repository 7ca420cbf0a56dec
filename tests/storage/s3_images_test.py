"""Images in S3, which are fetched as they are needed."""

import tarfile
from pathlib import Path

import pytest
from torchvision.datasets import ImageFolder

from tests.harness import images
from tests.harness.cluster import Cluster, wait_for
from tests.harness.faults import QUICK, messages
from tests.harness.jobs import distance
from tests.storage.gateway import Gateway

pytest_plugins = ["tests.storage.s3"]


@pytest.fixture
def gateway(s3, monkeypatch):
    with Gateway(s3.port) as relay:
        monkeypatch.setenv("AWS_ENDPOINT_URL", relay.url)
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
        yield relay


def test_folders_tables_and_archives_give_the_disks_result_through_an_outage(s3, gateway, tmp_path):
    job = images.make_image_job(tmp_path, images.ALL_AUGMENTATIONS)
    del job.spec["data"]["validation"]
    prefix = s3.new_prefix()
    lines = ["file,label"]
    with tarfile.open(tmp_path / "all.tar", "w") as archive:
        for file, label in ImageFolder(job.spec["data"]["train"]).samples:
            path = Path(file)
            s3.write(f"{prefix}/{path.relative_to(tmp_path)}", path.read_bytes())
            lines.append(f"{path.relative_to(tmp_path)},{label}")
            (tmp_path / "label").write_text(str(label))
            archive.add(path, path.name)
            archive.add(tmp_path / "label", f"{path.stem}.cls")
    sources = {
        "folder": f"{prefix}/train",
        "table": s3.write(f"{prefix}/rows.csv", "\n".join(lines).encode()),
        "archive": s3.upload(tmp_path / "all.tar", prefix),
    }
    with Cluster(tmp_path, *QUICK) as cluster:
        cluster.start_workers("")
        cluster.run("submit", job.write(), "--wait")
        for name, source in sources.items():
            remote = job.variant(name, data=job.spec["data"] | {"train": source})
            cluster.run("submit", remote.write(), "--wait")
            assert distance(remote.weights(), job.weights()) == 0

        data = job.spec["data"] | {"train": sources["folder"]}
        long = job.variant("long", data=data, max_steps=10**9, record_order=False)
        cluster.submit(long)
        cluster.await_progress(long)
        gateway.refuses = "."
        wait_for(
            lambda: any("waiting for the data" in it for it in messages(cluster, long, "NOTICE")),
            "the notice of the outage",
        )
        gateway.refuses = None
        steps = cluster.finish(long, more_steps=5)["step"]
        local = job.variant("local", max_steps=int(steps))
        cluster.run("submit", local.write(), "--wait")
        assert distance(long.weights(), local.weights()) == 0
