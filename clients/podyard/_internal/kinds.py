"""The kinds of message that a cluster stores."""

from typing import Any, TypeAlias

from podyard.v1 import objects_pb2, volumes_pb2
from podyard.v1.job_pb2 import Job
from podyard.v1.node_pb2 import Node
from podyard.v1.objects_pb2 import Object
from podyard.v1.pod_pb2 import Pod

ApiObject: TypeAlias = (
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
Manifest: TypeAlias = Pod | Job | Node | ApiObject

_FIELDS = {f.message_type.name: f.name for f in Object.DESCRIPTOR.fields if f.message_type}


def wrapped(message: ApiObject) -> Object:
    fields: dict[str, Any] = {_FIELDS[type(message).__name__]: message}
    return Object(**fields)


def unwrapped(wrapper: Object) -> Any:
    return getattr(wrapper, wrapper.WhichOneof("kind") or "")
