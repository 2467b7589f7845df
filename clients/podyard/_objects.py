"""The kinds other than pods, jobs and nodes, into and out of the wrapper that they travel in."""

from typing import TypeVar

from podyard._errors import InvalidArgument
from podyard._internal.kinds import ApiObject, unwrapped
from podyard.v1.job_pb2 import Job
from podyard.v1.node_pb2 import Node
from podyard.v1.objects_pb2 import Object
from podyard.v1.pod_pb2 import Pod
from podyard.v1.watch_service_pb2 import Event

ApiObjectT = TypeVar("ApiObjectT", bound=ApiObject)

_FIELDS = {f.message_type.name: f.name for f in Object.DESCRIPTOR.fields if f.message_type}


def kind_name(kind: type[object] | str) -> str:
    name = kind if isinstance(kind, str) else kind.__name__
    if name not in _FIELDS:
        own = name in ("Pod", "Job", "Node")
        remedy = "it has methods of its own" if own else f"use one of {', '.join(_FIELDS)}"
        raise InvalidArgument(f"kind: {name!r} is not a kind of object; {remedy}")
    return name


def object_of(event: Event) -> Pod | Job | Node | ApiObject:
    """The pod, job, node or other object that a watch's event is about."""
    if event.HasField("other"):
        other: ApiObject = unwrapped(event.other)
        return other
    if event.HasField("job"):
        return event.job
    return event.node if event.HasField("node") else event.pod
