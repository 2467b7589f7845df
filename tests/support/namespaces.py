"""Runs a command apart from this machine's network, mounts and processes.

The command gets a network namespace with no links, its own /run and /dev/shm, and a PID namespace.
The kernel ends every process of a PID namespace with its first one, and the links and the files go
with the last. So nothing is left behind however the command ends, even by SIGKILL.
"""

import functools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SCRATCH = Path("/run")  # inside, a file system in memory

_ROOT = Path(__file__).parents[2]
_MARKER = "IN_TEST_NAMESPACES"
_PROGRAMS = ("cc", "ip", "nsenter", "openssl", "setpriv", "unshare")
# The shell stays as the first process, because that one must reap orphans.
_FIRST_PROCESS = """
mount -t tmpfs -o mode=755 tmpfs /run && mount -t tmpfs tmpfs /dev/shm || exit
"$@"
exit
"""
_TRIAL = "ip netns add trial && ip link add type veth && ip tuntap add mode tun"


def inside():
    """Whether this process descends from `run`."""
    return _MARKER in os.environ


def run(command, **options):
    """Do as `subprocess.run`, in new namespaces. An interrupt or a timeout ends all within them."""
    namespaces = ["--net", "--ipc", "--pid", "--mount-proc", "--kill-child"]
    wrapper = ["setpriv", "--pdeathsig=KILL", "unshare", *namespaces, "sh", "-c", _FIRST_PROCESS]
    # gRPC would take calls to any address but loopback to a proxy.
    env = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    return subprocess.run(
        [*wrapper, "sh", *command],
        env=env | {_MARKER: "1"},
        cwd=_ROOT,
        stdin=subprocess.DEVNULL,
        start_new_session=True,  # Ctrl-C is for the caller, which then ends them all at once
        **options,
    )


@functools.cache
def obstacle():
    """Why this process cannot make hosts out of namespaces, or None if it can."""
    if sys.platform != "linux":
        return "network namespaces need Linux"
    if os.geteuid() != 0:
        return "making network namespaces needs root"
    if absent := [name for name in _PROGRAMS if not shutil.which(name)]:
        return f"hosts in network namespaces need {', '.join(absent)}"
    trial = run(["sh", "-c", _TRIAL], capture_output=True, text=True)
    if trial.returncode:
        return f"this machine refuses namespaces, veth or tun: {trial.stderr.strip()}"
    return None


def require():
    """Skip the test where there is an obstacle. With CI set, fail it."""
    if reason := obstacle():
        if os.environ.get("CI"):
            pytest.fail(f"{reason}, and CI must test across hosts")
        pytest.skip(reason)


def isolated(test):
    """Decorate a test without arguments, so that its body runs in a new interpreter under `run`."""
    if inside():
        return test

    @functools.wraps(test)
    def outside():
        require()
        call = f"from {test.__module__} import {test.__name__} as test; test()"
        assert run([sys.executable, "-c", call]).returncode == 0, "see the captured output"

    return outside
