"""The faults across hosts bite, and nothing of the hosts outlives a run."""

import contextlib
import re
import signal
import socket
import subprocess
import sys
import time
from datetime import datetime
from pathlib import Path

import grpc
import psutil
import pytest

from tests.chaos.hosts import HostCluster
from tests.support import namespaces
from tests.support.network import Network
from tests.support.processes import eventually
from tests.support.wire import Wire

pytestmark = pytest.mark.long

_HARNESS = [sys.executable, "-m", "tests.chaos"]
_ROOT = Path(__file__).parents[2]
_PORT = 7
# It answers each datagram with the datagram, and the count of those that have reached it.
_ECHO = f"""
import itertools, socket
server = socket.socket(type=socket.SOCK_DGRAM)
server.bind(("", {_PORT}))
print(flush=True)
for count in itertools.count(1):
    data, sender = server.recvfrom(100)
    server.sendto(b"%s %d" % (data, count), sender)
"""


class Echo:
    """A host with an echo server, and a socket towards it."""

    def __init__(self, network, name):
        self.host = network.add_host(name)
        self.there, self.back = [(network.here, self.host)], [(self.host, network.here)]
        command = [*self.host.prefix, sys.executable, "-c", _ECHO]
        subprocess.Popen(command, stdout=subprocess.PIPE).stdout.readline()
        self.socket = socket.socket(type=socket.SOCK_DGRAM)
        self.socket.settimeout(30)
        self.socket.connect((self.host.address, _PORT))

    def ask(self, word):
        """The next answer, after sending a word."""
        self.socket.send(word)
        return self.socket.recv(100)


@namespaces.isolated
def test_a_partition_stops_one_direction_of_one_path_until_it_heals():
    network = Network()
    echo, bystander = Echo(network, "a"), Echo(network, "b")
    with network.impaired(echo.there, loss=1) as partition:
        with network.impaired(echo.there, delay=1):
            pass  # its end must not heal the path
        echo.socket.send(b"lost")
        eventually(lambda: partition.dropped)
        assert bystander.ask(b"beside") == b"beside 1"
    assert echo.ask(b"healed") == b"healed 1"
    with network.impaired(echo.back, loss=1) as partition:
        echo.socket.send(b"heard, but not answered")
        eventually(lambda: partition.dropped)
    assert echo.ask(b"healed") == b"healed 3"


@namespaces.isolated
def test_loss_takes_some_packets_and_delay_holds_all():
    network = Network()
    echo = Echo(network, "a")
    # The delay counts the packets that the loss lets through.
    with network.impaired(echo.there, loss=0.3, delay=0.001) as lossy:
        for _ in range(100):
            echo.socket.send(b"some")
        eventually(lambda: lossy.dropped + lossy.delayed == 100)
        for _ in range(lossy.delayed):
            echo.socket.recv(100)
    assert 15 < lossy.dropped < 45
    with network.impaired(echo.there + echo.back, delay=0.2):
        sent = time.monotonic()
        assert echo.ask(b"late") == b"late %d" % (101 - lossy.dropped)
        assert time.monotonic() - sent >= 0.4


def logged_time(member, words):
    """When, by its own clock, the process logs a line with these words."""
    found = eventually(lambda: re.search(rf"^(\S+ \S+) .*{words}", member.output(), re.MULTILINE))
    return datetime.fromisoformat(found[1]).timestamp()


def hours_ahead(seconds):
    return round((seconds - time.time()) / 3600)


@namespaces.isolated
def test_each_host_has_its_own_wall_clock_and_takes_only_tls():
    cluster = HostCluster(node_lease=30)
    leader, follower = cluster.serve(2)
    database = cluster.postgres
    follower.clock.set_offset(3600)
    leader.terminate()
    assert hours_ahead(logged_time(follower, "leads now")) == 1
    database.clock.set_offset(-3600)
    now = "SELECT extract(epoch FROM now())::float8"
    assert [hours_ahead(each.value(now)) for each in database.servers] == [-1, 0]

    assert follower.wire.list().position.term
    with pytest.raises(grpc.RpcError):
        Wire(follower).list()
    assert database.primary.query(cluster.url, "SELECT 1")
    with pytest.raises(database.Unreachable, match="no encryption"):
        database.primary.query(cluster.url.replace("verify-full", "disable"), "SELECT 1")


@pytest.mark.parametrize(("ci", "code"), [("", 0), ("true", 1)])
def test_a_run_that_cannot_make_hosts_says_why_and_fails_only_in_ci(ci, code):
    done = subprocess.run(
        _HARNESS, env={"PATH": "/nowhere", "CI": ci}, cwd=_ROOT, capture_output=True, text=True
    )
    assert done.returncode == code
    assert re.search("network namespaces needs? ", done.stdout + done.stderr)


def machine_state():
    commands = (["ip", "-brief", "link"], ["ip", "rule"], ["ip", "route"])
    return [subprocess.check_output(each) for each in commands], Path("/run/netns/router").exists()


def has_ended(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["SIGINT", "SIGKILL"])
def test_a_run_that_is_ended_leaves_no_process_and_never_showed_its_network(number):
    namespaces.require()
    before = machine_state()
    command = [*_HARNESS, "--only", "isolate agent", "--minutes", "1"]
    with subprocess.Popen(command, cwd=_ROOT, stdout=subprocess.PIPE) as run:
        try:
            assert b"isolate agent" in run.stdout.readline()
            processes = psutil.Process(run.pid).children(recursive=True)
            during = machine_state()
        finally:
            run.send_signal(number)
    assert len(processes) > 10
    eventually(lambda: all(map(has_ended, processes)))
    assert before == during == machine_state()
