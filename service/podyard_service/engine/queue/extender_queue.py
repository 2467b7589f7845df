"""Pods that wait for extenders. The engine hands out questions, and answers are commands."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from podyard_service.engine.model.extenders import Extender
from podyard_service.engine.queue.pod_heap import PodHeap

if TYPE_CHECKING:
    from podyard_service.engine.model.node import Node
    from podyard_service.engine.model.pod import Pod
    from podyard_service.engine.preemption.victim_search import Candidate

ExtenderSet = tuple[Extender, ...]  # those that one pod concerns


@dataclass(eq=False)
class ExtenderRequest:
    """Either which of some nodes will do and how well, or which of some preemptions."""

    pod: Pod
    extenders: ExtenderSet
    nodes: list[Node] = field(default_factory=list)
    candidates: list[Candidate] = field(default_factory=list)


class ExtenderVictims(NamedTuple):
    uids: frozenset[str]
    violations: int


@dataclass
class ExtenderResult:
    """Nodes go by name."""

    error: str = ""
    scores: dict[str, float] = field(default_factory=dict)  # has every node that will do
    objections: dict[str, str] = field(default_factory=dict)  # has every other that was asked
    victims: dict[str, ExtenderVictims] | None = None  # once preemption was asked about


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
