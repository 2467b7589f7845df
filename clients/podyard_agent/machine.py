"""Describes this machine as a Node: its name, capacity and standard labels."""

import logging
import os
import platform
import re
import socket
from collections.abc import Mapping, Sequence

import psutil

from podyard.quantity import format_quantity, parse_quantity
from podyard.v1.meta_pb2 import ObjectMeta
from podyard.v1.node_pb2 import Node, NodeStatus
from podyard_agent.errors import AgentError
from podyard_agent.gpus import Gpu, visible_devices

log = logging.getLogger("podyard.agent")

GPU = "nvidia.com/gpu"
GPU_MODEL = "nvidia.com/gpu.product"

_NAME_PART = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?")
_LONGEST_NAME = 253
_LONGEST_LABEL = 63
# Kubernetes uses Go's names.
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64", "armv7l": "arm", "i686": "386"}


def node_name(given: str | None) -> str:
    """Return the given name, checked, or else the host name made valid."""
    if given is None:
        host = re.sub(r"[^a-z0-9.]+", "-", socket.gethostname().lower())[:_LONGEST_NAME]
        return ".".join(filter(None, (part.strip("-") for part in host.split(".")))) or "node"
    if len(given) > _LONGEST_NAME or not all(map(_NAME_PART.fullmatch, given.split("."))):
        raise AgentError(
            f"{given[:80]!r} is not a node name; use up to {_LONGEST_NAME} lower-case letters, "
            "digits, '-' and '.', with a letter or digit at each end"
        )
    return given


def describe_machine(
    name: str, resources: Mapping[str, str], labels: Mapping[str, str], found: Sequence[Gpu] = ()
) -> Node:
    """Build this machine's Node. Given resources and labels override detected ones."""
    for resource, quantity in resources.items():
        try:
            parse_quantity(resource, quantity)
        except ValueError as error:
            raise AgentError(f"{resource}: {error}") from None
    capacity = {
        "cpu": str(_count_cpus()),
        "memory": format_quantity("memory", psutil.virtual_memory().total),
    }
    gpus, model = _describe_gpus(found, resources.get(GPU), GPU_MODEL in labels)
    if gpus:
        capacity[GPU] = str(gpus)
    machine = platform.machine().lower()
    standard = {
        "kubernetes.io/hostname": name[:_LONGEST_LABEL].rstrip("-."),
        "kubernetes.io/os": platform.system().lower(),
        "kubernetes.io/arch": _ARCHITECTURES.get(machine, machine),
    }
    if model:
        standard[GPU_MODEL] = model
    return Node(
        metadata=ObjectMeta(name=name, labels={**standard, **labels}),
        status=NodeStatus(capacity={**capacity, **resources}),
    )


def _count_cpus() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _describe_gpus(found: Sequence[Gpu], stated: str | None, labelled: bool) -> tuple[int, str]:
    """Return how many GPUs to offer, and their model, or "" if that is mixed or unknown.

    `stated` is the count that the operator gave, and `labelled` says whether they gave the model.
    """
    count = None if stated is None else parse_quantity(GPU, stated)
    if count and (visible := visible_devices()) is not None and count > len(visible):
        raise AgentError(
            f"cannot offer {count} GPU(s), since the agent's CUDA_VISIBLE_DEVICES names "
            f"{len(visible)}; lower --gpus, or unset the variable"
        )
    models = [gpu.model for gpu in found[:count]]
    kinds = sorted(set(models))
    if len(kinds) > 1 and not labelled:
        log.warning(
            "the GPUs differ (%s), so the node gets no label %s; run an agent for each model, "
            "with a --name and a CUDA_VISIBLE_DEVICES of its own",
            ", ".join(kinds),
            GPU_MODEL,
        )
    return count or len(models), kinds[0] if len(kinds) == 1 else ""
