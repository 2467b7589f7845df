"""Starts `podyard` processes by forking an interpreter that has already imported the code.

Imports take a second of each server's start and most of each short command, and the tests start
hundreds of both. A fork is still a process of its own: it enters `main` with its own arguments,
environment, folder and standard streams, takes signals, and has an exit code.

Forks share their hash seed and their loaded modules, and short commands skip the interpreter's
teardown. A test of such things needs a new interpreter: see `fresh` in processes.py.
"""

import atexit
import contextlib
import ctypes
import functools
import gc
import importlib
import io
import os
import pkgutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from multiprocessing.connection import Connection, Pipe
from pathlib import Path

_PACKAGES = ("podyard_agent", "podyard_cli", "podyard_service", "podyard_storage")
# What Podyard imports only on first use. A library that is missing from the list only costs time.
_LIBRARIES = ("psycopg", "sqlalchemy.dialects.postgresql", "yaml")


class Fork:
    """A forked `podyard` command, with the part of `subprocess.Popen` that the tests use.

    `network` is the file of a network namespace for it to enter.
    """

    def __init__(self, args, *, env, cwd, stdin, stdout, stderr, network=None):
        self.args = args
        self.returncode = None
        self._ended = threading.Event()
        connection, theirs = Pipe()
        with theirs:
            descriptors = [each.fileno() for each in (theirs, stdin, stdout, stderr)]
            socket.send_fds(_requests(), [b"."], descriptors)
        connection.send((args, env, str(cwd), network))
        self.pid = connection.recv()
        threading.Thread(target=self._await_exit, args=(connection,), daemon=True).start()

    def _await_exit(self, connection):
        with connection:
            self.returncode = connection.recv()
        self._ended.set()

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        if not self._ended.wait(timeout):
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


@functools.cache
def _requests():
    """The socket of this process's fork server, which starts on first use and ends with it."""
    ours, theirs = socket.socketpair()
    with theirs:
        server = subprocess.Popen(
            [sys.executable, "-P", __file__, str(theirs.fileno())],
            # OpenBLAS would start threads, which a fork would lack.
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            stdin=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
        )
    atexit.register(server.wait)
    atexit.register(ours.close)  # The last to be registered runs first.
    return ours


def _preload():
    from podyard_cli.app import dispatch

    names = list(_LIBRARIES)
    for package in _PACKAGES:
        modules = pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}.")
        names += [module.name for module in modules]
    for name in names:
        with contextlib.suppress(ImportError):  # A command that needs the module will report it.
            importlib.import_module(name)
    # Typer, SQLAlchemy and Alembic load much of themselves only when they are first used.
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        database = Path(folder, "podyard.db")
        database.touch()
        dispatch(["db", "upgrade", "--db", str(database)])
    assert threading.active_count() == 1, "a process with threads is not safe to fork"
    # A fork's garbage collector would otherwise touch, and so copy, every shared page.
    gc.freeze()


def _serve(requests):
    """Fork for each request. Only a fork returns, with the descriptors that came with it."""
    while True:
        _, descriptors, _, _ = socket.recv_fds(requests, 1, 4)
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        if not descriptors:
            sys.exit()
        if os.fork() == 0:
            requests.close()
            return descriptors
        for each in descriptors:
            os.close(each)


def _fork_and_report(connection):
    """Fork again, and return in the child. The parent sends the child's id and its exit code."""
    pid = os.fork()
    if pid == 0:
        return
    try:
        connection.send(pid)
        connection.send(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    finally:
        os._exit(0)


def _take_streams(descriptors):
    """Make the three descriptors the standard streams, buffered as a new interpreter's are."""
    for standard, descriptor in enumerate(descriptors):
        os.dup2(descriptor, standard)
        os.close(descriptor)
    sys.stdin = os.fdopen(0, closefd=False)
    sys.stdout = os.fdopen(1, "w", closefd=False)
    sys.stderr = os.fdopen(2, "w", buffering=1, errors="backslashreplace", closefd=False)


def _enter(namespace):
    with open(namespace) as file:
        if ctypes.CDLL(None, use_errno=True).setns(file.fileno(), 0):
            raise OSError(ctypes.get_errno(), f"cannot enter {namespace}")


def _main():
    from podyard_cli.main import main

    _preload()
    caller, *streams = _serve(socket.socket(fileno=int(sys.argv[1])))
    with Connection(caller) as connection:
        args, env, cwd, network = connection.recv()
        _fork_and_report(connection)
    _take_streams(streams)
    if network:
        _enter(network)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv = ["podyard", *args]
    try:
        main()
    except SystemExit as end:
        # Taking the interpreter apart would cost more than a short command itself does.
        if args[0] not in ("serve", "agent"):
            atexit.register(os._exit, end.code)
        raise


if __name__ == "__main__":
    _main()
