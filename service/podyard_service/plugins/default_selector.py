"""The selector that a pod gets from its Services and its controller, for default spreading."""

from podyard.v1.objects_pb2 import ReplicaSet, ReplicationController, Service, StatefulSet
from podyard_service.engine.framework.interface import Context
from podyard_service.engine.model.selectors import Selector


def services_of(context: Context) -> list[Service]:
    """The Services that select the pod, sorted by name."""
    family = context.family
    selecting = (
        each
        for each in context.cluster.objects.all(Service, family.namespace)
        if each.spec.selector and each.spec.selector.items() <= family.labels.items()
    )
    return sorted(selecting, key=lambda each: each.metadata.name)


def default_selector(context: Context) -> Selector:
    """A selector for what the pod's Services and its controller all select.

    It is empty if the pod has neither.
    """
    objects = context.cluster.objects
    namespace = context.family.namespace
    labels = {k: v for each in services_of(context) for k, v in each.spec.selector.items()}
    further = Selector()
    for owner in context.pod.metadata.owner_references:
        if not owner.controller:
            continue
        kind = owner.api_version, owner.kind
        if kind == ("v1", "ReplicationController"):
            if controller := objects.get(ReplicationController, owner.name, namespace):
                labels.update(controller.spec.selector)
        elif kind == ("apps/v1", "ReplicaSet"):
            if replicas := objects.get(ReplicaSet, owner.name, namespace):
                further = Selector.of(replicas.spec.selector)
        elif kind == ("apps/v1", "StatefulSet") and (
            members := objects.get(StatefulSet, owner.name, namespace)
        ):
            further = Selector.of(members.spec.selector)
    return Selector(Selector.exactly(labels) | further)
