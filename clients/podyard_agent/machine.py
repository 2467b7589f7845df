"""This machine as a node."""

import logging
import os
import platform
import re
import shutil
import socket
import subprocess
from collections.abc import Mapping

import psutil

from podyard.quantity import format_quantity, parse_quantity
from podyard.v1.meta_pb2 import ObjectMeta
from podyard.v1.node_pb2 import Node, NodeStatus
from podyard_agent.errors import AgentError
from podyard_agent.plan import base_environment

log = logging.getLogger("podyard.agent")

GPU = "nvidia.com/gpu"

_NAME_PART = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?")
_LONGEST_NAME = 253
_LONGEST_LABEL = 63
_NVIDIA_SMI_SECONDS = 20
# Kubernetes uses Go's names.
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64", "armv7l": "arm", "i686": "386"}


def node_name(given: str | None) -> str:
    """The given name, checked, or else the host name made valid."""
    if given is None:
        host = re.sub(r"[^a-z0-9.]+", "-", socket.gethostname().lower())[:_LONGEST_NAME]
        return ".".join(filter(None, (part.strip("-") for part in host.split(".")))) or "node"
    if len(given) > _LONGEST_NAME or not all(map(_NAME_PART.fullmatch, given.split("."))):
        raise AgentError(
            f"{given[:80]!r} is not a node name; use up to {_LONGEST_NAME} lower-case letters, "
            "digits, '-' and '.', with a letter or digit at each end"
        )
    return given


def describe_machine(name: str, resources: Mapping[str, str], labels: Mapping[str, str]) -> Node:
    """What is given overrides what is detected. Blocks."""
    for resource, quantity in resources.items():
        try:
            parse_quantity(resource, quantity)
        except ValueError as error:
            raise AgentError(f"{resource}: {error}") from None
    capacity = {
        "cpu": str(_count_cpus()),
        "memory": format_quantity("memory", psutil.virtual_memory().total),
    }
    if GPU not in resources and (gpus := _count_gpus()):
        capacity[GPU] = str(gpus)
    machine = platform.machine().lower()
    standard = {
        "kubernetes.io/hostname": name[:_LONGEST_LABEL].rstrip("-."),
        "kubernetes.io/os": platform.system().lower(),
        "kubernetes.io/arch": _ARCHITECTURES.get(machine, machine),
    }
    return Node(
        metadata=ObjectMeta(name=name, labels={**standard, **labels}),
        status=NodeStatus(capacity={**capacity, **resources}),
    )


def _count_cpus() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _count_gpus() -> int:
    program = shutil.which("nvidia-smi")
    if program is None:
        return 0
    try:
        process = subprocess.Popen(
            [program, "--list-gpus"],
            env=base_environment(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        listing, _ = process.communicate(timeout=_NVIDIA_SMI_SECONDS)
    except subprocess.TimeoutExpired:
        # It is not waited for: on a hung driver even SIGKILL may not end it.
        process.kill()
        problem = f"did not answer in {_NVIDIA_SMI_SECONDS} s"
    except OSError as error:
        problem = f"could not run ({error.strerror})"
    else:
        if process.returncode == 0:
            return sum(line.startswith(b"GPU ") for line in listing.splitlines())
        problem = f"exited with {process.returncode}"
    log.warning("nvidia-smi %s, so this node offers no GPUs; --gpus sets their number", problem)
    return 0
