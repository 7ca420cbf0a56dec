"""The manifests and the manual's commands on a real control plane, with pods in the real image."""

import json
import re
import shutil
import ssl
import subprocess
from itertools import groupby
from pathlib import Path

import pytest

from tests.deploy.control_plane import ApiError, ControlPlane
from tests.deploy.image import built_image
from tests.deploy.kubelet import Kubelet, container_of, port_number
from tests.harness.cluster import muster
from tests.harness.credentials import OPENSSL
from tests.harness.jobs import make_job
from tests.manual.pages import blocks
from tests.storage.s3 import BUCKET, StoredJob
from tests.watching import web

pytest_plugins = ["tests.storage.s3"]

# The third block forwards ports, which needs a real kubelet.
MAKE_SECRETS, APPLY, _, SCALE, ADD_RDMA, ADD_ROLE = blocks("docs/install.md", "sh", "Kubernetes")
COORDINATOR = {"app.kubernetes.io/component": "coordinator"}
WORKERS = {"app.kubernetes.io/component": "worker"}
OVERLAYS = {"cpu": "muster", "gpu": "muster-cuda"}
# Each child is far smaller than a daemon, so the kernel picks the daemon when the limit is reached.
FILL_MEMORY = "for (1..400) { next if fork; my $held = 'x' x $ARGV[0]; sleep } wait"
VERSION = muster("--version").stdout.strip()


class Site:
    """What a reader of the manual has."""

    def __init__(self, plane, kubelet, s3):
        self.plane, self.kubelet = plane, kubelet
        self.credentials = plane.folder / "credentials"
        shutil.copytree("deploy", plane.folder / "share/muster")
        self.variables = s3.environment | {
            "MUSTER": str(plane.folder),
            "REGISTRY": "team",
            "BUCKET": BUCKET,
        }
        plane.shell(MAKE_SECRETS, **self.variables)

    def apply(self, overlay):
        self.plane.shell(APPLY, **self.variables, OVERLAY=overlay)
        self.image = f"team/{OVERLAYS[overlay]}:{VERSION}"
        self.scale(1)

    def scale(self, count):
        self.plane.shell(SCALE, WORKERS=str(count))

        def settled():
            pods = self.kubelet.pods(WORKERS)
            return (
                self.rolled_out("statefulsets/muster-coordinator")
                and self.rolled_out("deployments/muster-worker")
                and [container_of(pod)["image"] for pod in pods] == [self.image] * count
                and not any("deletionTimestamp" in it["metadata"] for it in self.kubelet.pods())
                and [it.ready for it in self.kubelet.running.values()] == [True] * (count + 1)
                and {it["name"] for it in self.ask("workers")["workers"]}
                == {pod["metadata"]["name"] for pod in pods}
            )

        self.kubelet.run_until(settled, f"{count} workers")

    def rolled_out(self, path):
        owner = self.plane.call("GET", path, api="apis/apps/v1")
        status = owner["status"]
        counts = {status.get(it, 0) for it in ("replicas", "updatedReplicas", "readyReplicas")}
        seen = status.get("observedGeneration") == owner["metadata"]["generation"]
        return seen and counts == {owner["spec"]["replicas"]}

    def run(self, *arguments, check=True):
        address = self.kubelet.service_address("muster-coordinator", 7470)
        flags = [f"--coordinator={address}", "--tls-ca=ca.crt", "--token-file=operator.token"]
        return muster(*arguments, *flags, cwd=self.credentials, check=check)

    def ask(self, *arguments):
        return json.loads(self.run(*arguments, "--json").stdout)

    def container(self, pod):
        return self.kubelet.running[pod["metadata"]["name"]].container

    def await_job(self, name, condition, what):
        def check():
            status = self.ask("status", name)
            assert status["state"] != "FAILED", status["message"]
            return status if condition(status) else None

        return self.kubelet.run_until(check, what)

    def train_on(self, name, count):
        self.scale(count)
        start = self.await_job(name, lambda it: len(it["workers"]) == count, f"{count} members")
        self.await_job(name, lambda it: it["step"] > start["step"] + 20, "progress")

    def finish(self, name):
        self.run("update", name, "max_steps=1")
        return self.await_job(name, lambda it: it["state"] == "SUCCEEDED", "the end")


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    with built_image(tmp_path_factory.mktemp("image")) as image:
        yield image


