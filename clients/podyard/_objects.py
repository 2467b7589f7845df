"""The kinds other than pods, jobs and nodes, into and out of the wrapper that they travel in."""

from typing import Any, TypeAlias, TypeVar

from podyard._errors import InvalidArgument
from podyard.v1 import objects_pb2, volumes_pb2
from podyard.v1.job_pb2 import Job
from podyard.v1.node_pb2 import Node
from podyard.v1.objects_pb2 import Object
from podyard.v1.pod_pb2 import Pod
from podyard.v1.watch_service_pb2 import Event

Other: TypeAlias = (
    objects_pb2.Namespace
    | objects_pb2.PriorityClass
    | objects_pb2.PodDisruptionBudget
    | volumes_pb2.PersistentVolume
    | volumes_pb2.PersistentVolumeClaim
    | volumes_pb2.StorageClass
    | volumes_pb2.CSINode
    | objects_pb2.Service
    | objects_pb2.ReplicaSet
    | objects_pb2.ReplicationController
    | objects_pb2.StatefulSet
    | objects_pb2.Queue
)
OtherT = TypeVar("OtherT", bound=Other)

_FIELDS = {f.message_type.name: f.name for f in Object.DESCRIPTOR.fields if f.message_type}


def kind_name(kind: type[object] | str) -> str:
    name = kind if isinstance(kind, str) else kind.__name__
    if name not in _FIELDS:
        own = name in ("Pod", "Job", "Node")
        remedy = "it has methods of its own" if own else f"use one of {', '.join(_FIELDS)}"
        raise InvalidArgument(f"kind: {name!r} is not a kind of object; {remedy}")
    return name


def wrapped(message: Other) -> Object:
    fields: dict[str, Any] = {_FIELDS[kind_name(type(message))]: message}
    return Object(**fields)


def unwrapped(wrapper: Object) -> Any:
    return getattr(wrapper, wrapper.WhichOneof("kind") or "")


def object_of(event: Event) -> Pod | Job | Node | Other:
    """The pod, job, node or other object that a watch's event is about."""
    if event.HasField("other"):
        other: Other = unwrapped(event.other)
        return other
    if event.HasField("job"):
        return event.job
    return event.node if event.HasField("node") else event.pod
