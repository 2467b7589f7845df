"""What a try can come to."""

from typing import NamedTuple

from podyard_service.engine.node import Node
from podyard_service.engine.objects import Described
from podyard_service.engine.plan import Diagnosis, Plan
from podyard_service.engine.preemption import Choice


class Bind(NamedTuple):
    node: Node
    reserved: list[Described]  # objects that change with it

    @classmethod
    def to(cls, plan: Plan, row: int) -> "Bind":
        rules = plan.filters.values()
        reserved = [each for rule in rules if rule.reserves for each in rule.reserve(row)]
        return cls(plan.cluster.node_at(row), reserved)


class Wait(NamedTuple):
    plan: Plan
    diagnosis: Diagnosis
    preempt: Choice | None = None
    withdraw: bool = False  # its nomination can no longer be met
    alone: bool = False  # the answer holds for this pod only, not for its shape


class Failure(NamedTuple):
    message: str
