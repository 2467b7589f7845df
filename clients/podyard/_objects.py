"""The client's checks of a caller's kind of object, and the object in a watch's event."""

from typing import TypeVar

from podyard._errors import InvalidArgument
from podyard._internal.kinds import KINDS, OBJECT_KINDS, ApiObject, unwrapped
from podyard.v1.job_pb2 import Job
from podyard.v1.node_pb2 import Node
from podyard.v1.pod_pb2 import Pod
from podyard.v1.watch_service_pb2 import Event

ApiObjectT = TypeVar("ApiObjectT", bound=ApiObject)


def kind_name(kind: type[object] | str) -> str:
    """The name of a kind that travels in an Object. Raises InvalidArgument for any other."""
    name = kind if isinstance(kind, str) else kind.__name__
    if name in OBJECT_KINDS:
        return name
    if name in KINDS:
        remedy = "it has methods of its own"
    else:
        remedy = f"use one of {', '.join(OBJECT_KINDS)}"
    raise InvalidArgument(f"kind: {name!r} is not a kind of object; {remedy}")


def object_of(event: Event) -> Pod | Job | Node | ApiObject:
    """The pod, job, node or other object that a watch's event is about."""
    if event.HasField("other"):
        return unwrapped(event.other)
    if event.HasField("job"):
        return event.job
    return event.node if event.HasField("node") else event.pod
