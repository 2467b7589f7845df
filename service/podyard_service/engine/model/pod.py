"""A pod in the engine: a small record that points at the template it shares with others."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from podyard.v1 import pod_pb2
from podyard_service.engine.model.status_reason import NO_REASON, StatusReason

if TYPE_CHECKING:
    from podyard_service.engine.model.catalog import StoredTemplate
    from podyard_service.engine.model.node import Node
    from podyard_service.engine.model.shape import Shape

Cause: TypeAlias = pod_pb2.Cause.ValueType

_ARRIVAL_BITS = 48
LAST_ARRIVAL = 2**_ARRIVAL_BITS - 1


class Phase(StrEnum):
    PENDING = "Pending"
    RUNNING = "Running"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"


class SubQueue(StrEnum):
    ACTIVE = "active"
    BACKOFF = "backoff"
    UNSCHEDULABLE = "unschedulable"


class Eviction(NamedTuple):
    cause: Cause
    message: str
    deadline: float
    preemptor: str = ""


@dataclass(slots=True)
class Attempt:
    number: int
    node_name: str
    bound_at: float
    started_at: float | None = None
    ended_at: float | None = None
    cause: Cause = pod_pb2.CAUSE_UNSPECIFIED
    exit_code: int | None = None
    message: str = ""
    restarts: int = 0
    eviction: Eviction | None = None
    devices: tuple[int, ...] = ()


@dataclass(slots=True, eq=False)
class Pod:
    """It waits in a `queue`, or is bound to a `node`, or has neither and is finished."""

    arrival: int
    uid: str
    name: str
    template: StoredTemplate
    shape: Shape
    created_at: float
    phase: Phase = Phase.PENDING
    sub_queue: SubQueue | None = None
    node: Node | None = None
    tries: int = 0
    backoff_until: float | None = None
    status_reason: StatusReason = NO_REASON
    attempts: tuple[Attempt, ...] = ()
    nominated: Node | None = None  # only while it is parked
    victims: tuple[str, ...] = ()
    extender_rejected_nodes: frozenset[str] = (
        frozenset()
    )  # uids of nodes that an extender then denied it
    finished_at: float | None = None
    job_name: str = ""  # it outlasts the job
    index: int = 0
    failures: int = 0
    revision: int = 0  # 0 until it is first committed
    removed: bool = False

    @property
    def work_arrival(self) -> int:
        """Its own arrival, or its job's."""
        return job.arrival if (job := self.shape.job) else self.arrival

    @property
    def rank(self) -> int:
        """Lower goes first: by priority, then order, then arrival."""
        shape = self.shape
        order = shape.job.arrival if shape.job else self.arrival
        return (((-shape.priority << _ARRIVAL_BITS) + order) << _ARRIVAL_BITS) + self.arrival

    def __str__(self) -> str:
        return f"{self.shape.namespace}/{self.name}"
