"""PostgreSQL on two hosts: a primary and its synchronous standby, which can change places."""

import shutil

from tests.support import namespaces
from tests.support.postgres import PostgresServer
from tests.support.processes import eventually

_SETTINGS = """
ssl = on
ssl_cert_file = '../server.crt'
ssl_key_file = '../server.key'
shared_buffers = 32MB
max_wal_size = 64MB
wal_keep_size = 128MB
wal_retrieve_retry_interval = 200ms
"""
# A standby heeds no connect_timeout. If its primary crashes behind a partition, in the middle of a
# handshake, only TCP can tell it to try again.
_KEEPALIVES = "keepalives_idle=2 keepalives_interval=1 keepalives_count=8 tcp_user_timeout=10000"
_ACCESS = """
local all,replication all trust
hostssl all,replication all all trust
"""


class PostgresHost(PostgresServer):
    """A PostgreSQL server that other hosts reach over TLS only.

    `query` goes through its Unix socket, and so works whatever becomes of the network.
    """

    def __init__(self, host, clock, authority):
        super().__init__(fsync=False, parent=namespaces.SCRATCH)
        self.name, self.host, self.clock = host.name, host, clock
        self._prefix = [*host.prefix, *self._prefix]
        self._listen = host.address
        # A standby looks for a client certificate in HOME, and fails if it may not.
        self._env = clock.env | {"HOME": str(self.folder)}
        certificate, key = authority.issue(host.name, host.address)
        for source, name in ((certificate, "server.crt"), (key, "server.key")):
            shutil.chown(shutil.copy(source, self.folder / name), self.folder.owner())

    def initialize(self):
        super().initialize()
        with (self.folder / "data/postgresql.conf").open("a") as settings:
            settings.write(_SETTINGS)
        (self.folder / "data/pg_hba.conf").write_text(_ACCESS)

    def follow(self, primary):
        """Start as a standby, from a new copy of the primary's data."""
        data = self.folder / "data"
        shutil.rmtree(data, ignore_errors=True)
        # The primary times a copy out by its wall clock, which a fault may step meanwhile.
        url = primary.url("postgres") + "&options=-cwal_sender_timeout%3D0"
        source = ["--dbname", url, "--checkpoint=fast"]
        self._run("pg_basebackup", *source, "--no-sync", "--no-manifest", "--pgdata=data")
        upstream = f"host={primary.host.address} user=podyard sslmode=require {_KEEPALIVES}"
        (data / "postgresql.auto.conf").write_text(f"primary_conninfo = '{upstream}'\n")
        (data / "standby.signal").touch()
        self.start()

    def value(self, statement):
        """The one value that a statement gives."""
        [[value]] = self.query(self.url("postgres"), statement)
        return value


class ReplicatedPostgres:
    """A primary and a standby, managed as Patroni's synchronous mode would.

    A promoted standby commits alone until it has a standby of its own. Without `synchronous` the
    primary never waits for the standby, and a failover can lose commits.

    Invariants:
    - With `synchronous`, the standby has every acknowledged commit, except from `promote` until
      `restore_standby` returns.
    """

    def __init__(self, primary, standby, synchronous=True):
        self.servers = self.primary, self.standby = primary, standby
        self.Unreachable = primary.Unreachable
        self._synchronous = synchronous
        primary.initialize()
        primary.start()
        self.restore_standby()

    @property
    def host(self):
        return self.primary.host

    @property
    def clock(self):
        return self.primary.clock

    def stop(self):
        """Crash the primary."""
        self.primary.stop()

    def start(self):
        self.primary.start()

    def is_waiting(self):
        """Whether a commit waits for the standby."""
        waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
        return bool(self.primary.value(waiting))

    def url(self, ca_file):
        """The URL by which other hosts find whichever server is the primary."""
        hosts = ",".join(f"{each.host.address}:5432" for each in self.servers)
        options = "target_session_attrs=read-write&connect_timeout=2"
        tls = f"sslmode=verify-full&sslrootcert={ca_file}"
        return f"postgresql://podyard@{hosts}/postgres?{options}&{tls}"

    def query(self, _url, statement):
        """Ask the primary, as `PostgresServer.query` does, but never through the network."""
        return self.primary.query(self.primary.url("postgres"), statement)

    def promote(self):
        """Make the standby the primary. The old primary must have stopped."""
        assert self.standby.value("SELECT pg_promote()")
        self.primary, self.standby = self.standby, self.primary

    def restore_standby(self):
        """Build the standby anew, and wait until a failover to it would be safe."""
        primary = self.primary
        self.standby.follow(primary)
        self._await_standby("state = 'streaming'")
        if self._synchronous:
            primary.execute("ALTER SYSTEM SET synchronous_standby_names = '*'")
            primary.execute("SELECT pg_reload_conf()")
            self._await_standby("sync_state = 'sync'")
            # Commits wait only once the checkpointer has read the setting, as it does before this.
            primary.execute("CHECKPOINT")
        written = primary.value("SELECT pg_current_wal_flush_lsn()")
        self._await_standby(f"flush_lsn >= '{written}'")

    def _await_standby(self, condition):
        statement = f"SELECT count(*) FROM pg_stat_replication WHERE {condition}"
        eventually(lambda: self.primary.value(statement), timeout=60, pause=0.1)
