"""Whose turn it is, by fair share: among queues, and among the owners of one queue."""

from collections.abc import Callable, Iterable, Sequence
from itertools import count
from operator import attrgetter

from podyard_service.engine.model.pod import Pod
from podyard_service.engine.model.queue import QueueUsage
from podyard_service.engine.model.shape import Shape
from podyard_service.engine.state.queue_tree import QueueTree

Turn = tuple[float, int, str, str | None]

# The turn of a queue among its siblings, or of an owner among those of its queue, least first.
# It is current only after `QueueTree.refresh`.
turn_of: Callable[[QueueUsage], Turn] = attrgetter("key", "served", "name", "owner")


class Turns:
    """Orders siblings by their fair-share keys. Of equal ones, that served longest ago is first."""

    def __init__(self, tree: QueueTree) -> None:
        self._tree = tree
        self._binds = count(1)

    def note_bind(self, shape: Shape) -> None:
        tree = self._tree
        account = tree.account_of(shape)
        if len(tree.by_name) > 1 or account.shares_among_owners:
            number = next(self._binds)
            for each in account.path:
                each.served = number

    def first(self, leaves: Sequence[QueueUsage]) -> QueueUsage:
        """The leaf whose turn it is, found from the top of the tree down."""
        self._tree.refresh()
        depth = 0
        while len(leaves) > 1:
            depth -= 1
            siblings = [leaf.path[depth] for leaf in leaves]
            best = min(siblings, key=turn_of)
            if not best.children:
                return best
            leaves = [leaf for leaf, each in zip(leaves, siblings, strict=True) if each is best]
        return leaves[0]

    def in_order(self, accounts: Iterable[QueueUsage]) -> list[QueueUsage]:
        """Leaves in the order in which `first` would give them, or owners by their turns."""
        self._tree.refresh()
        return sorted(accounts, key=lambda each: list(map(turn_of, reversed(each.path))))

    def precedes(self, one: Pod, other: Pod) -> bool:
        """Whether a pod is ahead in line: by queue, then priority, then owner, then rank."""
        tree = self._tree
        own, theirs = tree.queue_of(one.shape), tree.queue_of(other.shape)
        if own is not theirs:
            return self.first([own, theirs]) is own
        if own.shares_among_owners and one.shape.priority == other.shape.priority:
            own, theirs = tree.account_of(one.shape), tree.account_of(other.shape)
            if own is not theirs:
                tree.refresh()
                return turn_of(own) < turn_of(theirs)
        return one.rank < other.rank
