"""What a try can come to."""

from typing import NamedTuple

from podyard_service.engine.framework.rules import Diagnosis, Plan
from podyard_service.engine.model.node import Node
from podyard_service.engine.model.objects import Described
from podyard_service.engine.model.pod import Pod
from podyard_service.engine.preemption.victim_search import Choice
from podyard_service.engine.state.counts import Count


class Bind(NamedTuple):
    node: Node
    reserved: list[Described]  # objects that change with it
    device: int | None = None  # the GPU that a plugin would have its share on

    @classmethod
    def to(cls, plan: Plan, row: int) -> "Bind":
        reserved: list[Described] = []
        device = None
        for rule in plan.filters.values():
            if rule.reserves:
                reserved += rule.reserve(row)
        for _, scorer in plan.scorers.values() if plan.shape.family.gpu_share else ():
            device = scorer.device(row) if device is None else device
        return cls(plan.cluster.node_at(row), reserved, device)


class Wait(NamedTuple):
    plan: Plan
    diagnosis: Diagnosis
    preempt: Choice | None = None
    withdraw: bool = False  # its nomination can no longer be met
    alone: bool = False  # the answer holds for this pod only, not for its shape


class GangBind(NamedTuple):
    binds: dict[Pod, Bind]


class GangWait(NamedTuple):
    diagnosis: Diagnosis
    preempt: dict[Pod, Choice] | None = None
    withdraw: bool = False
    guarded: frozenset[Count] = frozenset()  # the pods that could spoil its nominations


class Failure(NamedTuple):
    message: str
