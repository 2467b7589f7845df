"""What a try can come to."""

from typing import NamedTuple

from podyard._internal.kinds import ApiObject
from podyard_service.engine.framework.rules import Diagnosis, PreparedRules
from podyard_service.engine.model.candidate import Candidate
from podyard_service.engine.model.node import Node
from podyard_service.engine.model.pod import Pod
from podyard_service.engine.state.counts import Count


class Bind(NamedTuple):
    node: Node
    reserved: list[ApiObject]  # objects that change with it
    device: int | None = None  # the GPU that a plugin would have its share on

    @classmethod
    def to(cls, rules: PreparedRules, row: int) -> "Bind":
        reserved: list[ApiObject] = []
        device = None
        for rule in rules.filters.values():
            if rule.reserves:
                reserved += rule.reserve(row)
        for _, scorer in rules.scorers.values() if rules.shape.family.gpu_share else ():
            device = scorer.device(row) if device is None else device
        return cls(rules.cluster.node_at(row), reserved, device)


class Wait(NamedTuple):
    rules: PreparedRules
    diagnosis: Diagnosis
    preempt: Candidate | None = None
    withdraw: bool = False  # its nomination can no longer be met
    alone: bool = False  # the answer holds for this pod only, not for its shape


class GangBind(NamedTuple):
    binds: dict[Pod, Bind]


class GangWait(NamedTuple):
    diagnosis: Diagnosis
    preempt: dict[Pod, Candidate] | None = None
    withdraw: bool = False
    invalidating_counts: frozenset[Count] = frozenset()  # the pods that could spoil its nominations


class Failure(NamedTuple):
    message: str
