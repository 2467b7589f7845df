"""A real PostgreSQL in a temporary folder, reachable only through a Unix socket there.

tests/conftest.py loads it as a plugin, so its fixtures are there for every test.
"""

import contextlib
import itertools
import os
import pwd
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.processes import eventually

__all__ = ["database_url", "postgres_server", "postgres_url"]

# Popen's own `user` forks this process, and gRPC's threads can crash the copy before it execs.
_AS_USER = """
import os, sys
os.setgroups([])
os.setgid(int(sys.argv[2]))
os.setuid(int(sys.argv[1]))
os.execv(sys.argv[3], sys.argv[3:])
"""


def find_binaries():
    """The folder that holds initdb and postgres, or None."""
    installed = Path("/usr/lib/postgresql").glob("*/bin")
    newest_first = sorted(installed, key=lambda folder: float(folder.parent.name), reverse=True)
    for folder in [*map(Path, os.get_exec_path()), *newest_first]:
        if all(os.access(folder / name, os.X_OK) for name in ("initdb", "postgres")):
            return (folder / "postgres").resolve().parent  # where the other programs are too
    return None


def missing(what):
    if os.environ.get("CI"):
        pytest.fail(f"{what} is not installed, and CI must test it")
    pytest.skip(f"{what} is not installed")


class PostgresServer:
    """A PostgreSQL process with its data. It survives its own crash even without `fsync`."""

    def __init__(self, fsync=True, parent="/tmp"):
        self._fsync = fsync
        self._binaries = find_binaries() or missing("PostgreSQL")
        try:
            import psycopg
        except ImportError:
            missing("psycopg")
        self._psycopg = psycopg
        self.Unreachable = psycopg.OperationalError
        self._process = None
        self._numbers = itertools.count()
        # A socket's path must be short, and pytest's own folders are closed to other users.
        self.folder = Path(tempfile.mkdtemp(prefix="podyard-pg-", dir=parent))
        self.socket = self.folder / ".s.PGSQL.5432"
        self._listen, self._env = "", {}  # its TCP address, and more variables
        self._prefix = []  # of every command
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            nobody = pwd.getpwnam("nobody")
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
            self._prefix = [
                sys.executable,
                "-c",
                _AS_USER,
                str(nobody.pw_uid),
                str(nobody.pw_gid),
            ]

    def initialize(self):
        options = ["--username=podyard", "--auth=trust", "--encoding=UTF8", "--locale=C"]
        self._run("initdb", "--no-sync", *options, "data")

    def _run(self, program, *args):
        done = subprocess.run(
            [*self._prefix, self._binaries / program, *args],
            capture_output=True,
            text=True,
            cwd=self.folder,
        )
        assert done.returncode == 0, done.stderr

    def start(self):
        """Unless it runs."""
        if self._process is not None:
            return
        log = self.folder / "log"
        options = ["-D", "data", "-k", self.folder, "-h", self._listen, "-p5432"]
        options += ["-c", f"fsync={self._fsync}"]
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                [*self._prefix, self._binaries / "postgres", *options],
                env=os.environ | self._env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                cwd=self.folder,
            )

        def answers():
            assert self._process.poll() is None, log.read_text()
            try:
                self.execute("SELECT 1")
            except self.Unreachable:
                return False
            return True

        eventually(answers, timeout=60)

    def stop(self):
        """Stop as a crash would: the next start recovers from the log."""
        if self._process is not None:
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait()
            self._process = None

    def close(self):
        self.stop()
        shutil.rmtree(self.folder)

    def url(self, database):
        return f"postgresql://podyard@/{database}?host={self.folder}&port=5432"

    def execute(self, statement):
        self.query(self.url("postgres"), statement)

    def query(self, url, statement):
        """The rows, if the statement gives any."""
        with self._psycopg.connect(url, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else []

    def create_database(self, options=""):
        """The URL of a new, empty database."""
        name = f"test_{next(self._numbers)}"
        self.execute(f"CREATE DATABASE {name} {options}")
        return self.url(name)

    @contextlib.contextmanager
    def temporary_database(self):
        """The URL of a new database, dropped on exit.

        A database is hundreds of files, which are slow to delete once they have reached the disk.
        """
        name = f"test_{next(self._numbers)}"
        self.execute(f"CREATE DATABASE {name}")
        yield self.url(name)
        self.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture(scope="session")
def postgres_server():
    server = PostgresServer(fsync=False)
    try:
        server.initialize()
        server.start()
        yield server
    finally:
        server.close()


@pytest.fixture
def postgres_url(postgres_server):
    with postgres_server.temporary_database() as url:
        yield url


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'podyard.db'}"
    return request.getfixturevalue("postgres_url")
