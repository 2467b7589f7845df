"""When nominees are tried again."""

from podyard_service.engine.heap import Heap
from podyard_service.engine.model.pod import Pod
from podyard_service.engine.model.shape import Shape
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.counts import CountSubscribers


class Nominator:
    """Decides which nominees are due for a try. `Cluster.nominees` holds the nominations.

    Trying every nominee whenever a victim exits would take quadratic time. So a nominee is due only
    when the pods of its own node change. When other nodes change, it wakes in turn with the other
    nominees of its shape, as any parked pod does. Anything else that might spoil a nomination has
    the nominee revalidated, which waits until no other pod is to be tried.

    Invariants:
    - It holds only pods that are nominated now.
    - A nominee that is neither due nor to be revalidated has a nomination that can still be met.
    """

    def __init__(self, cluster: Cluster) -> None:
        # Nominees, by the pods on other nodes that could spoil their nominations.
        self.by_count: CountSubscribers[Pod] = CountSubscribers()
        # In order of nomination: by when the pods in each one's way are gone, or 0 if unknown.
        self.starts: dict[Pod, float] = {}
        self._nominees = cluster.nominees
        self._due: Heap[int, Pod] = Heap()  # by rank
        self._to_revalidate: dict[Pod, None] = {}
        self._revalidate_all = False

    def add(self, nominee: Pod, start: float) -> None:
        self.starts[nominee] = start

    def retry(self, nominee: Pod) -> None:
        """Make a nominee due."""
        if nominee.rank not in self._due:
            self._due.add(nominee.rank, nominee)

    def confirm(self, nominee: Pod) -> None:
        """Note that a nominee has had its try."""
        if nominee.rank in self._due:
            self._due.remove(nominee.rank)
        self._to_revalidate.pop(nominee, None)

    def forget(self, nominee: Pod) -> None:
        """Drop a pod whose nomination ends."""
        self.confirm(nominee)
        self.by_count.set(nominee)
        del self.starts[nominee]
        if (job := nominee.shape.job) and job.gang_waiting:
            self._revalidate_all = True  # a gang is nominated whole or not at all

    def revalidate_all(self) -> None:
        """Have every nominee tried again, after a change that could bear on any of them."""
        self._revalidate_all = bool(self._nominees.by_row)

    def pod_moved(self, shape: Shape, row: int, freed: bool) -> None:
        """Note that a pod of the shape has come to the row or has left it.

        A try of a whole gang for each victim's exit would be quadratic too. So a gang is left to
        wake as a parked one does, once there may be room for all of it.
        """
        is_victims_exit = freed and shape.family.flags.terminating
        for nominee in self._nominees.by_row.get(row, ()):
            job = nominee.shape.job
            if not (is_victims_exit and job and job.gang_waiting and job.min_members > 1):
                self.retry(nominee)
        if shape.family.affinity_terms:  # a new rule, which no nominee may have heeded yet
            self._revalidate_all = True
        if self.by_count:
            self._to_revalidate.update(dict.fromkeys(self.by_count.subscribers_of(shape.family)))

    def head(self, other: Pod | None) -> Pod | None:
        """The next pod to try: a nominee, or `other`, which is the best of the remaining pods."""
        due = self._due.first()
        if due and not (other and other.rank < due.rank):
            return due
        if other:
            return other
        if self._revalidate_all:
            self._to_revalidate = dict.fromkeys(self.starts)
            self._revalidate_all = False
        return next(reversed(self._to_revalidate), None)
