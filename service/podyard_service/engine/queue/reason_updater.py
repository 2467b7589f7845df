"""Keeps the reasons of parked pods current, within a bound on the rows that this writes."""

from collections import deque
from itertools import islice
from typing import NamedTuple

from podyard_service.engine.model.allowance import Allowance
from podyard_service.engine.model.changes import Changes
from podyard_service.engine.model.pod import Pod, SubQueue
from podyard_service.engine.model.status_reason import StatusReason
from podyard_service.engine.queue.parked import Group, ParkedPods

_MOST_PODS = 1000  # that one update reaches, and that all updates reach in one interval
_INTERVAL_SECONDS = 1.0


class _Update(NamedTuple):
    """A new reason for a group of parked pods."""

    reason: StatusReason
    pods: int  # how many of the group's first pods are to get it


class ReasonUpdater:
    """Passes the reason from one parked pod's try on to the other pods of its group.

    A node that joins changes the message of every parked pod, and each is a row to write: a million
    in `make scale`. So only a bounded number get the new reason, and the others keep that of their
    own last try. A reason that differs only in counts that shift with every bind goes to one pod.

    Invariants:
    - Each group has at most one pending update, which has the group's latest reason.
    - What is still pending after a whole interval's allowance is dropped.
    """

    def __init__(self, parked: ParkedPods, changes: Changes, allowance: Allowance) -> None:
        self._parked = parked
        self._changes = changes
        self._pending: dict[Group, _Update] = {}
        self._allowance = _MOST_PODS  # how many pods may still be updated in this interval
        self._next_interval = 0.0
        self._members: deque[Pod] = deque()  # of gangs, which are all to get their new reasons
        self._reasons_of_members: dict[Pod, StatusReason] = {}
        self._for_members = allowance

    def set_reason(self, pod: Pod, reason: StatusReason) -> None:
        """Give one pod a reason at once. That counts as a try."""
        pod.status_reason = reason
        self._reasons_of_members.pop(pod, None)
        pod.tries += 1
        self._changes.mark(pod)

    def update_member(self, pod: Pod, reason: StatusReason) -> None:
        """Have a parked member of a gang get a reason. A large gang's do so over several steps."""
        if pod not in self._reasons_of_members:
            self._members.append(pod)
        self._reasons_of_members[pod] = reason

    def is_due_another(self, pod: Pod) -> bool:
        """Whether `update_member` has given the pod a reason that it has yet to get."""
        return pod in self._reasons_of_members

    def update_group(self, pod: Pod, reason: StatusReason) -> None:
        """Have the reason from a parked pod's new try passed on to its group."""
        group, old = self._parked.group_of(pod), pod.status_reason
        pending = self._pending.get(group)
        if reason == old and not pending:
            return
        pods = _MOST_PODS if reason.differs_in_kind(old) else 1
        self._pending[group] = _Update(reason, max(pods, pending.pods) if pending else pods)

    def supersede(self, pod: Pod) -> None:
        """Keep an older pending update from overwriting the reason that the pod was just given."""
        group = self._parked.group_of(pod)
        if pending := self._pending.get(group):
            self._pending[group] = pending._replace(reason=pod.status_reason)

    def due(self) -> float | None:
        """When `run` can next do something."""
        if self._members:
            return 0.0
        return self._next_interval if self._pending else None

    def run(self, now: float) -> None:
        """Apply pending updates, the latest first, as far as the allowance goes."""
        if self._members:
            self._update_members()
        if not self._pending:
            return
        new_interval = now >= self._next_interval
        if new_interval:
            self._allowance = _MOST_PODS
            self._next_interval = now + _INTERVAL_SECONDS
        while self._pending and self._allowance:
            group, update = next(reversed(self._pending.items()))
            members = islice(group.pods, update.pods)
            stale = [pod for pod in members if pod.status_reason != update.reason]
            if len(stale) <= self._allowance:
                del self._pending[group]
            for pod in stale[: self._allowance]:
                self.set_reason(pod, update.reason)
                self._allowance -= 1
        if new_interval:
            self._pending.clear()

    def _update_members(self) -> None:
        for pod in self._for_members.take_from(self._members):
            reason = self._reasons_of_members.pop(pod, None)
            if reason and reason != pod.status_reason and pod.sub_queue is SubQueue.UNSCHEDULABLE:
                self.set_reason(pod, reason)
                self.supersede(pod)
