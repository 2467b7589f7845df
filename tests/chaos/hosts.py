"""A cluster whose servers, agents and PostgreSQL servers each have a host, and talk over TLS."""

import subprocess

from tests.chaos.cluster import Cluster, Member, Server
from tests.support import namespaces, wall_clock
from tests.support.certificates import Authority
from tests.support.fork_server import Fork
from tests.support.network import Network
from tests.support.replication import PostgresHost, ReplicatedPostgres


class HostMember(Member):
    """A process on a host of its own, with that host's wall clock."""

    def _start(self, *, fresh, env, **options):
        """Start it as a fork, even to restart it: imports would be most of a long run's work."""
        env = env | self.clock.env
        return Fork(self._args, network=self.host.namespace, env=env, **options)


class HostAgent(HostMember):
    def __init__(self, cluster, name, args):
        self.host, self.clock = cluster.add_host(name)
        super().__init__(cluster, name, [*args, "--ca-file", str(cluster.ca_file)])
        # A small disk of its own, which a fault can fill.
        self.state_dir.mkdir(parents=True)
        options = "size=16m,nr_inodes=5000"
        subprocess.run(["mount", "-t", "tmpfs", "-o", options, "disk", self.state_dir], check=True)


class HostServer(HostMember, Server):
    def __init__(self, cluster, name):
        self.host, self.clock = cluster.add_host(name)
        address = f"{self.host.address}:7451"
        certificate, key = cluster.authority.issue(name, self.host.address)
        tls = ["--tls-cert", certificate, "--tls-key", key, "--tls-ca", cluster.ca_file]
        super().__init__(cluster, name, address, ["--db", cluster.url, "--listen", address, *tls])


class HostCluster(Cluster):
    """Make one at most, under `namespaces.run`. The caller's process is on the clients' host.

    Without `synchronous`, the standby may lack commits: a fault for the checker to find.
    """

    server_class, agent_class = HostServer, HostAgent

    def __init__(self, node_lease, seed=0, synchronous=True):
        self.network = Network(seed)
        super().__init__(node_lease=node_lease, parent=namespaces.SCRATCH)
        wall_clock.preload(self.folder)
        self.authority = Authority(self.folder / "certificates")
        self.ca_file = self.authority.certificate
        pair = [PostgresHost(*self.add_host(f"db-{n}"), self.authority) for n in range(2)]
        self.postgres = ReplicatedPostgres(*pair, synchronous)
        self.url = self.postgres.url(self.ca_file)
        for server in pair:
            (self.folder / f"{server.name}.log").symlink_to(server.folder / "log")

    def stop(self):
        super().stop()
        for agent in (each for each in self.agents if each.state_dir.is_mount()):
            subprocess.run(["umount", agent.state_dir], check=True)

    def add_host(self, name):
        """A new host, and its wall clock."""
        return self.network.add_host(name), wall_clock.WallClock(self.folder / f"{name}.clock")
