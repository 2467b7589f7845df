"""Taints and tolerations as values, and the taints that stand for a node's conditions."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from podyard.v1 import constraints_pb2, node_pb2

NO_SCHEDULE, PREFER_NO_SCHEDULE, NO_EXECUTE = "NoSchedule", "PreferNoSchedule", "NoExecute"
EFFECTS = (NO_SCHEDULE, PREFER_NO_SCHEDULE, NO_EXECUTE)

NOT_READY = "node.kubernetes.io/not-ready"
UNREACHABLE = "node.kubernetes.io/unreachable"
MEMORY_PRESSURE = "node.kubernetes.io/memory-pressure"
DEFAULT_TOLERATION_SECONDS = 300

_SYMPTOMS = {
    ("Ready", "False"): NOT_READY,
    ("Ready", "Unknown"): UNREACHABLE,
    ("MemoryPressure", "True"): MEMORY_PRESSURE,
    ("DiskPressure", "True"): "node.kubernetes.io/disk-pressure",
    ("PIDPressure", "True"): "node.kubernetes.io/pid-pressure",
    ("NetworkUnavailable", "True"): "node.kubernetes.io/network-unavailable",
}


class Taint(NamedTuple):
    key: str
    value: str
    effect: str

    def __str__(self) -> str:
        return (
            f"{self.key}={self.value}:{self.effect}" if self.value else f"{self.key}:{self.effect}"
        )


class Toleration(NamedTuple):
    key: str  # empty for any, as is the effect
    value: str | None  # None for any
    effect: str
    seconds: int | None

    def covers(self, taint: Taint) -> bool:
        return (
            self.key in ("", taint.key)
            and self.effect in ("", taint.effect)
            and self.value in (None, taint.value)
        )


_BY_DEFAULT = tuple(
    Toleration(key, None, NO_EXECUTE, DEFAULT_TOLERATION_SECONDS)
    for key in (NOT_READY, UNREACHABLE)
)


def tolerations_of(messages: Iterable[constraints_pb2.Toleration]) -> tuple[Toleration, ...]:
    """With the two that Kubernetes gives a pod unless it has its own."""
    stated = [
        Toleration(
            each.key,
            None if each.operator == "Exists" else each.value,
            each.effect,
            each.toleration_seconds if each.HasField("toleration_seconds") else None,
        )
        for each in messages
    ]
    if not stated:
        return _BY_DEFAULT
    covered = {each.key for each in stated if each.effect in ("", NO_EXECUTE)}
    return (*stated, *(each for each in _BY_DEFAULT if covered.isdisjoint(("", each.key))))


def untolerated(taints: Iterable[Taint], tolerations: tuple[Toleration, ...]) -> list[Taint]:
    return [taint for taint in taints if not any(each.covers(taint) for each in tolerations)]


def seconds_tolerated(taint: Taint, tolerations: tuple[Toleration, ...]) -> int | None:
    """By the first toleration that covers it. None means for good."""
    for each in tolerations:
        if each.covers(taint):
            return None if each.seconds is None else max(each.seconds, 0)
    return 0


def condition_taints(node: node_pb2.Node) -> Iterator[tuple[Taint, node_pb2.NodeCondition]]:
    for condition in node.status.conditions:
        if key := _SYMPTOMS.get((condition.type, condition.status)):
            yield Taint(key, "", NO_SCHEDULE), condition


def no_execute_taints(node: node_pb2.Node) -> dict[Taint, float]:
    """Its NoExecute taints, each with the time from which it counts."""
    since = {
        taint._replace(effect=NO_EXECUTE): condition.last_transition_time
        for taint, condition in condition_taints(node)
        if condition.type == "Ready"
    }
    for each in node.spec.taints:
        if each.effect == NO_EXECUTE:
            since[Taint(each.key, each.value, NO_EXECUTE)] = each.time_added
    return {taint: time.ToMicroseconds() / 1e6 for taint, time in since.items()}
