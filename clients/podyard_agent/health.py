"""The node's conditions, from what the machine has left."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

from podyard.quantity import parse_quantity
from podyard.v1.node_pb2 import NodeCondition
from podyard_agent.errors import AgentError
from podyard_agent.gauges import Reading

# A bad condition ends once every gauge has stayed this far above its floor for this long.
_RECOVERY_FACTOR = 1.25
_RECOVERY_SECONDS = 60.0

_PRESSURES = {
    "MemoryPressure": ("memory",),
    "DiskPressure": ("disk", "inodes"),
    "PIDPressure": ("pids",),
}


@dataclass(frozen=True)
class Floor:
    """The least that must be free: the lower of an amount and a share of the total."""

    amount: float = math.inf
    percent: float = math.inf

    def of(self, reading: Reading) -> float:
        return min(self.amount, reading.total * self.percent / 100)


# The kubelet's 10% of a disk alone would close a laptop that has 90 GB free.
DEFAULT_FLOORS = {
    "memory": Floor(100 * 2**20, 5),
    "disk": Floor(2**30, 10),
    "inodes": Floor(10_000, 5),
    "pids": Floor(100, 5),
}


def floors_from(given: Mapping[str, str]) -> dict[str, Floor]:
    """The defaults, with quantities such as "2Gi" or shares such as "10%" in place of some."""
    floors = dict(DEFAULT_FLOORS)
    for gauge, text in given.items():
        if gauge not in floors:
            raise AgentError(f"--min-free {gauge!r} is not one of {', '.join(floors)}")
        if re.fullmatch(r"[0-9]{1,2}(\.[0-9]+)?%", text):
            floors[gauge] = Floor(percent=float(text[:-1]))
            continue
        try:
            floors[gauge] = Floor(amount=parse_quantity(gauge, text))
        except ValueError as error:
            raise AgentError(f"--min-free {gauge}: {error}, or as a share below 100%") from None
    return floors


class Health:
    """A condition turns bad at once and recovers slowly. Its text changes only with its status."""

    def __init__(self, floors: Mapping[str, Floor]) -> None:
        self._floors = floors
        self._bad: dict[str, NodeCondition] = {}
        self._well_since: dict[str, float] = {}

    def conditions(
        self, readings: Mapping[str, Reading], writable: bool, now: float
    ) -> list[NodeCondition]:
        """`writable` says whether the state folder is, without which no pod can start."""
        broken = "" if writable else "the agent cannot write to its state folder"
        ready = self._settle("Ready", "False", "StateUnwritable", broken, writable, now)
        conditions = [ready or NodeCondition(type="Ready", status="True", reason="AgentReady")]
        for kind, gauges in _PRESSURES.items():
            levels = [
                (gauge, readings[gauge].free, self._floors[gauge].of(readings[gauge]))
                for gauge in gauges
                if gauge in readings and gauge in self._floors
            ]
            lack = "; ".join(_lack(gauge, floor) for gauge, free, floor in levels if free < floor)
            well = all(free >= floor * _RECOVERY_FACTOR for _, free, floor in levels)
            pressure = self._settle(kind, "True", "BelowMinFree", lack, well, now)
            conditions.append(pressure or NodeCondition(type=kind, status="False"))
        return conditions

    def _settle(
        self, kind: str, status: str, reason: str, problem: str, well: bool, now: float
    ) -> NodeCondition | None:
        """The bad condition of this kind that is in force, if any."""
        if problem and kind not in self._bad:
            self._bad[kind] = NodeCondition(
                type=kind, status=status, reason=reason, message=problem
            )
        if not well:
            self._well_since.pop(kind, None)
        elif now - self._well_since.setdefault(kind, now) >= _RECOVERY_SECONDS:
            self._bad.pop(kind, None)
        return self._bad.get(kind)


def _lack(gauge: str, floor: float) -> str:
    amount = f"{floor / 2**20:.0f}Mi" if gauge in ("memory", "disk") else f"{floor:.0f}"
    return f"free {gauge} fell below {amount}, which `podyard agent --min-free` sets"
