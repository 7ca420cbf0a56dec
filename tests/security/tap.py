"""A relay of Ethernet frames between two hosts, which keeps what it sees and can flip a bit."""

from __future__ import annotations

import os
import select
import socket
import struct
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from tests.harness import network

SOL_PACKET, PACKET_VNET_HDR, SO_RCVBUFFORCE = 263, 15, 33
# With virtio's header before it, a frame keeps the mark that its checksum needs no check.
IP_START = 24
IPV4 = b"\x08\x00"
LARGE = 4096


def open_interface(host: network.Host, name: str) -> socket.socket:
    def open_there() -> socket.socket:
        with Path("/run/netns", host.namespace).open() as namespace:
            os.setns(namespace.fileno(), os.CLONE_NEWNET)
        end = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
        end.setsockopt(SOL_PACKET, PACKET_VNET_HDR, 1)
        end.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 64 << 20)
        end.bind((name, socket.ETH_P_ALL))
        return end

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(open_there).result()


class Tap:
    def __init__(self, near: network.Host, far: network.Host) -> None:
        self.near, self.far = near, far
        # Of every TCP segment, while `keeps` is set.
        self.payloads: list[bytes] = []
        self.keeps = True
        self.spared_port = 0
        self.flips_wanted = 0
        self.over = False

    def relay(self, ends: list[socket.socket]) -> None:
        while not self.over:
            for end in select.select(ends, [], [], 0.05)[0]:
                frame = bytearray(end.recv(1 << 17))
                self.inspect(frame)
                ends[1 - ends.index(end)].send(frame)

    def inspect(self, frame: bytearray) -> None:
        if frame[IP_START - 2 : IP_START] != IPV4 or frame[IP_START + 9] != socket.IPPROTO_TCP:
            return
        tcp = IP_START + 4 * (frame[IP_START] & 15)
        payload = bytes(frame[tcp + 4 * (frame[tcp + 12] >> 4) :])
        if self.keeps:
            self.payloads.append(payload)
        spared = self.spared_port in struct.unpack_from("!HH", frame, tcp)
        # Gloo's own headers are mostly zeros.
        in_message = len(payload) > LARGE and bytes(4) not in frame[-300:-100]
        if self.flips_wanted and in_message and not spared:
            frame[-200] ^= 64
            self.flips_wanted -= 1


@contextmanager
def tapped_pair() -> Iterator[Tap]:
    with network.hosts("near", "far", "tap") as hosts:
        middle = hosts["tap"]
        for name in ("near", "far"):
            middle.run(f"ip link add {name} up type veth peer eth0 netns {hosts[name].namespace}")
            hosts[name].bring_up("eth0")
        tap = Tap(hosts["near"], hosts["far"])
        with open_interface(middle, "near") as near, open_interface(middle, "far") as far:
            thread = threading.Thread(target=tap.relay, args=([near, far],))
            thread.start()
            try:
                yield tap
            finally:
                tap.over = True
                thread.join()
