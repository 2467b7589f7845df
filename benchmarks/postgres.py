"""A throwaway PostgreSQL with default durability, reached only by a socket in a private folder."""

import contextlib
import importlib.util
import os
import pwd
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.servers import RunError

START_SECONDS = 60

# Popen's own `user` forks this process, and gRPC's threads can crash the copy before it execs.
_AS_USER = """
import os, sys
os.setgroups([])
os.setgid(int(sys.argv[2]))
os.setuid(int(sys.argv[1]))
os.execv(sys.argv[3], sys.argv[3:])
"""


@contextlib.contextmanager
def private_server(folder: Path) -> Iterator[str]:
    """Run the server inside the block, and give its URL."""
    programs = _programs()
    with tempfile.TemporaryDirectory(prefix="bench-pg-", dir=folder) as home:
        log = Path(home, "log")
        how: dict[str, Any] = {"cwd": home, "env": {}, "stdin": subprocess.DEVNULL}
        as_owner = []
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            nobody = pwd.getpwnam("nobody")
            os.chown(home, nobody.pw_uid, nobody.pw_gid)
            as_owner = [sys.executable, "-c", _AS_USER, str(nobody.pw_uid), str(nobody.pw_gid)]
        with log.open("wb") as output:
            how |= {"stdout": output, "stderr": output}
            options = ["--username=podyard", "--auth=trust", "--encoding=UTF8", "--locale=C"]
            initdb = [*as_owner, str(programs / "initdb"), *options, "data"]
            if subprocess.run(initdb, **how).returncode:
                raise RunError(f"initdb failed: {log.read_text()[-500:]}")
            # In a session of its own it outlives a Ctrl-C until the last database is dropped.
            command = [str(programs / "postgres"), "-D", "data", "-k", home, "-h", "", "-p5432"]
            server = subprocess.Popen([*as_owner, *command], start_new_session=True, **how)
        try:
            deadline = time.monotonic() + START_SECONDS
            while "ready to accept connections" not in log.read_text():
                if server.poll() is not None or time.monotonic() > deadline:
                    raise RunError(f"PostgreSQL did not start: {log.read_text()[-500:]}")
                time.sleep(0.05)
            yield f"postgresql://podyard@/postgres?host={home}&port=5432"
        finally:
            server.send_signal(signal.SIGQUIT)
            server.wait()


def _programs() -> Path:
    if not importlib.util.find_spec("psycopg"):
        raise RunError("psycopg is not installed")
    debian = Path("/usr/lib/postgresql").glob("*/bin")
    newest_first = sorted(debian, key=lambda folder: float(folder.parent.name), reverse=True)
    for folder in [*map(Path, os.get_exec_path()), *newest_first]:
        if all(os.access(folder / name, os.X_OK) for name in ("initdb", "postgres")):
            return folder.absolute()
    raise RunError("initdb is not in PATH")
