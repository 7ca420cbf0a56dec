"""A worker's default devices under a CPU limit, shown to it in a mount namespace of its own."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.harness.cluster import BIN, Cluster, Daemon

CGROUPS = Path("/sys/fs/cgroup")


def write_limit(folder, cores):
    """At the top of each hierarchy, in the words of both versions."""
    for hierarchy in [folder, *(folder / it.name for it in CGROUPS.iterdir() if it.is_mount())]:
        hierarchy.mkdir()
        (hierarchy / "cpu.max").write_text(f"{cores * 1000:.0f} 1000\n")
        (hierarchy / "cpu.cfs_quota_us").write_text(f"{cores * 1000:.0f}\n")
        (hierarchy / "cpu.cfs_period_us").write_text("1000\n")


@pytest.mark.parametrize(("limit", "devices"), [(0.5, 1), (1.9, 1), (2, 2)])
def test_a_worker_has_a_device_for_each_whole_core_of_its_limit(tmp_path, limit, devices):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two cores")
    write_limit(tmp_path / "groups", limit)
    script = f'mount --bind "$0" {CGROUPS} && exec "$@"'
    launcher = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, tmp_path / "groups"]
    if subprocess.run([*launcher, "true"], check=False).returncode != 0:
        pytest.skip("cannot make a mount namespace")
    with Cluster(tmp_path) as cluster:
        command = [*launcher, BIN / "muster-worker", "--coordinator", cluster.address]
        cluster.daemons.append(Daemon(command, tmp_path / "worker.log"))
        cluster.await_pool(1)
        assert cluster.pool()[0]["devices"] == ["cpu"] * devices
