"""Resource-seconds by day, owner and queue. They outlast the pods' records."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from podyard_service.engine.model.accounts import DAY, Account, Seconds
from podyard_service.engine.model.changes import Changes
from podyard_service.engine.model.charges import GPU, charge_of
from podyard_service.engine.model.pod import Pod


class UsageLedger:
    def __init__(self, changes: Changes) -> None:
        self.accounts: dict[Account, Seconds] = {}
        self._changes = changes

    def close(self, pod: Pod, now: float) -> None:
        """Enter a bound pod's attempt, which ends now."""
        for account, resource, seconds in _entries(pod, now):
            totals = self._changes.usages[account] = self.accounts.setdefault(account, {})
            totals[resource] = totals.get(resource, 0.0) + seconds

    def totals(
        self, bound: Iterable[Pod], first_day: int, last_day: int, now: float
    ) -> dict[tuple[str, str], Seconds]:
        """By owner and queue, with the attempts under way."""
        found: dict[tuple[str, str], Seconds] = defaultdict(lambda: defaultdict(float))
        closed = ((a, r, s) for a, totals in self.accounts.items() for r, s in totals.items())
        for source in (closed, (entry for pod in bound for entry in _entries(pod, now))):
            for account, resource, seconds in source:
                if first_day <= account.day <= last_day:
                    found[account.owner, account.queue][resource] += seconds
        return found


def _entries(pod: Pod, end: float) -> Iterator[tuple[Account, str, float]]:
    start, charge = pod.attempts[-1].bound_at, charge_of(pod.shape)
    for day in range(int(start // DAY), int(end // DAY) + 1):
        account = Account(day, pod.shape.queue_name, pod.template.parsed.owner)
        seconds = max(min(end, (day + 1) * DAY) - max(start, day * DAY), 0)
        for resource, amount in charge.items():
            yield account, resource, seconds * amount / (1000 if resource in ("cpu", GPU) else 1)
