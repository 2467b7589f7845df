"""Servers, agents and their database as real processes, on loopback behind proxies."""

import os
import re
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import grpc
import psutil
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.support.processes import Site, eventually, start
from tests.support.proxy import Proxy
from tests.support.wire import Wire

AGENT_CPUS = 3
CAN_LIMIT_FILES = hasattr(psutil.Process, "rlimit")

_ROOT = Path(__file__).parents[2]
_LEADER = "SELECT address FROM podyard_leader WHERE expires_at > extract(epoch FROM now())"


class Member:
    """A process that can be started again and again. All its runs share one log."""

    def __init__(self, cluster, name, args):
        self.name = name
        self.log = cluster.folder / f"{name}.log"
        self.process = None
        self.struck_at = None  # when it was last killed, terminated or frozen
        self._cluster = cluster
        self._args = list(map(str, args))
        self._log_start = 0

    @property
    def state_dir(self):
        """An agent's."""
        return self._cluster.site.home / "agents" / self.name

    def spawn(self):
        """Start the process. A restart gets a new interpreter, as in `Site.serve`."""
        restart = self.log.exists()
        with open(os.devnull) as nothing, self.log.open("ab") as output:
            self._log_start = output.tell()
            streams = {"stdin": nothing, "stdout": output, "stderr": output}
            self.process = self._start(
                fresh=restart, env=self._cluster.site.env, cwd=_ROOT, **streams
            )

    def _start(self, **options):
        return start(self._args, **options)

    def revive(self):
        self.spawn()

    def output(self):
        """Of the latest run."""
        return self.log.read_bytes()[self._log_start :].decode(errors="replace")

    def kill(self):
        self._end(signal.SIGKILL)

    def terminate(self):
        """Returns the exit code."""
        return self._end(signal.SIGTERM)

    def freeze(self):
        self.struck_at = time.monotonic()
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def _end(self, number):
        if self.process.poll() is not None:
            self._cluster.note_death(self)
        self.struck_at = time.monotonic()
        self.process.send_signal(number)
        code = self.process.wait(60)
        self.process = None
        return code


class Server(Member):
    """A `podyard serve` that clients and other servers reach at `address`."""

    def __init__(self, cluster, name, address, flags):
        common = ["--advertise", address, "--node-lease", f"{cluster.node_lease}s"]
        super().__init__(cluster, name, ["serve", *flags, *common])
        self.address = address
        self.wire = None

    @property
    def token(self):
        return self._cluster.site.token

    def start(self):
        self.spawn()
        assert self.came_up(), self.output()

    def revive(self):
        """As a service manager would: a server does not start while its database is away."""

        def started():
            self.spawn()
            return self.came_up()

        eventually(started, timeout=90)

    def came_up(self):
        """Wait until it listens, or has given up."""
        listening = re.compile(r"listening on (\S+:\d+)\n")
        eventually(lambda: self.process.poll() is not None or listening.search(self.output()), 90)
        if not (found := listening.search(self.output())):
            return False
        self._listening(found[1])
        return True

    def _listening(self, address):
        self.reconnect()

    def reconnect(self):
        """A new channel has no backoff to sit out."""
        self.wire = Wire(self, self._cluster.ca_file)

    def healthy(self):
        stub = health_pb2_grpc.HealthStub(self.wire.channel)
        try:
            status = stub.Check(health_pb2.HealthCheckRequest(), timeout=30).status
        except grpc.RpcError:
            self.reconnect()
            return None
        return status == health_pb2.HealthCheckResponse.SERVING

    def limit_files(self, size):
        """Writes past `size` bytes of any file fail, as on a full disk. None lifts the limit."""
        limits = resource.RLIM_INFINITY if size is None else size, resource.RLIM_INFINITY
        psutil.Process(self.process.pid).rlimit(resource.RLIMIT_FSIZE, limits)

    def close(self):
        """Release what it needs between its runs."""


class Replica(Server):
    """Clients and other replicas reach it through `front`, and it PostgreSQL through `back`."""

    def __init__(self, cluster, name):
        self.front, self.back, url = Proxy(), None, cluster.url
        if postgres := cluster.postgres:
            folder = Path(tempfile.mkdtemp(dir=postgres.folder))
            self.back = Proxy(postgres.socket, folder / postgres.socket.name)
            url = url.replace(str(postgres.folder), str(folder))
        flags = ["--db", url, "--listen", "127.0.0.1:0"]
        super().__init__(cluster, name, self.front.address, flags)

    def _start(self, *, fresh, **options):
        if bug := self._cluster.bug:
            planted = [sys.executable, "-m", "tests.chaos.planted", bug]
            return subprocess.Popen([*planted, *self._args], **options)
        return super()._start(fresh=fresh, **options)

    def _listening(self, address):
        self.front.target = address
        super()._listening(address)

    def close(self):
        for proxy in filter(None, (self.front, self.back)):
            proxy.close()

    def kill(self):
        self.front.target = None  # the port may go to another program
        super().kill()

    def terminate(self):
        self.front.target = None
        return super().terminate()


class Cluster:
    """On SQLite unless `postgres` is given. `bug` names one of `planted.BUGS` for its servers."""

    server_class, agent_class = Replica, Member
    ca_file = None  # without TLS

    def __init__(self, postgres=None, node_lease=30, bug=None, parent="/tmp"):
        # Pods may run as another user, to whom pytest's own folders are closed.
        self.folder = Path(tempfile.mkdtemp(prefix="podyard-chaos-", dir=parent))
        self.folder.chmod(0o711)
        self.site = Site(self.folder)
        self.postgres = postgres
        self.url = postgres.create_database() if postgres else f"sqlite:///{self.folder}/podyard.db"
        self.node_lease = node_lease
        self.bug = bug
        self.replicas, self.agents = [], []
        self.deaths = []  # of processes that nobody had signalled

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.stop()
        shutil.rmtree(self.folder)

    @property
    def members(self):
        return [*self.replicas, *self.agents]

    @property
    def addresses(self):
        return ",".join(each.address for each in self.replicas)

    def serve(self, count=1):
        """Start more replicas, and return them. The very first one leads."""
        new = [self.server_class(self, f"server-{len(self.replicas) + n}") for n in range(count)]
        self.replicas += new
        for group in (new[:1], new[1:]):
            for replica in group:
                replica.spawn()
            for replica in group:
                assert replica.came_up(), replica.output()
        return new

    def add_agent(self, name, addresses=None):
        flags = ["--name", name, "--cpu", str(AGENT_CPUS), "--ignore-pressure"]
        server = ["--server", addresses or self.addresses]
        self.agents.append(self.agent_class(self, name, ["agent", *flags, *server]))
        self.agents[-1].spawn()
        return self.agents[-1]

    def leader(self):
        """The replica whose lease is running, if the database can tell of one."""
        if not self.postgres:
            return self.replicas[0]
        try:
            rows = self.postgres.query(self.url, _LEADER)
        except self.postgres.Unreachable:
            return None
        return next((each for each in self.replicas if (each.address,) in rows), None)

    def revision(self):
        """As PostgreSQL has it, or 0 while that is away."""
        try:
            return self.postgres.query(self.url, "SELECT revision FROM podyard_state")[0][0]
        except self.postgres.Unreachable:
            return 0

    def note_death(self, member):
        last_words = member.output().strip().rpartition("\n")[2]
        self.deaths.append(f"{member.name} exited with {member.process.returncode}: {last_words}")

    def stop(self):
        for member in self.members:
            if member.process:
                member.kill()
        for replica in self.replicas:
            replica.close()
        self.site.close()
