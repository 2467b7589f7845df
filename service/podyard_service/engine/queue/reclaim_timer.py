"""When the pods that may reclaim their queue's guarantee are next woken."""

from podyard_service.engine.state.queue_tree import QueueTree

_INTERVAL_SECONDS = 1.0


class ReclaimTimer:
    """Spaces out wake-ups for guarantees.

    Nearly any bind or exit changes which queues are owed room and which have borrowed it. Trying
    every such pod each time would be slow, so they are woken once a second at most.
    """

    def __init__(self, tree: QueueTree) -> None:
        self.due: float | None = None
        self._tree = tree
        self._last_fired = -_INTERVAL_SECONDS

    def request(self, at: float = 0.0) -> None:
        """Ask for a wake-up at this time, or as soon after it as the interval allows."""
        if self._tree.guaranteed:
            due = max(at, self._last_fired + _INTERVAL_SECONDS)
            if self.due is None or due < self.due:
                self.due = due

    def fire(self, now: float) -> bool:
        """Whether a wake-up is due. If so, it counts as made."""
        if self.due is None or self.due > now:
            return False
        self.due = None
        self._last_fired = now
        return True