@pytest.fixture(scope="module")
def site(tmp_path_factory, image, s3):
    """The CPU image also stands in for the CUDA one."""
    with ControlPlane(tmp_path_factory.mktemp("plane")) as plane:
        plane.start()
        with Kubelet(plane, image, tmp_path_factory.mktemp("node")) as kubelet:
            yield Site(plane, kubelet, s3)


@pytest.fixture(scope="module", params=OVERLAYS)
def overlay(site, request):
    site.apply(request.param)
    return request.param


def flag(pod, name):
    (value,) = (it.split("=")[1] for it in container_of(pod)["args"] if it.startswith(f"{name}="))
    return value


def test_the_restricted_level_admits_these_pods_and_no_laxer_one(site, overlay):
    for pod in site.kubelet.pods():
        copy = {"metadata": {"name": "copy"}, "spec": pod["spec"]}
        site.plane.call("POST", "pods?dryRun=All", copy)
        # The baseline level would allow this.
        del copy["spec"]["containers"][0]["securityContext"]["capabilities"]
        with pytest.raises(ApiError, match=r"violates PodSecurity .{2}restricted"):
            site.plane.call("POST", "pods?dryRun=All", copy)


def test_the_pods_have_their_resources_user_and_time_to_drain(site, overlay):
    (coordinator,), (worker,) = site.kubelet.pods(COORDINATOR), site.kubelet.pods(WORKERS)
    assert container_of(coordinator)["image"] == f"team/muster:{VERSION}"
    for pod in (coordinator, worker):
        assert {"cpu", "memory"} <= container_of(pod)["resources"]["requests"].keys()
        user = "USER {runAsUser}:{runAsGroup}\n".format(**pod["spec"]["securityContext"])
        assert user in Path("deploy/Dockerfile").read_text()
    limits = container_of(worker)["resources"]["limits"]
    assert limits.get("nvidia.com/gpu") == {"cpu": None, "gpu": "8"}[overlay]
    assert ("--trusted-network" in container_of(worker)["args"]) == (overlay == "gpu")
    drain = int(flag(worker, "--drain-timeout").removesuffix("s"))
    assert drain < worker["spec"]["terminationGracePeriodSeconds"]


def test_a_daemon_runs_as_its_pods_user_and_writes_only_to_its_volumes(site, overlay):
    for pod in site.kubelet.pods():
        container = site.container(pod)
        status = container.exec("cat", "/proc/1/status").stdout
        assert "Uid:\t7470\t7470\t7470\t7470\n" in status
        assert "CapEff:\t0000000000000000\n" in status
        program = container.exec("readlink", "/proc/1/exe").stdout
        assert program == f"/opt/muster/bin/{container_of(pod)['command'][0]}\n"
        # Anybody could write here, if the root were not read-only.
        assert "Read-only file system" in container.exec("touch", "/var/tmp/file").stderr
        assert container.exec("touch", "/tmp/file").returncode == 0


def test_network_policies_select_pods_and_name_ports_that_exist(site, overlay):
    policies = site.plane.call("GET", "networkpolicies", api="apis/networking.k8s.io/v1")["items"]
    selected = {}
    for policy in policies:
        pods = site.kubelet.pods(policy["spec"]["podSelector"]["matchLabels"])
        selected[policy["metadata"]["name"]] = len(pods)
        for rule in policy["spec"]["ingress"] + policy["spec"].get("egress", []):
            peers = [
                site.kubelet.pods(peer["podSelector"]["matchLabels"])
                for peer in rule.get("from", []) + rule.get("to", [])
                if "podSelector" in peer
            ]
            assert all(peers)
            names = [it["port"] for it in rule.get("ports", []) if isinstance(it["port"], str)]
            listeners = pods if "from" in rule else [pod for group in peers for pod in group]
            assert all(port_number(pod, name) for pod in listeners for name in names)
    assert selected == {"muster": 2, "muster-coordinator": 1, "muster-worker": 1}


