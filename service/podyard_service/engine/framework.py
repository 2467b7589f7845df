"""What a scheduling rule is. A rule takes all nodes at once and answers with a vector."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, IntFlag, auto
from typing import NamedTuple

from podyard.v1 import pod_pb2
from podyard_service.engine.cluster import Cluster, Mask, Numbers
from podyard_service.engine.requests import Amounts
from podyard_service.engine.shape import Shape
from podyard_service.engine.view import View


class Event(IntFlag):
    """A change that can undo a rejection."""

    NODE_SET = auto()  # a node joined or left; this wakes every parked pod
    NODE_LABELS = auto()
    NODE_CAPACITY = auto()
    ROOM_FREED = auto()  # a pod left, which can help on its own node only


class Reach(Enum):
    """What a rule's answer for a node depends on, and so for how long it is cached."""

    NODE = auto()  # nodes' descriptions
    OWN_PODS = auto()  # also the pods on that node


class Rejection(NamedTuple):
    reason: str  # completes "3 ...", as in "3 Insufficient cpu"
    nodes: Mask  # True where it applies


class Filter(ABC):
    """A plugin's test of nodes for one shape. It is made anew when the cluster's layout changes."""

    reach: Reach
    needs: Amounts | None = None  # it rejects every node that has less than this free

    @abstractmethod
    def check(self, view: View) -> Iterable[Rejection]: ...


class Scorer(ABC):
    """A plugin's preference among nodes for one shape. It lives as long as a Filter."""

    reach: Reach

    @abstractmethod
    def score(self, view: View) -> Numbers:
        """From 0 to 100, before the profile's weight."""


class FixedFilter(Filter):
    """Rejects the nodes of a mask that depends on their descriptions alone."""

    reach = Reach.NODE

    def __init__(self, reason: str, rejected: Mask) -> None:
        self._reason = reason
        self._rejected = rejected

    def check(self, view: View) -> Iterable[Rejection]:
        yield Rejection(self._reason, view.take(self._rejected))


class Context(NamedTuple):
    """What a plugin may read. It must change none of it."""

    cluster: Cluster
    shape: Shape
    spec: pod_pb2.PodSpec  # the family's part


class Plugin:
    """One rule. It returns None for a pod that it has nothing to say about, which costs nothing."""

    name: str
    wakes_on = Event(0)  # every event that can turn its filter's "no" into "yes"
    by_family = False  # True if it reads neither amounts nor priority: shapes then share rules

    def filter(self, context: Context) -> Filter | None:
        return None

    def scorer(self, context: Context) -> Scorer | None:
        return None


@dataclass(frozen=True)
class Profile:
    filters: tuple[Plugin, ...]  # in order: a node reports only the first that rejects it
    scorers: tuple[tuple[Plugin, int], ...]  # with their weights
