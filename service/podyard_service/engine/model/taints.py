"""Taints and tolerations as values, and the taints that stand for a node's conditions."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from podyard.v1 import constraints_pb2, node_pb2

NO_SCHEDULE = "NoSchedule"
PREFER_NO_SCHEDULE = "PreferNoSchedule"
NO_EXECUTE = "NoExecute"
EFFECTS = (NO_SCHEDULE, PREFER_NO_SCHEDULE, NO_EXECUTE)

NOT_READY = "node.kubernetes.io/not-ready"
UNREACHABLE = "node.kubernetes.io/unreachable"
MEMORY_PRESSURE = "node.kubernetes.io/memory-pressure"
DEFAULT_TOLERATION_SECONDS = 300

_CONDITION_TAINT_KEYS = {
    ("Ready", "False"): NOT_READY,
    ("Ready", "Unknown"): UNREACHABLE,
    ("MemoryPressure", "True"): MEMORY_PRESSURE,
    ("DiskPressure", "True"): "node.kubernetes.io/disk-pressure",
    ("PIDPressure", "True"): "node.kubernetes.io/pid-pressure",
    ("NetworkUnavailable", "True"): "node.kubernetes.io/network-unavailable",
}


class Taint(NamedTuple):
    """A node's taint, without the time at which it was added."""

    key: str
    value: str
    effect: str

    def __str__(self) -> str:
        if self.value:
            return f"{self.key}={self.value}:{self.effect}"
        return f"{self.key}:{self.effect}"


class Toleration(NamedTuple):
    """A pod's toleration, with its operator folded into `value`."""

    key: str  # empty for any, as is the effect
    value: str | None  # None for any
    effect: str
    seconds: int | None  # for how long a NoExecute taint is tolerated; None for ever

    def covers(self, taint: Taint) -> bool:
        return (
            self.key in ("", taint.key)
            and self.effect in ("", taint.effect)
            and self.value in (None, taint.value)
        )


_DEFAULT_TOLERATIONS = tuple(
    Toleration(key=key, value=None, effect=NO_EXECUTE, seconds=DEFAULT_TOLERATION_SECONDS)
    for key in (NOT_READY, UNREACHABLE)
)


def tolerations_of(messages: Iterable[constraints_pb2.Toleration]) -> tuple[Toleration, ...]:
    """A pod's tolerations, with the two that Kubernetes gives a pod unless it has its own."""
    stated = [
        Toleration(
            key=each.key,
            value=None if each.operator == "Exists" else each.value,
            effect=each.effect,
            seconds=each.toleration_seconds if each.HasField("toleration_seconds") else None,
        )
        for each in messages
    ]
    if not stated:
        return _DEFAULT_TOLERATIONS
    covered = {each.key for each in stated if each.effect in ("", NO_EXECUTE)}
    defaults = [each for each in _DEFAULT_TOLERATIONS if covered.isdisjoint(("", each.key))]
    return tuple(stated + defaults)


def untolerated(taints: Iterable[Taint], tolerations: tuple[Toleration, ...]) -> list[Taint]:
    return [taint for taint in taints if not any(each.covers(taint) for each in tolerations)]


def seconds_tolerated(taint: Taint, tolerations: tuple[Toleration, ...]) -> int | None:
    """For how long a taint is tolerated, by the first toleration that covers it.

    None means for ever, and a taint that none covers gets 0.
    """
    for each in tolerations:
        if each.covers(taint):
            return None if each.seconds is None else max(each.seconds, 0)
    return 0


def condition_taints(node: node_pb2.Node) -> Iterator[tuple[Taint, node_pb2.NodeCondition]]:
    """The NoSchedule taints that a node's conditions stand for, each with its condition."""
    for condition in node.status.conditions:
        if key := _CONDITION_TAINT_KEYS.get((condition.type, condition.status)):
            yield Taint(key, "", NO_SCHEDULE), condition


def no_execute_taints(node: node_pb2.Node) -> dict[Taint, float]:
    """A node's NoExecute taints, stated or implied by Ready, each with the time it counts from."""
    since = {
        taint._replace(effect=NO_EXECUTE): condition.last_transition_time
        for taint, condition in condition_taints(node)
        if condition.type == "Ready"
    }
    for each in node.spec.taints:
        if each.effect == NO_EXECUTE:
            since[Taint(each.key, each.value, NO_EXECUTE)] = each.time_added
    return {taint: time.ToMicroseconds() / 1e6 for taint, time in since.items()}
