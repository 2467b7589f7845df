"""Finished pods are removed, oldest first, when they are too old or too many."""

from collections import OrderedDict
from typing import NamedTuple

from podyard_service.engine.pod import Pod

_AT_A_TIME = 1000


class Retention(NamedTuple):
    seconds: float
    most: int


class Finished:
    def __init__(self, retention: Retention) -> None:
        self._retention = retention
        self._pods: OrderedDict[Pod, None] = OrderedDict()  # in the order in which they finished
        self._sorted = True

    def add(self, pod: Pod, restored: bool = False) -> None:
        self._pods[pod] = None
        self._sorted &= not restored

    def discard(self, pod: Pod) -> None:
        self._pods.pop(pod, None)

    def due(self) -> float | None:
        if not self._sorted:
            self._pods = OrderedDict.fromkeys(sorted(self._pods, key=_finish))
            self._sorted = True
        if len(self._pods) > self._retention.most:
            return 0.0
        return _finish(next(iter(self._pods))) + self._retention.seconds if self._pods else None

    def expired(self, now: float) -> list[Pod]:
        """Takes out a few at a time, so that no step grows long."""
        pods: list[Pod] = []
        while len(pods) < _AT_A_TIME and (due := self.due()) is not None and due <= now:
            pods.append(self._pods.popitem(last=False)[0])
        return pods


def _finish(pod: Pod) -> float:
    return pod.created_at if pod.finished_at is None else pod.finished_at
