"""What scheduling reads of a pod. Pods that are alike share these objects."""

from podyard.v1 import pod_pb2
from podyard_service.engine.requests import Demand


class Family:
    """A shape without its amounts and its priority. Immutable; compare by identity."""

    __slots__ = ("__weakref__", "best_effort", "data", "key", "labels", "namespace")

    def __init__(self, pod: pod_pb2.Pod, best_effort: bool) -> None:
        """`pod` holds only what scheduling reads."""
        self.data = pod.SerializeToString(deterministic=True)
        self.key = self.data, best_effort
        self.namespace = pod.metadata.namespace
        self.labels = dict(pod.metadata.labels.items())
        self.best_effort = best_effort

    def message(self) -> pod_pb2.Pod:
        # Parsed, a pod takes some 3 KiB; parsing it again takes microseconds.
        return pod_pb2.Pod.FromString(self.data)


class Shape:
    """Pods of one shape get the same answer from every plugin. Immutable; compare by identity."""

    __slots__ = ("__weakref__", "demand", "family", "namespace", "priority", "requests")

    def __init__(self, family: Family, demand: Demand, priority: int) -> None:
        self.family = family
        self.namespace = family.namespace
        self.demand = demand
        self.requests = demand.requests
        self.priority = priority
