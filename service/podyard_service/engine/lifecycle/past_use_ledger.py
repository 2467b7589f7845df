"""Keeps the past use of queues and owners, stores it, and gives it to fair share."""

from collections.abc import Iterable

from podyard_service.engine.heap import Heap
from podyard_service.engine.model.changes import Changes
from podyard_service.engine.model.charges import charge_of
from podyard_service.engine.model.past_use import Averages, EndedUse, PastUse, User
from podyard_service.engine.model.pod import Pod
from podyard_service.engine.model.queue import QueueUsage
from podyard_service.engine.state.cluster import Cluster

_UPDATES_PER_HALF_LIFE = 256
_LEAST_PERIOD_SECONDS = 1

# For each leaf: whether it tells owners apart, and the queues on its path with their half-lives.
_Layout = dict[str, tuple[bool, tuple[tuple[str, int], ...]]]


class PastUseLedger:
    """The `PastUse` of each queue that has a half-life, and of the owners that it tells apart.

    It hears of real binds and ends only, so trials and queries leave no trace in it.

    Past use changes all the time, and to follow it at each step would be a loop over all queues.
    So the tree gets a user's past use when one of the user's attempts begins or ends, and otherwise
    a few hundred times in a half-life, at most once a second.

    Invariants:
    - Every bound pod is begun in the record of each user on its path that has a half-life.
    - The ended use of each record is stored, and decays by itself, so only an end writes it.
    - Each record that is not empty is in `_updates`.
    """

    def __init__(self, cluster: Cluster, changes: Changes) -> None:
        self._cluster = cluster
        self._tree = cluster.queue_tree
        self._changes = changes
        self._records: dict[User, PastUse] = {}
        self._updates: dict[int, dict[User, None]] = {}  # who is due for one at each time
        self._update_times: Heap[int, int] = Heap()
        self._due: set[User] = set()  # all who are in `_updates`
        self._generation = self._tree.generation
        self._layout: _Layout = {}

    def of(self, usage: QueueUsage, now: float) -> Averages:
        """The past use of a queue or an owner at this very time."""
        record = self._records.get(User(usage.name, usage.owner))
        return record.at(now) if record else {}

    def begin_attempt(self, pod: Pod) -> None:
        """Count a pod that has been bound, just now or before a restart."""
        if not self._layout:
            return
        charge, bound_at = charge_of(pod.shape), pod.attempts[-1].bound_at
        for usage in self._tree.account_of(pod.shape).path:
            if usage.half_life:
                user = User(usage.name, usage.owner)
                record = self._records.get(user)
                if record is None:
                    record = self._records[user] = PastUse(usage.half_life)
                record.begin(charge, bound_at)
                self._publish(user, usage, bound_at)

    def end_attempt(self, pod: Pod, start: float, end: float, now: float) -> None:
        """Stop counting a bound pod, and have its use from `start` to `end` stored."""
        if not self._layout:
            return
        charge, bound_at = charge_of(pod.shape), pod.attempts[-1].bound_at
        for usage in self._tree.account_of(pod.shape).path:
            if usage.half_life:
                user = User(usage.name, usage.owner)
                record = self._records[user]
                record.end(charge, bound_at, start, end, now)
                self._changes.past_uses[user] = record.ended
                self._publish(user, usage, now)

    def advance(self, now: float) -> None:
        """Follow any change to the queues, and update the past use that is due for it."""
        if self._generation != self._tree.generation:
            self._follow_tree(now)
        while (time := self._update_times.first()) is not None and time <= now:
            self._update_times.remove(time)
            for user in self._updates.pop(time):
                self._due.remove(user)
                self._update(user, now)

    def load(self, stored: Iterable[tuple[User, EndedUse]]) -> None:
        """Fill a new ledger, after the queues are loaded and before the pods are."""
        self._generation = self._tree.generation
        self._layout = self._current_layout()
        for user, ended in stored:
            if usage := self._usage_of(user):
                self._records[user] = PastUse(usage.half_life, ended)
                self._publish(user, usage, ended.at)

    def _follow_tree(self, now: float) -> None:
        """Fit the records to a tree that has been configured anew.

        That takes a pass over all pods, but only if their use now counts differently.
        """
        self._generation = self._tree.generation
        before, self._layout = self._layout, self._current_layout()
        recount = any(
            before.get(name) != self._layout.get(name) and any(queue.used.values())
            for name, queue in self._tree.by_name.items()
        )
        for user, record in list(self._records.items()):
            usage = self._usage_of(user)
            if not usage:
                del self._records[user]
                self._changes.past_uses[user] = None
            elif usage.half_life != record.half_life:
                self._records[user] = record.with_half_life(usage.half_life, now)
                self._changes.past_uses[user] = self._records[user].ended
            elif recount:
                self._records[user] = record.with_half_life(usage.half_life, now)
        if recount:
            for node in self._cluster.nodes.values():
                for pod in node.pods:
                    self.begin_attempt(pod)
        self._updates.clear()
        self._update_times = Heap()
        self._due.clear()
        for user in self._records:
            self._update(user, now)

    def _current_layout(self) -> _Layout:
        """Where the pods of each leaf count. It leaves out the leaves whose pods count nowhere."""
        return {
            name: (queue.owners is not None, half_lives)
            for name, queue in self._tree.by_name.items()
            if not queue.children
            and (half_lives := tuple((q.name, q.half_life) for q in queue.path if q.half_life))
        }

    def _usage_of(self, user: User) -> QueueUsage | None:
        """The user's place in the tree, or None if its past use does not count."""
        queue = self._tree.by_name.get(user.queue)
        if not queue or not queue.half_life:
            return None
        if user.owner is None:
            return queue
        return None if queue.owners is None else self._tree.owner_in(queue, user.owner)

    def _update(self, user: User, now: float) -> None:
        usage = self._usage_of(user)
        assert usage
        self._records[user].advance(now)
        self._publish(user, usage, now)

    def _publish(self, user: User, usage: QueueUsage, now: float) -> None:
        """Give the tree a user's past use, and set the time of the next update."""
        record = self._records[user]
        self._tree.set_past(usage, record.at(now))
        if record and user not in self._due:
            # Users with one half-life are updated together, so that equal use stays equal.
            period = max(record.half_life // _UPDATES_PER_HALF_LIFE, _LEAST_PERIOD_SECONDS)
            time = (int(now // period) + 1) * period
            if time not in self._updates:
                self._updates[time] = {}
                self._update_times.add(time, time)
            self._updates[time][user] = None
            self._due.add(user)
