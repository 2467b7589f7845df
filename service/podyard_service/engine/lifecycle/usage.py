"""Resource-seconds by day, owner and queue. They outlast the pods' records."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain

from podyard_service.engine.model.accounts import DAY, Account, Seconds
from podyard_service.engine.model.changes import Changes
from podyard_service.engine.model.charges import GPU, charge_of
from podyard_service.engine.model.pod import Pod
from podyard_service.engine.slices import Slice, Sliced, in_batches

_Entry = tuple[Account, str, float]  # an account, a resource, and its resource-seconds


class UsageLedger:
    """What has been used, for `podyard usage`.

    Invariants:
    - `accounts` sums up the attempts that have ended. One under way is counted only when asked for.
    """

    def __init__(self, changes: Changes) -> None:
        self.accounts: dict[Account, Seconds] = {}
        self._changes = changes

    def add_attempt(self, pod: Pod, start: float, end: float) -> None:
        """Bill a bound pod's attempt, which has ended, for the time from `start` to `end`."""
        for account, resource, seconds in _entries(pod, start, end):
            totals = self._changes.usages[account] = self.accounts.setdefault(account, {})
            totals[resource] = totals.get(resource, 0.0) + seconds

    def totals(
        self, bound: Iterable[Pod], first_day: int, last_day: int, step: Slice
    ) -> Sliced[dict[tuple[str, str], Seconds]]:
        """The use on these days by owner and queue, with that of the `bound` pods so far.

        It is the use as of the first slice, although attempts may end or begin before the last.
        """
        now = step.now
        ended = (
            (account, resource, seconds)
            for account, totals in [(a, t.copy()) for a, t in self.accounts.items()]
            for resource, seconds in totals.items()
        )
        running = (entry for pod in bound for entry in _entries(pod, _last_bind(pod, now), now))
        found: dict[tuple[str, str], Seconds] = defaultdict(lambda: defaultdict(float))
        for entries in in_batches(chain(ended, running), 1000):
            for account, resource, seconds in entries:
                if first_day <= account.day <= last_day:
                    found[account.owner, account.queue][resource] += seconds
            if not step.has_time():
                yield
        return found


def _last_bind(pod: Pod, before: float) -> float:
    return next((each.bound_at for each in pod.attempts[::-1] if each.bound_at <= before), before)


def _entries(pod: Pod, start: float, end: float) -> Iterator[_Entry]:
    """The pod's use from `start` to `end`, split by day, in whole CPUs and GPUs."""
    charge = charge_of(pod.shape)
    for day in range(int(start // DAY), int(end // DAY) + 1):
        account = Account(day, pod.shape.queue_name, pod.template.parsed.owner)
        seconds = max(min(end, (day + 1) * DAY) - max(start, day * DAY), 0)
        for resource, amount in charge.items():
            yield account, resource, seconds * amount / (1000 if resource in ("cpu", GPU) else 1)
