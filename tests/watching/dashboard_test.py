"""The dashboard in a real browser, and the history behind its charts.

Screenshots are left in the test's undeclared outputs.
"""

import os
import statistics
from pathlib import Path

import pytest

from tests.harness.cluster import Cluster, wait_for
from tests.harness.credentials import Credentials
from tests.harness.jobs import make_endless_job, make_job
from tests.watching.browser import Browser
from tests.watching.web import HTTP, coordinator_site, keep_http_port

LOSS = '[aria-label="Loss"]'
OVERFLOW = "document.documentElement.scrollWidth - innerWidth"


def assert_fits(browser, folder, name):
    folder = Path(os.environ.get("TEST_UNDECLARED_OUTPUTS_DIR", folder))
    for width in (360, 1200):
        browser.resize(width, 1400)
        browser.screenshot(folder / f"{name}-{width}.png")
        assert browser.evaluate(OVERFLOW) == 0


def history(site, job):
    return site.json(f"/api/job?name={job.name}")["history"]


def assert_summarizes(curve, lines):
    start = 0
    for point in curve["points"]:
        losses = [line["loss"] for line in lines[start : start + point["count"]]]
        start += point["count"]
        assert point["step"] == lines[start - 1]["step"]
        assert point["loss"] == pytest.approx(statistics.fmean(losses), rel=1e-9)
        assert (point["least_loss"], point["most_loss"]) == (min(losses), max(losses))
    assert start == len(lines)


def test_it_follows_a_job_through_a_failure_a_change_and_an_outage(tmp_path):
    credentials = Credentials(tmp_path / "keys", tls=False)
    with (
        Browser(tmp_path, credentials.tokens["reader"]) as browser,
        Cluster(tmp_path, *HTTP, credentials=credentials) as cluster,
    ):
        keep_http_port(cluster)
        url = coordinator_site(cluster).url
        browser.open(url)
        browser.await_text("main", "None yet")
        workers = cluster.start_workers("", "")
        job = make_endless_job(tmp_path, workers={"min": 1, "max": 2})
        cluster.submit(job)
        browser.await_text('[aria-label="Jobs"] .badge', "running")
        browser.await_text(".split title", "communication and waiting: ")
        assert_fits(browser, tmp_path, "overview")

        browser.each('[aria-label="Jobs"] a', "node.click()")
        browser.await_text(f"{LOSS} polyline")
        workers[1].kill()
        browser.await_text(f"{LOSS} .mark.failure", "lost worker w1")
        cluster.await_progress(job, cluster.status(job)["step"])
        cluster.run("update", job.name, "optimizer.learning_rate=0.002")
        browser.await_text(f"{LOSS} .mark.setting", "set optimizer.learning_rate=0.002")
        cluster.await_progress(job)
        cluster.run("pause", job.name)
        browser.await_text(".events", "paused")
        step = cluster.status(job)["step"]
        browser.await_text(".tiles dd", f"{step:,}")
        for title in ("Loss", "Examples per second"):
            for colour, kind in {"failure": "WORKER_LOST", "setting": "UPDATED"}.items():
                mark = f'[aria-label="{title}"] .mark.{colour} circle'
                [place] = browser.each(mark, "node.cx.baseVal.valueInSpecifiedUnits")
                share = cluster.events(job, kind)[0]["step"] / step
                assert place == pytest.approx(100 * share, abs=0.02)
        assert_fits(browser, tmp_path, "job")
        assert browser.problems == []

        curves = browser.each("polyline", 'node.getAttribute("points")')
        assert sum(len(curve.split()) > 5 for curve in curves) == 3
        cluster.coordinator.kill()
        browser.await_text("#connection", "not live")
        cluster.start_coordinator()
        browser.await_text("#connection:not(.lost)", "live")
        assert browser.each("polyline", 'node.getAttribute("points")') == curves
        assert all(request.startswith(url + "/") for request in browser.requests)


def test_users_text_stays_text(tmp_path):
    markup = "<img src=x onerror=alert(1)><b id=injected>&amp;" + "w" * 100
    with Browser(tmp_path) as browser, Cluster(tmp_path, *HTTP) as cluster:
        cluster.start_worker("w" * 128)
        job = make_job(tmp_path, name="n" * 60, data={"train": [f"{tmp_path}/{markup}.csv"]})
        cluster.submit(job)
        cluster.await_state(job, "FAILED")
        url = coordinator_site(cluster).url
        for page, places in {"": ["td"], job.name: [".title", ".events", "pre"]}.items():
            browser.open(f"{url}/#{page}")
            for place in places:
                browser.await_text(place, markup)
            assert browser.each("main img, #injected") == []
            assert_fits(browser, tmp_path, f"failed-{len(page)}")
        assert browser.problems == []

        browser.open(f"{url}/#<b>")
        browser.await_text("main", "no job is named")
        assert browser.each("main b") == []
        # Were a script to try it, the browser would refuse.
        with pytest.raises(RuntimeError, match="TrustedHTML"):
            browser.evaluate('document.body.innerHTML = "<b>"')


