"""What a try can come to. A decision is data: the scheduling cycle applies it."""

from collections.abc import Mapping
from typing import NamedTuple

from podyard_service.engine.framework.bind import Bind
from podyard_service.engine.framework.diagnosis import Diagnosis
from podyard_service.engine.framework.rules import PreparedRules
from podyard_service.engine.model.candidate import Candidate
from podyard_service.engine.model.extenders import ExtenderRequest
from podyard_service.engine.model.pod import Pod
from podyard_service.engine.model.status_reason import StatusReason
from podyard_service.engine.state.counts import Count
from podyard_service.engine.state.reservation import Reservation
from podyard_service.engine.state.work import Placement, Work


class Wait(NamedTuple):
    """The pod fits nowhere now, and is parked."""

    rules: PreparedRules
    diagnosis: Diagnosis
    preempt: Candidate | None = None  # evict these victims, and nominate the pod to their node
    pod_specific: bool = False  # the answer holds for this pod only, not for its whole shape


class Withdraw(NamedTuple):
    """A nomination can no longer be met. It is withdrawn, with its gang's, for another try."""

    rejected_by_extender: bool = False  # so the pod must not preempt on that node again


class JoinParked(NamedTuple):
    """Like pods ahead of it cannot start, so the pod is parked without a look at the nodes."""

    reason: StatusReason


class Blocked(NamedTuple):
    """The pod's job keeps it waiting, whatever room there is."""

    diagnosis: Diagnosis


class Start(NamedTuple):
    """The planner has found room: these pods go to their nodes together."""

    binds: dict[Pod, Bind]
    moves: Mapping[Reservation, Placement]  # where reservations go instead
    displaced: list[Reservation]  # those that it may delay


class Nomination(NamedTuple):
    """Evict the candidates' victims, and nominate each pod to its candidate's node."""

    candidates: dict[Pod, Candidate]
    start: float  # by when the victims are gone
    awaited: list[Pod]  # terminating pods that are in the way too
    moves: Mapping[Reservation, Placement]  # as in a Start
    displaced: list[Reservation]


class PlannedWait(NamedTuple):
    """The planner has found no room now. The work is parked, and its job may get a reservation."""

    work: Work
    diagnosis: Diagnosis
    nomination: Nomination | None = None
    pod_specific: bool = False  # as in a Wait
    invalidating_counts: frozenset[Count] = frozenset()  # the pods that could spoil a nomination
    retry_at: float | None = None  # when a reclaim may succeed, as a minimum run time ends


class Failure(NamedTuple):
    """A plugin or an extender failed, and the pod goes to backoffQ."""

    message: str


Decision = (
    Bind | Wait | Withdraw | JoinParked | Blocked | Start | PlannedWait | Failure | ExtenderRequest
)
