"""Two pairs of workers that share a link of 100 Mbit/s: hybrid sharding, and DiLoCo's traffic."""

from __future__ import annotations

import argparse
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tests.benchmarks.measure import spread, step_milliseconds
from tests.benchmarks.runs import run_ranks
from tests.benchmarks.workloads import WORKLOADS
from tests.harness.cluster import Cluster
from tests.harness.jobs import Job
from tests.harness.network import Host, NoNamespacesError, slow_pair

MEGABITS = 100
PAIRS = {"workers": 2, "sharded": {}}
ROUNDS_OF_DILOCO = 6
LEAST_SPEED = 1.5
# The packets' headers and the far workers' reports to the coordinator cross the link too.
MOST_TRAFFIC = 1.01


@dataclass(frozen=True)
class Run:
    milliseconds: float
    # Over the link, in both directions together.
    megabytes: float


def link_megabytes(hosts: Sequence[Host]) -> float:
    read = ["cat", "/sys/class/net/eth0/statistics/tx_bytes"]
    return sum(int(subprocess.check_output([*it.launcher, *read])) for it in hosts) / 1e6


def run_muster(job: Job, hosts: Sequence[Host], scratch: Path) -> float:
    near, workers = hosts[0], job.spec["workers"]["min"]
    with Cluster(scratch, "--insecure", host=near.address, launcher=near.launcher) as cluster:
        for index in range(workers):
            # Names that alternate between the hosts, so that they do not make the groups.
            cluster.start_worker(f"w{index}", launcher=hosts[index % 2].launcher)
        cluster.await_pool(workers)
        cluster.run("submit", job.write(), "--wait")
    return step_milliseconds([line["time"] for line in job.lines()], job.spec["log_every"])


def run_pytorch(job: Job, hosts: Sequence[Host], _scratch: Path) -> float:
    launchers = [host.launcher for host in hosts for _ in range(2)]
    run = run_ranks(job, sys.executable, "pytorch_peer", launchers, GLOO_SOCKET_IFNAME="eth0")
    return run.milliseconds


type Runner = Callable[[Job, Sequence[Host], Path], float]


def take_turns(setups: dict[str, tuple[Job, Runner]], rounds: int) -> list[list[Run]]:
    runs: dict[str, list[Run]] = {name: [] for name in setups}
    with slow_pair(MEGABITS) as hosts:
        for _ in range(rounds):
            for name, (job, runner) in setups.items():
                with tempfile.TemporaryDirectory() as scratch:
                    own = job.variant(job.name, output=f"{scratch}/output")
                    before = link_megabytes(hosts)
                    milliseconds = runner(own, hosts, Path(scratch))
                    runs[name].append(Run(milliseconds, link_megabytes(hosts) - before))
    for name, results in runs.items():
        times = spread([it.milliseconds for it in results], 0)
        print(f"{name:32}{times:24}{spread([it.megabytes for it in results], 1)}", flush=True)
    return list(runs.values())


def compare_hybrid_sharding(base: Job, rounds: int) -> None:
    job = base.variant("hybrid", strategy={"ddp": {}}, group=PAIRS, workers={"min": 4})
    theirs, ours = take_turns(
        {"PyTorch HSDP": (job, run_pytorch), "ddp in pairs": (job, run_muster)}, rounds
    )
    speeds = [a.milliseconds / b.milliseconds for a, b in zip(theirs, ours, strict=True)]
    verdict = "met" if statistics.median(speeds) >= LEAST_SPEED else "MISSED"
    print(f"Hybrid sharding is {spread(speeds)} times as fast: at least {LEAST_SPEED} {verdict}")


def compare_diloco(base: Job, rounds: int) -> None:
    period = base.spec["log_every"] = 4
    alone = base.variant("alone", strategy={"diloco": {}}, period={"steps": period})
    alone.spec |= {"workers": {"min": 2}, "max_steps": period * ROUNDS_OF_DILOCO}
    paired = alone.variant("paired", group=PAIRS, workers={"min": 4})
    singles, pairs = take_turns(
        {"diloco, single workers": (alone, run_muster), "diloco in pairs": (paired, run_muster)},
        rounds,
    )
    shares = [a.megabytes / b.megabytes for a, b in zip(pairs, singles, strict=True)]
    verdict = "met" if statistics.median(shares) <= MOST_TRAFFIC else "MISSED"
    print(f"Pairs send {spread(shares, 3)} times as much: at most {MOST_TRAFFIC} {verdict}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    print(f"Median (least-most) of {rounds} rounds.\n{'':32}{'ms per step':24}MB over the link")
    with tempfile.TemporaryDirectory() as folder:
        job = replace(WORKLOADS["gpt2"], steps_per_block=2, blocks=9).job(Path(folder))
        try:
            compare_hybrid_sharding(job, rounds)
            compare_diloco(job, rounds)
        except NoNamespacesError as error:
            raise SystemExit(f"This benchmark {error}.") from None


if __name__ == "__main__":
    main()
