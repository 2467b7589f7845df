"""Hosts as network namespaces, joined by a router that can drop and delay their packets.

Each host has a veth link to the router, whose kernel forwards. To impair one direction between two
hosts, a routing rule diverts its packets into a tun device, where a thread drops them or writes
them back later. netem would do that too, but many kernels lack it. Sound paths cost no Python.
"""

import contextlib
import fcntl
import heapq
import itertools
import os
import select
import socket
import struct
import subprocess
import threading
import time
from collections import defaultdict
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

from tests.support import namespaces

_SUBNET = "192.0.2"  # reserved for documentation, and there is no route out of these namespaces
_ROUTER = f"{_SUBNET}.1"
_TUNSETIFF, _IFF_TUN, _IFF_NO_PI = 0x400454CA, 0x1, 0x1000
# A packet that comes back from the tun device would fail the check of its source's route.
_FORWARD = """
cd /proc/sys/net/ipv4 && echo 1 > ip_forward && echo 0 | tee conf/*/rp_filter > /dev/null
"""


class Host(NamedTuple):
    name: str
    address: str

    @property
    def namespace(self):
        return f"/run/netns/{self.name}"

    @property
    def prefix(self):
        """What to put before a command to run it on this host. The process id stays the same."""
        return ["nsenter", f"--net={self.namespace}"]


@dataclass(eq=False)
class Impairment:
    """What happens to the packets on some paths, and to how many it has happened."""

    loss: float = 0  # the share that is dropped: 1 is a partition
    delay: float = 0  # seconds
    jitter: float = 0  # up to this much more delay, which also reorders packets
    dropped: int = 0
    delayed: int = 0


class Network:
    """The router and its hosts. The calling process is on the host `here`.

    It lasts as long as the namespaces of `namespaces.run`, and so has nothing to close.

    Invariants:
    - `_lock` guards `_impairments`.
    - A path has a routing rule exactly while it has impairments.
    """

    def __init__(self, seed=0):
        assert namespaces.inside(), "this would change the machine's own network"
        self.hosts = []
        self._random = Random(seed)
        self._impairments = defaultdict(list)  # by the addresses of source and destination
        self._lock = threading.Lock()
        self._tun = os.open("/dev/net/tun", os.O_RDWR)
        fcntl.ioctl(self._tun, _TUNSETIFF, struct.pack("16sH22x", b"tun", _IFF_TUN | _IFF_NO_PI))
        _ip(None, "netns add router", "link set tun netns router")
        _ip("router", "link set tun up", "route add default dev tun table 1")
        subprocess.run([*Host("router", _ROUTER).prefix, "sh", "-c", _FORWARD], check=True)
        _ip(None, f"netns attach clients {os.getpid()}")
        self.here = self._connect("clients")
        threading.Thread(target=self._relay, daemon=True).start()

    def add_host(self, name):
        _ip(None, f"netns add {name}")
        return self._connect(name)

    @contextlib.contextmanager
    def impaired(self, paths, **how):
        """Impair paths, each a pair of source and destination, and give the `Impairment`.

        Impairments of one path add up.
        """
        impairment = Impairment(**how)
        keys = {(source.address, destination.address) for source, destination in paths}
        with self._lock:
            self._change_rules("add", keys)
            for key in keys:
                self._impairments[key].append(impairment)
        try:
            yield impairment
        finally:
            with self._lock:
                for key in keys:
                    self._impairments[key].remove(impairment)
                self._change_rules("del", keys)

    def _connect(self, name):
        host = Host(name, f"{_SUBNET}.{len(self.hosts) + 2}")
        _ip(
            "router",
            f"link add {_link(host.address)} type veth peer eth0 netns {name}",
            f"address add {_ROUTER} peer {host.address} dev {_link(host.address)}",
            f"link set {_link(host.address)} up",
        )
        _ip(
            name,
            "link set lo up",
            f"address add {host.address} peer {_ROUTER} dev eth0",
            "link set eth0 up",
            f"route add {_SUBNET}.0/24 via {_ROUTER}",
        )
        self.hosts.append(host)
        return host

    def _change_rules(self, verb, keys):
        """Add or delete the rules of those paths that have no impairment."""
        sound = [key for key in keys if not self._impairments[key]]
        _ip("router", *(f"rule {verb} iif {_link(a)} to {b} priority 1 table 1" for a, b in sound))

    def _relay(self):
        held, order = [], itertools.count()
        while True:
            timeout = max(0, held[0][0] - time.monotonic()) if held else None
            if select.select([self._tun], [], [], timeout)[0]:
                packet = os.read(self._tun, 65536)
                if (delay := self._delay_of(packet)) is not None:
                    heapq.heappush(held, (time.monotonic() + delay, next(order), packet))
            while held and held[0][0] <= time.monotonic():
                os.write(self._tun, heapq.heappop(held)[2])

    def _delay_of(self, packet):
        """The seconds for which to hold a packet, or None to drop it."""
        key = socket.inet_ntoa(packet[12:16]), socket.inet_ntoa(packet[16:20])
        with self._lock:
            impairments = list(self._impairments.get(key, ()))
        delay = 0
        for each in impairments:
            if self._random.random() < each.loss:
                each.dropped += 1
                return None
            if each.delay:
                each.delayed += 1
                delay += each.delay + self._random.uniform(0, each.jitter)
        return delay


def both_ways(host, others):
    """The paths from a host to others, and back."""
    return [path for other in others for path in ((host, other), (other, host))]


def _link(address):
    """The name of the router's link to a host."""
    return f"host{address.rpartition('.')[2]}"


def _ip(namespace, *commands):
    where = ["-netns", namespace] if namespace else []
    subprocess.run(["ip", *where, "-batch", "-"], input="\n".join(commands), text=True, check=True)