def test_only_the_coordinators_certificate_has_the_name_that_workers_dial(site, overlay):
    (worker,) = site.kubelet.pods(WORKERS)
    host = flag(worker, "--coordinator").partition(":")[0]
    for holder, valid in (("coordinator", True), ("worker", False)):
        command = [OPENSSL, "verify", "-CAfile=ca.crt", f"-verify_hostname={host}", f"{holder}.crt"]
        result = subprocess.run(command, cwd=site.credentials, capture_output=True, check=False)
        assert (result.returncode == 0) == valid


@pytest.mark.parametrize("selector", [COORDINATOR, WORKERS], ids=["coordinator", "worker"])
def test_metrics_need_tls_and_a_token_and_logs_are_json(site, overlay, selector):
    (pod,) = site.kubelet.pods(selector)
    port = site.kubelet.port(pod, port_number(pod, "metrics"))
    tls = ssl.create_default_context(cafile=site.credentials / "ca.crt")
    tls.check_hostname = False
    token = (site.credentials / "reader.token").read_text().strip()
    metrics = web.Site(f"https://127.0.0.1:{port}", tls)
    assert metrics.ask("/metrics").status == 401
    assert metrics.ask("/metrics", **web.bearer(token)).status == 200
    log = site.container(pod).log
    assert [json.loads(line) for line in re.findall(r"^\{.*\n", log, re.MULTILINE)]
    assert token not in log


def test_a_gpu_site_adds_rdma_devices_and_stays_restricted(site):
    site.apply("gpu")
    site.plane.shell(ADD_RDMA)

    def replaced():
        pods = site.kubelet.pods(WORKERS)
        return [it for it in pods if len(container_of(it)["resources"]["limits"]) > 3]

    (worker,) = site.kubelet.run_until(replaced, "a pod with RDMA devices")
    limits = container_of(worker)["resources"]["limits"]
    assert (limits["nvidia.com/gpu"], limits["rdma/rdma_shared_device_a"]) == ("4", "1")
    (shm,) = (it["emptyDir"] for it in worker["spec"]["volumes"] if it["name"] == "shm")
    assert shm == {"medium": "Memory", "sizeLimit": "16Gi"}


def test_the_disruption_budget_lets_one_worker_go_at_a_time(site):
    site.apply("cpu")
    site.scale(2)

    def allowed():
        budget = site.plane.call("GET", "poddisruptionbudgets/muster-worker", api="apis/policy/v1")
        return budget["status"]["disruptionsAllowed"]

    def evict(name):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        site.plane.call("POST", f"pods/{name}/eviction", eviction)

    site.kubelet.run_until(allowed, "the budget to allow an eviction")
    first, second = (pod["metadata"]["name"] for pod in site.kubelet.pods(WORKERS))
    evict(first)
    with pytest.raises(ApiError, match="disruption budget"):
        evict(second)


def endless_job(name, s3, tmp_path):
    local = make_job(tmp_path, (64, 512, 3), rows=1600, max_steps=10**9, workers={"max": 4})
    spec = local.spec | {"model": {"mlp": {"hidden": [512]}}, "name": name}
    spec["output"] = f"s3://{BUCKET}/runs/{name}"
    spec["data"] = {"train": [s3.upload(tmp_path / "train.safetensors", f"s3://{BUCKET}/data")]}
    return StoredJob(tmp_path, spec, s3, "")


