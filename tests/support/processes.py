"""Real `podyard` processes on loopback, each ended by its id when the test is over."""

import contextlib
import os
import pwd
import re
import signal
import subprocess
import sys
import tempfile
import time

import psutil

from tests.support.fork_server import Fork

PODYARD = [sys.executable, "-m", "podyard_cli"]


def eventually(probe, timeout=30, pause=0.02):
    """The first true value that `probe` returns."""
    deadline = time.monotonic() + timeout
    while not (value := probe()):
        assert time.monotonic() < deadline, "the condition did not come true in time"
        time.sleep(pause)
    return value


def start(args, *, fresh=False, **options):
    """Start a `podyard` command as a fork (see fork_server.py), or if `fresh` as a user would."""
    args = list(map(str, args))
    if fresh:
        return subprocess.Popen([*PODYARD, *args], **options)
    return Fork(args, **options)


def open_to_pods(folder):
    """A root agent runs pods as nobody, who must be able to work in the folder."""
    if os.geteuid() == 0:
        os.chown(folder, -1, pwd.getpwnam("nobody").pw_gid)
        folder.chmod(0o771)


class Site:
    """A PODYARD_HOME of its own, with the server and the agents that use it."""

    def __init__(self, folder):
        self.folder = folder
        self.home = folder / "home"
        # Supervisors and pods inherit TMPDIR, so it marks them even once their agent is gone.
        self.tmp = folder / "tmp"
        self.tmp.mkdir(parents=True, exist_ok=True)
        open_to_pods(folder)
        open_to_pods(self.tmp)
        self.address = "127.0.0.1:0"
        self.server = None
        self._started = []

    @property
    def env(self):
        kept = {k: v for k, v in os.environ.items() if not k.startswith("PODYARD_")}
        ours = {"PODYARD_HOME": str(self.home), "PODYARD_SERVER": self.address}
        return kept | ours | {"TMPDIR": str(self.tmp), "PODYARD_RUNTIME": "none"}

    @property
    def token(self):
        return (self.home / "token").read_text().strip()

    def spawn(self, *args, fresh=False):
        """Start a command in the background. Its output goes to the file `process.log`."""
        log = self.folder / f"{args[0]}-{len(self._started)}.log"
        with open(os.devnull) as nothing, log.open("wb") as output:
            streams = {"stdin": nothing, "stdout": output, "stderr": output}
            process = start(args, fresh=fresh, env=self.env, cwd=self.folder, **streams)
        process.log = log
        return self.adopt(process)

    def adopt(self, process):
        """It ends with the site."""
        self._started.append(process)
        return process

    def serve(self, *args, fresh=False):
        """Start the server, on the same port as last time, and wait until it listens.

        A restart gets a new interpreter, so that stored data cannot depend on the hash seed.
        """
        fresh = fresh or self.server is not None
        self.server = server = self.spawn("serve", "--listen", self.address, *args, fresh=fresh)

        def listening():
            assert server.poll() is None, server.log.read_text()
            return re.search(r"listening on (\S+:\d+)", server.log.read_text())

        self.address = eventually(listening, timeout=60)[1]
        return server

    def kill(self, process):
        process.send_signal(signal.SIGKILL)
        process.wait()

    def run(self, *args, input=None, env=None, fresh=False):
        """Run a command to its end."""
        with (
            tempfile.TemporaryFile("w+") as stdin,
            tempfile.TemporaryFile("w+") as stdout,
            tempfile.TemporaryFile("w+") as stderr,
        ):
            stdin.write(input or "")
            stdin.seek(0)
            streams = {"stdin": stdin, "stdout": stdout, "stderr": stderr}
            process = start(
                args, fresh=fresh, env=self.env | (env or {}), cwd=self.folder, **streams
            )
            try:
                code = process.wait(90)
            finally:
                self.kill(process)
            stdout.seek(0)
            stderr.seek(0)
            return subprocess.CompletedProcess(args, code, stdout.read(), stderr.read())

    def close(self):
        for process in self._started:
            if process.poll() is None:
                with contextlib.suppress(psutil.Error):
                    for child in psutil.Process(process.pid).children(recursive=True):
                        with contextlib.suppress(psutil.Error):
                            child.kill()
                self.kill(process)
        eventually(lambda: not self._kill_pods())

    def _kill_pods(self):
        found = False
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.pid != os.getpid() and process.environ().get("TMPDIR") == str(self.tmp):
                    found = True
                    process.kill()
        return found
