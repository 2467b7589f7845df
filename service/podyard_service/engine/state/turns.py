"""Whose turn it is, by fair share: among queues, and among the owners of one queue."""

from collections.abc import Sequence
from itertools import count

from podyard_service.engine.model.pod import Pod
from podyard_service.engine.model.queue import QueueUsage
from podyard_service.engine.model.shape import Shape
from podyard_service.engine.state.queue_tree import QueueTree

Turn = tuple[float, int, str]  # the least goes first


class Turns:
    """Orders siblings by their fair-share keys. Of equal ones, the one served longest ago is first.

    Call `QueueTree.refresh` before `of`. The other methods do that themselves.
    """

    def __init__(self, tree: QueueTree) -> None:
        self._tree = tree
        self._binds = count(1)
        self._served: dict[tuple[str, str | None], int] = {}  # by queue and owner

    def note_bind(self, shape: Shape) -> None:
        tree = self._tree
        account = tree.account_of(shape)
        if len(tree.by_name) > 1 or account.shares_among_owners:
            number = next(self._binds)
            for each in account.path:
                self._served[each.name, each.owner] = number

    def of(self, account: QueueUsage) -> Turn:
        """The turn of a queue among its siblings, or of an owner among those of its queue."""
        name, owner = account.name, account.owner
        return account.key, self._served.get((name, owner), 0), owner or name

    def first(self, leaves: Sequence[QueueUsage]) -> QueueUsage:
        """The leaf whose turn it is, found from the top of the tree down."""
        self._tree.refresh()
        depth = 0
        while len(leaves) > 1:
            depth -= 1
            best = min({leaf.path[depth] for leaf in leaves}, key=self.of)
            leaves = [leaf for leaf in leaves if leaf.path[depth] is best]
        return leaves[0]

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
                return self.of(own) < self.of(theirs)
        return one.rank < other.rank
