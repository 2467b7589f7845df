"""What the engine hands over. The caller commits all of it before it publishes any of it."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from podyard._internal.kinds import ApiObject
    from podyard_service.engine.model.accounts import Account, Seconds
    from podyard_service.engine.model.extenders import ExtenderRequest
    from podyard_service.engine.model.job import Job
    from podyard_service.engine.model.node import Node
    from podyard_service.engine.model.objects import Key
    from podyard_service.engine.model.pod import Eviction, Pod


class TryResult(StrEnum):
    """Of a try."""

    SCHEDULED = "scheduled"
    UNSCHEDULABLE = "unschedulable"
    ERROR = "error"


class Evict(NamedTuple):
    node_name: str
    uid: str
    attempt: int
    eviction: Eviction


class ObjectChange(NamedTuple):
    before: ApiObject | None  # as it was last committed
    after: ApiObject | None


@dataclass
class Changes:
    """Records are live: read them before the engine's next command."""

    pods: dict[Pod, None] = field(default_factory=dict)  # a bind follows the exit it needed
    nodes: dict[Node, dict[str, str]] = field(default_factory=dict)  # with the labels they had
    objects: dict[Key, ObjectChange] = field(default_factory=dict)
    jobs: dict[Job, None] = field(default_factory=dict)
    usages: dict[Account, Seconds] = field(default_factory=dict)  # the new totals
    new_templates: dict[int, bytes] = field(default_factory=dict)
    dropped_templates: list[int] = field(default_factory=list)
    binds: list[Pod] = field(default_factory=list)  # each is also in `pods`
    evicts: list[Evict] = field(default_factory=list)
    extender_requests: list[ExtenderRequest] = field(default_factory=list)  # each needs an answer
    # For each try: its profile, its result if it came to one, and how many pods that holds for.
    tries: list[tuple[str, TryResult | None, int]] = field(default_factory=list)
    preemptions: list[int] = field(default_factory=list)  # how many victims each has

    def take(self) -> Changes:
        """Move the contents out, leaving this object empty."""
        taken = Changes()
        taken.__dict__, self.__dict__ = self.__dict__, taken.__dict__
        return taken