def test_the_worker_with_most_of_the_work_is_the_straggler(tmp_path):
    with Browser(tmp_path) as browser, Cluster(tmp_path, *HTTP) as cluster:
        cluster.start_workers("", "")
        job = make_endless_job(
            tmp_path,
            workers={"min": 2},
            strategy={"local_sgd": {}},
            period={"per_partition": {"steps": [1, 2000]}},
            log_every=500,
        )
        cluster.submit(job)
        site = coordinator_site(cluster)
        browser.open(f"{site.url}/#{job.name}")
        browser.await_text(".badge.straggler")
        assert browser.each("tr:has(.straggler) b") == ["w1"]
        metrics = site.metrics()
        flags = [metrics[f'muster_job_straggler{{job_name="job",worker="w{it}"}}'] for it in "01"]
        assert flags == [0, 1]
        browser.await_text('[aria-label="Examples per second"] polyline')
        assert_fits(browser, tmp_path, "straggler")
        assert browser.problems == []


def test_history_is_bounded_and_goes_with_its_job(tmp_path):
    with Cluster(tmp_path, *HTTP) as cluster:
        cluster.start_worker("w0")
        job = make_job(tmp_path, max_steps=7000)
        cluster.run("submit", job.write(), "--wait")
        kept = history(coordinator_site(cluster), job)
        for curve, file in {"training": "metrics.jsonl", "validation": "validation.jsonl"}.items():
            assert 300 <= len(kept[curve]["points"]) <= 600
            assert_summarizes(kept[curve], job.lines(file))
        cluster.coordinator.process.terminate()
        assert cluster.coordinator.wait() == 0
        cluster.start_coordinator()
        site = coordinator_site(cluster)
        assert history(site, job) == kept

        [file] = (tmp_path / "state" / "history").iterdir()
        file.write_bytes(file.read_bytes()[:-3])
        assert "training" not in history(site, job)
        cluster.run("delete", job.name)
        assert not file.exists()


def test_history_forgets_the_steps_of_a_rollback(tmp_path):
    with Cluster(tmp_path, *HTTP) as cluster:
        worker = cluster.start_worker("w0")
        job = make_endless_job(tmp_path, checkpoint={"every_steps": 10**9})
        cluster.submit(job)
        wait_for(lambda: cluster.status(job)["step"] > 1000, "steps to lose")
        worker.kill()
        cluster.run("update", job.name, "optimizer.learning_rate=0.002", "max_steps=500")
        cluster.start_worker("w1")
        cluster.await_state(job)
        assert len(job.lines()) == 50
        assert_summarizes(history(coordinator_site(cluster), job)["training"], job.lines())


def test_ticked_jobs_are_compared_in_one_chart(tmp_path):
    with Browser(tmp_path) as browser, Cluster(tmp_path, *HTTP) as cluster:
        cluster.start_worker("w")
        job = make_job(tmp_path)
        cluster.run("submit", job.write(), "--sweep=optimizer.learning_rate=0.01,0.1,1", "--wait")
        browser.open(coordinator_site(cluster).url)
        browser.await_text("main", "Tick jobs")
        for name in ("job-1", "job-3"):
            browser.each(f'[data-job="{name}"]', "node.click()")
        browser.await_text(".heading a", "Compare 2 jobs")
        browser.each(".heading a", "node.click()")
        browser.await_text("h1", "2 jobs compared")
        for title in ("Training loss", "Validation loss"):
            curves = browser.each(
                f'[aria-label="{title}"] polyline', "getComputedStyle(node).stroke"
            )
            assert len(set(curves)) == len(curves) == 2
        assert browser.each("th")[4:] == ["loss", "accuracy", "optimizer.learning_rate"]
        assert browser.each('[data-name="optimizer.learning_rate"]') == ["0.01", "1"]
        assert_fits(browser, tmp_path, "compare")

        browser.each('a[href="#job-1"]', "node.click()")
        status = cluster.status(job.variant("job-1"))
        browser.await_text(".tiles", f"Goodput{status['progress']['goodput']:.0%}")
        accuracies = browser.each('[aria-label="Validation"] [data-name="accuracy"]')
        expected = [status[which]["accuracy"] for which in ("validation", "best_validation")]
        assert list(map(float, accuracies)) == pytest.approx(expected, abs=1e-4)
        assert_fits(browser, tmp_path, "validated")
