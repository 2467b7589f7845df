"""What a try can come to. A decision is data: the scheduling cycle applies it."""

from typing import NamedTuple

from podyard._internal.kinds import ApiObject
from podyard_service.engine.framework.diagnosis import Diagnosis
from podyard_service.engine.framework.rules import PreparedRules
from podyard_service.engine.model.candidate import Candidate
from podyard_service.engine.model.extenders import ExtenderRequest
from podyard_service.engine.model.node import Node
from podyard_service.engine.model.pod import Pod
from podyard_service.engine.model.status_reason import StatusReason
from podyard_service.engine.state.counts import Count


class Bind(NamedTuple):
    """The pod goes to a node. The agent later hears of it by a protobuf message of this name."""

    node: Node
    changed_objects: list[ApiObject]  # to store in the same commit, such as its claims
    device: int | None = None  # the GPU on which a plugin would have its share

    @classmethod
    def to(cls, rules: PreparedRules, row: int) -> "Bind":
        """The bind to a feasible row. Raises PluginError."""
        device = rules.preferred_device(row) if rules.shape.family.gpu_share else None
        return cls(rules.cluster.node_at(row), rules.reserve(row), device)


class Wait(NamedTuple):
    """The pod fits nowhere now, and is parked."""

    rules: PreparedRules
    diagnosis: Diagnosis
    preempt: Candidate | None = None  # evict these victims, and nominate the pod to their node
    pod_specific: bool = False  # the answer holds for this pod only, not for its whole shape


class Withdraw(NamedTuple):
    """The pod's nomination can no longer be met. It is withdrawn, and the pod is tried again."""

    rejected_by_extender: bool = False  # so the pod must not preempt on that node again


class JoinParked(NamedTuple):
    """The pod's shape is known to fit nowhere, so the pod is parked without a look at the nodes."""

    reason: StatusReason


class Blocked(NamedTuple):
    """The pod's job or its queue's limit keeps it waiting, whatever room the nodes have."""

    diagnosis: Diagnosis


class GangBind(NamedTuple):
    """A gang starts: these members go to their nodes together."""

    binds: dict[Pod, Bind]


class GangWait(NamedTuple):
    """A gang cannot start now. The fields are those of `Wait`, for all its members."""

    diagnosis: Diagnosis
    preempt: dict[Pod, Candidate] | None = None
    withdraw: bool = False  # as a Withdraw, for all its nominees
    invalidating_counts: frozenset[Count] = frozenset()  # the pods that could spoil its nominations


class Failure(NamedTuple):
    """A plugin or an extender failed, and the pod goes to backoffQ."""

    message: str


Decision = (
    Bind | Wait | Withdraw | JoinParked | Blocked | GangBind | GangWait | Failure | ExtenderRequest
)