def test_scaling_resizes_a_running_job_and_loses_no_step(site, s3, tmp_path):
    site.apply("cpu")
    site.kubelet.exit_codes.clear()
    job = endless_job("resized", s3, tmp_path)
    outside = site.run("submit", job.write(), "--output", f"s3://{BUCKET}/other", check=False)
    assert "--output-root" in outside.stderr
    site.run("submit", job.write())

    for count in (1, 2, 1):
        site.train_on(job.name, count)
    site.scale(0)
    waiting = site.await_job(job.name, lambda it: not it["workers"], "the last worker to leave")
    assert waiting["checkpoint"]["step"] == waiting["step"]

    site.plane.call("DELETE", "pods/muster-coordinator-0")
    site.kubelet.run_until(lambda: "muster-coordinator-0" in site.kubelet.exit_codes, "its exit")
    site.train_on(job.name, 1)
    ended = site.finish(job.name)

    changes = [it for it in ended["events"] if re.match("WORKER_|RECOVERED", it["kind"])]
    kinds = [it["kind"].removeprefix("WORKER_") for it in changes]
    assert kinds == ["JOINED", "DRAINED", "DRAINED", "JOINED"]
    assert changes[-1]["step"] == waiting["step"]
    lines = job.lines()
    assert [line["step"] for line in lines] == list(range(1, ended["step"] + 1))
    assert [size for size, _ in groupby(line["workers"] for line in lines)] == [1, 2, 1]
    assert set(site.kubelet.exit_codes.values()) == {0}


def test_a_job_survives_pods_that_are_killed_for_their_memory_limit(site, s3, tmp_path):
    site.apply("cpu")
    site.scale(0)
    # The manifests' own limits would take 8 GiB to reach.
    small = "--requests=memory=384Mi --limits=memory=384Mi"
    site.plane.shell(
        f"kubectl -n muster set resources {small} deployment/muster-worker "
        "statefulset/muster-coordinator"
    )
    site.scale(2)
    job = endless_job("killed", s3, tmp_path)
    site.run("submit", job.write())
    site.train_on(job.name, 2)

    victims = [site.kubelet.pods(WORKERS)[0], *site.kubelet.pods(COORDINATOR)]
    names = [pod["metadata"]["name"] for pod in victims]
    for pod, name in zip(victims, names, strict=True):
        site.container(pod).exec("perl", "-e", FILL_MEMORY, "2000000")
        site.kubelet.run_until(lambda name=name: name in site.kubelet.oom_kills, "the restart")
        site.train_on(job.name, 2)
    ended = site.finish(job.name)

    assert site.kubelet.oom_kills == names
    changes = [it for it in ended["events"] if it["kind"].startswith("WORKER_")]
    assert [it["kind"] for it in changes[-2:]] == ["WORKER_LOST", "WORKER_JOINED"]
    assert all(names[0] in it["message"] for it in changes[-2:])
    assert [line["step"] for line in job.lines()] == list(range(1, ended["step"] + 1))


def test_an_eks_site_gives_both_daemons_its_role_and_the_way_to_its_agent(site):
    """The pods keep their keys, and so ask nobody for credentials."""
    role = "arn:aws:iam::111122223333:role/muster"
    site.apply("cpu")
    site.plane.shell(ADD_ROLE, ROLE_ARN=role)
    site.scale(1)
    assert [it["spec"]["serviceAccountName"] for it in site.kubelet.pods()] == ["muster"] * 2
    account = site.plane.call("GET", "serviceaccounts/muster")
    assert account["metadata"]["annotations"]["eks.amazonaws.com/role-arn"] == role
    volumes = [it for pod in site.kubelet.pods() for it in pod["spec"]["volumes"]]
    assert not any("projected" in it for it in volumes), "a pod has a token for Kubernetes's API"
    path = "networkpolicies/muster-pod-identity"
    policy = site.plane.call("GET", path, api="apis/networking.k8s.io/v1")["spec"]
    assert len(site.kubelet.pods(policy["podSelector"]["matchLabels"])) == 2
    (rule,) = policy["egress"]
    assert rule["ports"] == [{"port": 80, "protocol": "TCP"}]
    assert [it["ipBlock"]["cidr"] for it in rule["to"]] == ["169.254.170.23/32", "fd00:ec2::23/128"]
