"""The claims that a pod names."""

from collections.abc import Iterator

from podyard.v1.volumes_pb2 import PersistentVolumeClaim
from podyard_service.engine.framework.interface import Context, Unplaceable


def claims_of(context: Context) -> Iterator[PersistentVolumeClaim]:
    """The pod's claims in its own order, each once.

    Raises Unplaceable on reaching one that does not exist.
    """
    for namespace, name in context.family.claims:
        claim = context.cluster.objects.get(PersistentVolumeClaim, name, namespace)
        if claim is None:
            raise Unplaceable(f'persistentvolumeclaim "{name}" not found')
        yield claim
