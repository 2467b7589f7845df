"""Pods that wait for extenders. The engine hands out questions, and answers are commands."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from podyard_service.engine.model.extenders import Extender
from podyard_service.engine.queue.pod_heap import Line

if TYPE_CHECKING:
    from podyard_service.engine.model.node import Node
    from podyard_service.engine.model.pod import Pod
    from podyard_service.engine.preemption.victim_search import Choice

Panel = tuple[Extender, ...]  # those that one pod concerns


@dataclass(eq=False)
class Question:
    """Either which of some nodes will do and how well, or which of some preemptions."""

    pod: Pod
    panel: Panel
    nodes: list[Node] = field(default_factory=list)
    choices: list[Choice] = field(default_factory=list)


class Victims(NamedTuple):
    uids: frozenset[str]
    violations: int


@dataclass
class Advice:
    """Nodes go by name."""

    error: str = ""
    scores: dict[str, float] = field(default_factory=dict)  # has every node that will do
    objections: dict[str, str] = field(default_factory=dict)  # has every other that was asked
    victims: dict[str, Victims] | None = None  # once preemption was asked about


class _Lane:
    def __init__(self) -> None:
        self.line = Line()
        self.question: Question | None = None
        self.pod: Pod | None = None  # whose turn it is
        self.advice: Advice | None = None

    def head(self) -> Pod | None:
        return None if self.question else self.pod or self.line.head()


class Consultations:
    """Pods with the same panel ask one at a time, by rank, as kube-scheduler's do.

    So an extender sees each decision before the next question, and a dead one holds up only its
    own lane. Nothing here is stored: after a restart the pods ask again.
    """

    def __init__(self) -> None:
        self._lanes: dict[Panel, _Lane] = {}
        self.members: dict[Pod, _Lane] = {}

    def join(self, pod: Pod, panel: Panel) -> None:
        if pod not in self.members:
            lane = self.members[pod] = self._lanes.setdefault(panel, _Lane())
            lane.line.add(pod)

    def leave(self, pod: Pod) -> None:
        """A question that is out keeps the lane closed until its answer, which is then dropped."""
        lane = self.members.pop(pod)
        lane.line.remove(pod)
        if lane.pod is pod:
            lane.pod = lane.advice = None

    def heads(self) -> list[Pod]:
        return [pod for lane in self._lanes.values() if (pod := lane.head())]

    def has_turn(self, pod: Pod) -> bool:
        return self.members[pod].head() is pod

    def advice(self, pod: Pod) -> Advice | None:
        return self.members[pod].advice

    def ask(self, question: Question) -> None:
        lane = self.members[question.pod]
        lane.question, lane.pod = question, question.pod

    def answer(self, question: Question, advice: Advice) -> None:
        lane = self._lanes.get(question.panel)
        if lane is None or lane.question is not question:
            return
        lane.question = None
        if lane.pod is not None:
            if earlier := lane.advice:
                asked = {node.name for node in question.nodes}
                advice.scores |= {n: s for n, s in earlier.scores.items() if n not in asked}
                advice.objections |= {n: o for n, o in earlier.objections.items() if n not in asked}
            lane.advice = advice
