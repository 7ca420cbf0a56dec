"""Hosts that are network namespaces, which reach nothing until they are given links."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

# Routable only inside these namespaces.
SUBNET = "10.77.0"


class NoNamespacesError(Exception):
    def __init__(self) -> None:
        super().__init__("needs iproute2 and the right to create network namespaces")


@dataclass(frozen=True)
class Host:
    namespace: str
    address: str

    @property
    def launcher(self) -> tuple[str, ...]:
        """Runs the command that follows it on this host."""
        return ("ip", "netns", "exec", self.namespace)

    def run(self, command: str) -> None:
        subprocess.run([*self.launcher, *command.split()], check=True)

    def bring_up(self, interface: str) -> None:
        self.run(f"ip address add {self.address}/24 dev {interface}")
        self.run(f"ip link set {interface} up")


@contextmanager
def hosts(*names: str) -> Iterator[dict[str, Host]]:
    made = {
        name: Host(f"muster-{os.getpid()}-{name}", f"{SUBNET}.{number}")
        for number, name in enumerate(names, start=1)
    }
    with ExitStack() as stack:
        for host in made.values():
            add = ["ip", "netns", "add", host.namespace]
            if not shutil.which("ip") or subprocess.run(add, check=False).returncode:
                raise NoNamespacesError
            stack.callback(subprocess.run, ["ip", "netns", "delete", host.namespace], check=False)
            host.run("ip link set lo up")
        yield made


@contextmanager
def slow_pair(megabits: int) -> Iterator[tuple[Host, Host]]:
    """Two hosts whose `eth0`s are joined, and carry that many megabits a second each way."""
    with hosts("near", "far") as pair:
        near, far = pair.values()
        near.run(f"ip link add eth0 type veth peer name eth0 netns {far.namespace}")
        for host in (near, far):
            host.bring_up("eth0")
            host.run(f"tc qdisc add dev eth0 root tbf rate {megabits}mbit burst 32kb latency 50ms")
        yield near, far
