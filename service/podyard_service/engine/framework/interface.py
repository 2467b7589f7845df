"""What a scheduling rule is. A rule takes all nodes at once and answers with a vector."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from enum import Enum, IntFlag, auto
from typing import NamedTuple

from podyard._internal.kinds import ApiObject
from podyard.v1 import pod_pb2
from podyard_service.engine.model.resources import Amounts
from podyard_service.engine.model.shape import Family, Shape
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.columns import Mask, Numbers
from podyard_service.engine.state.counts import Count, EveryPod
from podyard_service.engine.state.view import View


class Event(IntFlag):
    """A change that can undo a rejection."""

    NODE_SET = auto()  # every parked pod waits for this, so a plugin need not
    NODE_LABELS = auto()
    NODE_CAPACITY = auto()
    NODE_TAINTS = auto()  # or its cordon, or its conditions
    NODE_OTHER = auto()  # its annotations or images
    ROOM_FREED = auto()  # a pod left, which can help on its own node only
    STORAGE = auto()  # a volume, a claim, a storage class or a CSINode changed
    GROUPS = auto()  # a Namespace, a Service or a controller changed
    QUEUE_LIMIT = auto()  # a queue has more room under its limit
    GUARANTEES = auto()  # queues may be owed, or may borrow, other amounts than before
    NOMINATION = auto()  # one that reached beyond its node has ended


class Reach(Enum):
    """What a rule's answer for a node depends on, and so for how long it is cached."""

    NODE = auto()  # nodes' descriptions, and objects
    OWN_PODS = auto()  # also the pods on that node
    CLUSTER = auto()  # also other nodes' pods or, for a score, which nodes are feasible


class Rejection(NamedTuple):
    reason: str  # completes "3 ...", as in "3 Insufficient cpu"
    nodes: Mask  # True where it applies
    final: bool = False  # preemption does not try to undo it


class Unplaceable(Exception):
    """Raised in place of a filter when no node can do, whatever it is like. Says why."""


class Filter(ABC):
    """A plugin's test of nodes for one shape. It is made anew when the cluster's layout changes."""

    reach: Reach
    needs: Amounts | None = None  # it rejects every node that has less than this free
    monotone = False  # more pods never turn its "no" into "yes", and no rejection is final
    heeds: Collection[Count] = (EveryPod(),)  # with Reach.CLUSTER: the pods that it depends on
    ahead: Rejection | None = None  # some of its rejections, which come before every other filter's
    reserves = False  # whether `reserve` is called

    @abstractmethod
    def check(self, view: View) -> Iterable[Rejection]: ...

    def detail(self, view: View) -> str:
        """For a view of one rejected node: why, in numbers and names."""
        return ""

    def shortfall(self, view: View) -> Numbers | float:
        """Among rejected nodes, the one with the least is the nearest miss."""
        return 0

    def reserve(self, row: int) -> Iterable[ApiObject]:
        """Changed copies of objects, to be stored in the commit that binds the pod to this row."""
        return ()


class Scorer(ABC):
    """A plugin's preference among nodes for one shape. It lives as long as a Filter."""

    reach: Reach

    @abstractmethod
    def score(self, view: View) -> Numbers:
        """Whole numbers, before the profile's weight.

        With Reach.CLUSTER the view is exactly the feasible nodes, of which there is at least one.
        """

    def device(self, row: int) -> int | None:
        """The GPU on which it would have the pod's share; -1 for one that nobody uses."""
        return None


class FixedFilter(Filter):
    """Rejects the nodes of a mask that does not depend on pods."""

    reach = Reach.NODE

    def __init__(self, reason: str, rejected: Mask) -> None:
        self._reason = reason
        self._rejected = rejected

    def check(self, view: View) -> Iterable[Rejection]:
        yield Rejection(self._reason, view.take(self._rejected), final=True)


class FixedScorer(Scorer):
    """Gives scores that do not depend on pods: a column, or one number for all nodes."""

    reach = Reach.NODE

    def __init__(self, scores: Numbers | int) -> None:
        self._scores = scores

    def score(self, view: View) -> Numbers:
        scores = self._scores
        return view.filled(scores) if isinstance(scores, int) else view.take(scores)


class Context(NamedTuple):
    """What a plugin may read. It must change none of it."""

    cluster: Cluster
    shape: Shape
    pod: pod_pb2.Pod  # the family's part: no name, commands, quantities or priority

    @property
    def family(self) -> Family:
        return self.shape.family

    @property
    def spec(self) -> pod_pb2.PodSpec:
        return self.pod.spec


class Plugin:
    """One rule. It returns None for a pod that it has nothing to say about, which costs nothing."""

    name: str
    wakes_on = Event(0)  # every event that can turn its filter's "no" into "yes"
    by_family = False  # True if it reads neither amounts nor priority: shapes then share rules
    learns = False  # True if its scorer reads `cluster.workload`, which its pods then feed

    def filter(self, context: Context) -> Filter | None:
        return None

    def scorer(self, context: Context) -> Scorer | None:
        return None
