"""/metrics against what the jobs really did, and against Prometheus' own tools."""

import json
import re
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.harness.cluster import Cluster, Daemon, wait_for
from tests.harness.credentials import Credentials
from tests.harness.jobs import make_endless_job, make_job
from tests.harness.ports import listening_ports
from tests.harness.tools import tool
from tests.watching.web import HTTP, Site, coordinator_site, worker_site

ALERTS = Path("deploy/alerts.yml")
PHASES = ("data", "forward_backward", "communication", "ordering", "update")


def names_in(text):
    return set(re.findall(r"\bmuster_\w+", text))


def promtool(*arguments, text=None):
    result = subprocess.run(
        [tool("promtool"), *arguments], input=text, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture(scope="module")
def paused(tmp_path_factory):
    """A job that has lost one of two workers and is paused, so that its numbers hold still."""
    folder = tmp_path_factory.mktemp("paused")
    with Cluster(folder, *HTTP) as cluster:
        worker = worker_site(cluster.start_worker("w0", flags=HTTP))
        doomed = cluster.start_worker("w1")
        cluster.await_pool(2)
        cluster.run("submit", make_job(folder, name="done").write(), "--wait")
        job = make_job(
            folder,
            max_steps=10**9,
            log_every=1000,
            validate_every=500,
            workers={"min": 1, "max": 2},
            checkpoint={"every_steps": 10**9},
        )
        cluster.submit(job)
        cluster.await_job(job, lambda status: len(status["workers"]) == 2, "both workers")
        cluster.await_job(job, lambda status: "validation" in status, "a validation")
        doomed.kill()
        wait_for(lambda: cluster.events(job, "WORKER_LOST"), "the loss")
        site = coordinator_site(cluster)
        own = 'muster_job_phase_seconds_total{job_name="job",worker="w0",phase="update"}'
        wait_for(lambda: site.metrics()[own] > 0, "a time split")
        wait_for(lambda: site.metrics()['muster_job_training{job_name="job"}'], "a generation")
        training = site.metrics()
        cluster.run("pause", job.name)
        status = cluster.await_job(
            job, lambda it: it.get("checkpoint", {}).get("step") == it["step"], "its checkpoint"
        )
        cluster.submit(job.variant("queued", workers={"min": 5}))
        yield SimpleNamespace(site=site, worker=worker, status=status, training=training, job=job)


def test_the_coordinator_reports_what_happened(paused):
    metrics, status = paused.site.metrics(), paused.status
    expected = {
        "step": status["step"],
        "final_step": 10**9,
        "generation": status["generation"],
        "loss": status["progress"]["loss"],
        "validation_loss": status["validation"]["loss"],
        "validation_accuracy": status["validation"]["accuracy"],
        "goodput": status["progress"]["goodput"],
        "workers": 1,
        "workers_lost_total": 1,
        "checkpoints_total": len(paused.job.checkpoints()),
        "checkpoint_step": status["step"],
        "skipped_steps": 0,
        "training": 0,
        "examples_per_second": 0,
    }
    actual = {name: metrics[f'muster_job_{name}{{job_name="job"}}'] for name in expected}
    assert actual == pytest.approx(expected, rel=1e-12)
    assert paused.training['muster_job_examples_per_second{job_name="job"}'] > 0
    counts = {"pending": 1, "running": 0, "paused": 1, "succeeded": 1, "failed": 0, "cancelled": 0}
    assert {it: metrics[f'muster_jobs{{state="{it}"}}'] for it in counts} == counts
    pool = {"idle": 0, "busy": 1, "draining": 0}
    assert {it: metrics[f'muster_workers{{state="{it}"}}'] for it in pool} == pool
    assert metrics['muster_job_state{job_name="queued",state="pending"}'] == 1
    assert metrics['muster_job_state{job_name="job",state="running"}'] == 0
    assert not [it for it in metrics if '"done"' in it or '"w1"' in it]


def test_a_worker_reports_its_own_part(paused):
    metrics, labels = paused.worker.metrics(), 'job_name="job",worker="w0"'
    assert metrics['muster_worker_connected{worker="w0"}'] == 1
    assert metrics['muster_worker_state{worker="w0",state="ready"}'] == 1
    assert metrics['muster_worker_state{worker="w0",state="training"}'] == 0
    assert metrics[f"muster_worker_step{{{labels}}}"] == paused.status["step"]
    assert metrics[f"muster_worker_generation{{{labels}}}"] == paused.status["generation"]
    seen = paused.site.metrics()
    for phase in PHASES:
        series = f'phase_seconds_total{{{labels},phase="{phase}"}}'
        # Until now, both have counted from the same reports.
        assert metrics[f"muster_worker_{series}"] == pytest.approx(seen[f"muster_job_{series}"])


def test_promtool_accepts_both_pages(paused):
    for site in (paused.site, paused.worker):
        promtool("check", "metrics", text=site.text("/metrics"))


def test_the_alerts_and_the_manual_name_what_is_served(paused):
    served = names_in(paused.site.text("/metrics") + paused.worker.text("/metrics"))
    assert names_in(ALERTS.read_text()) <= served
    assert names_in(Path("docs/watching.md").read_text()) == served
    series = "\n".join(paused.site.metrics())
    for name, label in re.findall(r"(muster_\w+)\{(.*?)\}", ALERTS.read_text()):
        assert re.search(rf"^{name}\{{.*{label}", series, re.MULTILINE)


def test_each_alert_fires_when_it_should():
    cases = Path("tests/watching/alerts_test.yml")
    assert set(re.findall(r"alert: (\w+)", ALERTS.read_text())) == set(
        re.findall(r"alertname: (\w+)", cases.read_text())
    )
    promtool("check", "rules", ALERTS)
    promtool("test", "rules", cases)


def test_a_worker_shows_that_it_trains_on_without_the_coordinator(tmp_path):
    with Cluster(tmp_path) as cluster:
        site = worker_site(cluster.start_worker("w0", flags=HTTP))
        assert site.metrics()['muster_worker_state{worker="w0",state="idle"}'] == 1
        job = make_endless_job(tmp_path, log_every=1000)
        cluster.submit(job)
        cluster.await_progress(job)
        cluster.coordinator.kill()
        wait_for(lambda: site.metrics()['muster_worker_connected{worker="w0"}'] == 0, "the outage")
        step = 'muster_worker_step{job_name="job",worker="w0"}'
        before = site.metrics()[step]
        wait_for(lambda: site.metrics()[step] > before, "more steps")


def test_prometheus_scrapes_with_tls_and_a_token(tmp_path):
    credentials = Credentials(tmp_path / "keys")
    with Cluster(tmp_path, *HTTP, credentials=credentials) as cluster:
        cluster.submit(make_job(tmp_path))
        scrape = {
            "job_name": "muster-coordinator",
            "scrape_interval": "1s",
            "scheme": "https",
            "tls_config": {"ca_file": str(credentials.ca)},
            "authorization": {"credentials_file": str(credentials.token_file("reader"))},
            "static_configs": [{"targets": [coordinator_site(cluster).address]}],
        }
        config = tmp_path / "prometheus.yml"
        rules = [str(ALERTS.absolute())]
        config.write_text(json.dumps({"scrape_configs": [scrape], "rule_files": rules}))
        command = [
            tool("prometheus"),
            f"--config.file={config}",
            f"--storage.tsdb.path={tmp_path}/tsdb",
            "--web.listen-address=127.0.0.1:0",
        ]
        cluster.daemons.append(server := Daemon(command, tmp_path / "prometheus.log"))
        server.await_log("Server is ready")
        (port,) = listening_ports(server)
        site = Site(f"http://127.0.0.1:{port}")
        query = '/api/v1/query?query=muster_job_state{state="pending"}'
        [found] = wait_for(lambda: site.json(query)["data"]["result"], "a scrape")
        assert found["value"][1] == "1"
        assert (found["metric"]["job"], found["metric"]["job_name"]) == (
            "muster-coordinator",
            "job",
        )
