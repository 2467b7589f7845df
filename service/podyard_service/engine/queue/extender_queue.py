"""Pods that wait for extenders. The engine hands out questions, and answers are commands."""

from __future__ import annotations

from typing import TYPE_CHECKING

from podyard_service.engine.model.extenders import ExtenderRequest, ExtenderResult, ExtenderSet
from podyard_service.engine.queue.pod_heap import PodHeap

if TYPE_CHECKING:
    from podyard_service.engine.model.pod import Pod


class _Lane:
    def __init__(self) -> None:
        self.pods = PodHeap()
        self.request: ExtenderRequest | None = None
        self.pod: Pod | None = None  # whose turn it is
        self.result: ExtenderResult | None = None

    def head(self) -> Pod | None:
        return None if self.request else self.pod or self.pods.head()


class ExtenderQueue:
    """Pods with the same panel ask one at a time, by rank, as kube-scheduler's do.

    So an extender sees each decision before the next question, and a dead one holds up only its
    own lane. Nothing here is stored: after a restart the pods ask again.
    """

    def __init__(self) -> None:
        self._lanes: dict[ExtenderSet, _Lane] = {}
        self.members: dict[Pod, _Lane] = {}

    def join(self, pod: Pod, extenders: ExtenderSet) -> None:
        if pod not in self.members:
            lane = self.members[pod] = self._lanes.setdefault(extenders, _Lane())
            lane.pods.add(pod)

    def leave(self, pod: Pod) -> None:
        """A question that is out keeps the lane closed until its answer, which is then dropped."""
        lane = self.members.pop(pod)
        lane.pods.remove(pod)
        if lane.pod is pod:
            lane.pod = lane.result = None

    def heads(self) -> list[Pod]:
        return [pod for lane in self._lanes.values() if (pod := lane.head())]

    def has_turn(self, pod: Pod) -> bool:
        return self.members[pod].head() is pod

    def result(self, pod: Pod) -> ExtenderResult | None:
        return self.members[pod].result

    def ask(self, request: ExtenderRequest) -> None:
        lane = self.members[request.pod]
        lane.request, lane.pod = request, request.pod

    def answer(self, request: ExtenderRequest, result: ExtenderResult) -> None:
        lane = self._lanes.get(request.extenders)
        if lane is None or lane.request is not request:
            return
        lane.request = None
        if lane.pod is not None:
            if earlier := lane.result:
                asked = {node.name for node in request.nodes}
                result.scores |= {n: s for n, s in earlier.scores.items() if n not in asked}
                result.objections |= {n: o for n, o in earlier.objections.items() if n not in asked}
            lane.result = result
