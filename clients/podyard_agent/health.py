"""The node's conditions, such as DiskPressure, from what the machine has free."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

from podyard.quantity import parse_quantity
from podyard.v1.node_pb2 import NodeCondition
from podyard_agent.errors import AgentError
from podyard_agent.node_stats import ResourceStats

# A bad condition ends once every resource has stayed this far above its threshold for this long.
_RECOVERY_FACTOR = 1.25
_RECOVERY_SECONDS = 60.0

_PRESSURE_RESOURCES = {
    "MemoryPressure": ("memory",),
    "DiskPressure": ("disk", "inodes"),
    "PIDPressure": ("pids",),
}


@dataclass(frozen=True)
class Threshold:
    """How much of a resource must be free: the lower of an amount and a share of the total."""

    amount: float = math.inf
    percent: float = math.inf

    def minimum_free(self, stats: ResourceStats) -> float:
        return min(self.amount, stats.total * self.percent / 100)


# The kubelet's 10% of a disk alone would close a laptop that has 90 GB free.
DEFAULT_THRESHOLDS = {
    "memory": Threshold(100 * 2**20, 5),
    "disk": Threshold(2**30, 10),
    "inodes": Threshold(10_000, 5),
    "pids": Threshold(100, 5),
}


def parse_thresholds(given: Mapping[str, str]) -> dict[str, Threshold]:
    """Read --min-free: the defaults, with quantities ("2Gi") or shares ("10%") in place of some."""
    thresholds = dict(DEFAULT_THRESHOLDS)
    for resource, text in given.items():
        if resource not in thresholds:
            raise AgentError(f"--min-free {resource!r} is not one of {', '.join(thresholds)}")
        if re.fullmatch(r"[0-9]{1,2}(\.[0-9]+)?%", text):
            thresholds[resource] = Threshold(percent=float(text[:-1]))
            continue
        try:
            thresholds[resource] = Threshold(amount=parse_quantity(resource, text))
        except ValueError as error:
            raise AgentError(f"--min-free {resource}: {error}, or as a share below 100%") from None
    return thresholds


class ConditionTracker:
    """Derives the node's conditions from successive measurements.

    Invariants:
    - A condition turns bad at once, and is in `_active` for as long as it is bad.
    - It recovers only after `_RECOVERY_SECONDS` in which every measurement was healthy.
    - Its text changes only with its status.
    """

    def __init__(self, thresholds: Mapping[str, Threshold]) -> None:
        self._thresholds = thresholds
        self._active: dict[str, NodeCondition] = {}
        self._healthy_since: dict[str, float] = {}

    def conditions(
        self, stats: Mapping[str, ResourceStats], writable: bool, now: float
    ) -> list[NodeCondition]:
        """Take one measurement, and return all of the node's conditions.

        `writable` says whether the state directory is writable. No pod can start unless it is.
        """
        broken = "" if writable else "the agent cannot write to its state folder"
        ready = self._update("Ready", "False", "StateUnwritable", broken, writable, now)
        conditions = [ready or NodeCondition(type="Ready", status="True", reason="AgentReady")]
        for kind, resources in _PRESSURE_RESOURCES.items():
            shortages = []
            healthy = True
            for resource in resources:
                if resource not in stats or resource not in self._thresholds:
                    continue
                free = stats[resource].free
                minimum = self._thresholds[resource].minimum_free(stats[resource])
                if free < minimum:
                    shortages.append(_shortage_message(resource, minimum))
                if free < minimum * _RECOVERY_FACTOR:
                    healthy = False
            problem = "; ".join(shortages)
            pressure = self._update(kind, "True", "BelowMinFree", problem, healthy, now)
            conditions.append(pressure or NodeCondition(type=kind, status="False"))
        return conditions

    def _update(
        self, kind: str, status: str, reason: str, problem: str, healthy: bool, now: float
    ) -> NodeCondition | None:
        """Record one condition's measurement, and return the bad condition in force, if any."""
        if problem and kind not in self._active:
            self._active[kind] = NodeCondition(
                type=kind, status=status, reason=reason, message=problem
            )
        if not healthy:
            self._healthy_since.pop(kind, None)
        elif now - self._healthy_since.setdefault(kind, now) >= _RECOVERY_SECONDS:
            self._active.pop(kind, None)
        return self._active.get(kind)


def _shortage_message(resource: str, threshold: float) -> str:
    amount = f"{threshold / 2**20:.0f}Mi" if resource in ("memory", "disk") else f"{threshold:.0f}"
    return f"free {resource} fell below {amount}, which `podyard agent --min-free` sets"
