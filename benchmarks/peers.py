"""Finds the other schedulers' programs, and installs them from conda-forge if it can."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from benchmarks.servers import RunError

PREFIX = Path(__file__).parents[1] / ".peers"
HYPERQUEUE = "hyperqueue==0.27.0"


class Needs(NamedTuple):
    programs: tuple[str, ...]
    packages: tuple[str, ...]


PEERS = {
    "kube": Needs(
        programs=("kube-scheduler", "kube-apiserver", "etcd", "openssl"),
        packages=("kubernetes-server=1.34.3", "etcd=3.4.16", "openssl"),
    ),
    "nomad": Needs(programs=("nomad",), packages=("nomad=1.11.3",)),
}


def go_tuning() -> dict[str, str]:
    """The only variables of this process's environment that reach a peer."""
    return {key: os.environ[key] for key in ("GOMAXPROCS", "GOMEMLIMIT") if key in os.environ}


def program(name: str) -> str:
    if path := _find(name):
        return os.path.abspath(path)
    raise RunError(f"{name} is not in PEER_BIN, {PREFIX / 'bin'} or PATH")


def output_of(name: str, *args: str) -> str:
    done = subprocess.run([program(name), *args], capture_output=True, text=True, timeout=60)
    if done.returncode:
        raise RunError(f"{name} exited with status {done.returncode}: {done.stderr[-500:]}")
    return done.stdout


def provide(peer: str) -> bool:
    """Whether the peer can run, after installing it if need be. If not, say how to get it."""
    if not _missing(peer):
        return True
    verb = "install" if (PREFIX / "conda-meta").is_dir() else "create"
    channels = ("--override-channels", "-c", "conda-forge")
    command = ["micromamba", verb, "-y", "-q", "-p", str(PREFIX), *channels, *PEERS[peer].packages]
    if shutil.which("micromamba"):
        print(f"Installing {peer}: {shlex.join(command)}", file=sys.stderr)
        subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    if missing := _missing(peer):
        print(
            f"Running without {peer}, which needs {', '.join(missing)}. To install it:\n"
            f"    {shlex.join(command)}",
            file=sys.stderr,
        )
    return not missing


def _missing(peer: str) -> list[str]:
    return [name for name in PEERS[peer].programs if not _find(name)]


def _find(name: str) -> str | None:
    folders = (os.environ.get("PEER_BIN"), str(PREFIX / "bin"), os.environ.get("PATH"))
    return shutil.which(name, path=os.pathsep.join(filter(None, folders)))


def provide_hyperqueue() -> bool:
    """Whether HyperQueue's own wheel can run, after installing it in an environment of its own."""
    folder = PREFIX / "hyperqueue"
    python = str(folder / "bin" / "python")
    if not (folder / "ready").exists():
        print(f"Installing {HYPERQUEUE} in {folder}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", str(folder)])
        if subprocess.run([python, "-m", "pip", "install", "--quiet", HYPERQUEUE]).returncode:
            print("Running without HyperQueue", file=sys.stderr)
            return False
        (folder / "ready").touch()
    return True
