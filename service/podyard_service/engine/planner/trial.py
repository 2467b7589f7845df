"""Changes to the cluster that nobody hears of, and that are undone afterwards."""

from contextlib import ExitStack
from dataclasses import replace

from podyard.v1 import pod_pb2
from podyard_service.engine.framework.bind import Bind
from podyard_service.engine.framework.gpu_devices import devices_for
from podyard_service.engine.model.catalog import Catalog
from podyard_service.engine.model.node import Node
from podyard_service.engine.model.objects import Key
from podyard_service.engine.model.pod import Attempt, Eviction, Pod
from podyard_service.engine.model.shape import Shape
from podyard_service.engine.state.cluster import Cluster


class Trial(ExitStack):
    """A `with` block in which pods are placed, removed and nominated only to see what follows.

    Gangs, dry runs and Explain use it. It changes `Cluster` and the pods' fields, but not their
    states, the queue or `Changes`. Leaving the block undoes everything, in reverse order.
    """

    def __init__(self, cluster: Cluster, catalog: Catalog, now: float) -> None:
        super().__init__()
        self._cluster = cluster
        self._catalog = catalog
        self._now = now
        self.callback(cluster.forget_shared_devices, cluster.shared_devices)

    def bind(self, pod: Pod, bind: Bind) -> None:
        cluster, node = self._cluster, bind.node
        self.callback(_put_back, pod, pod.attempts, pod.shape)
        devices = devices_for(pod.shape, node, bind.device) if pod.shape.uses_gpus else ()
        pod.attempts = (*pod.attempts, Attempt(0, node.name, self._now, devices=devices))
        if pod.shape.family.gpu_share:
            pod.shape = self._catalog.with_flags(pod.shape, pod.attempts)
        cluster.add_pod(pod, node)
        self.callback(cluster.remove_pod, pod, node)
        for message in bind.changed_objects:
            key = Key.of(message)
            self.callback(cluster.objects.set, key, cluster.objects.at(key))
            cluster.objects.set(key, message)

    def remove_pod(self, pod: Pod) -> None:
        if node := pod.node:
            self._cluster.remove_pod(pod, node)
            self.callback(self._cluster.add_pod, pod, node)

    def evict(self, pod: Pod) -> None:
        """Have a bound pod count as terminating."""
        assert pod.node
        eviction = Eviction(pod_pb2.CAUSE_PREEMPTED, "", self._now)
        past = (*pod.attempts[:-1], replace(pod.attempts[-1], eviction=eviction))
        self.callback(self._cluster.reshape, pod, pod.node, pod.shape)
        self.callback(setattr, pod, "attempts", pod.attempts)
        pod.attempts = past
        self._cluster.reshape(pod, pod.node, self._catalog.with_flags(pod.shape, past))

    def nominate(self, pod: Pod, node: Node | None) -> None:
        """Hold a node for a pod or, with None, withdraw its nomination."""
        cluster, earlier = self._cluster, pod.nominated
        if earlier:
            order = list(cluster.nominees.by_row[earlier.row])
            self.callback(cluster.nominees.by_row.__setitem__, earlier.row, order)
        self.callback(cluster.nominate, pod, earlier)
        cluster.nominate(pod, node)


def _put_back(pod: Pod, attempts: tuple[Attempt, ...], shape: Shape) -> None:
    pod.attempts, pod.shape = attempts, shape
