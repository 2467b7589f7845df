"""The table of kinds, and the Object wrapper in which most kinds travel.

The SDK, the manifest reader, the command and the server all take their lists of kinds from here.
The engine imports this module, so it imports nothing but the messages.
"""

from typing import Any, NamedTuple, TypeAlias

from podyard.v1.job_pb2 import Job
from podyard.v1.node_pb2 import Node
from podyard.v1.objects_pb2 import (
    Namespace,
    Object,
    PodDisruptionBudget,
    PriorityClass,
    Queue,
    ReplicaSet,
    ReplicationController,
    Service,
    StatefulSet,
)
from podyard.v1.pod_pb2 import Pod
from podyard.v1.volumes_pb2 import CSINode, PersistentVolume, PersistentVolumeClaim, StorageClass

# A message that travels in an Object. Type checkers cannot read the table, so this repeats it.
ApiObject: TypeAlias = (
    Namespace
    | PriorityClass
    | PodDisruptionBudget
    | PersistentVolume
    | PersistentVolumeClaim
    | StorageClass
    | CSINode
    | Service
    | ReplicaSet
    | ReplicationController
    | StatefulSet
    | Queue
)
# A message of any kind.
Manifest: TypeAlias = Pod | Job | Node | ApiObject


class KindInfo(NamedTuple):
    """What every side needs to know about one kind."""

    message: type[Manifest]
    namespaced: bool
    # The field of Object that holds it. None for a kind that has RPCs of its own.
    field: str | None
    # The command's words for it, beside its name in lower case. They are kubectl's.
    plural: str
    short: str
    # The apiVersion of its manifests, and retired versions that files still name.
    api_version: str
    old_api_versions: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        """The kind's name, which is its message's."""
        return self.message.__name__


# `podyard delete` works in this order, so a kind stands before the kinds that it uses.
_TABLE = (
    KindInfo(
        message=Job,
        namespaced=True,
        field=None,
        plural="jobs",
        short="job",
        api_version="podyard/v1",
    ),
    KindInfo(
        message=Pod,
        namespaced=True,
        field=None,
        plural="pods",
        short="po",
        api_version="v1",
    ),
    KindInfo(
        message=Node,
        namespaced=False,
        field=None,
        plural="nodes",
        short="no",
        api_version="v1",
    ),
    KindInfo(
        message=Queue,
        namespaced=False,
        field="queue",
        plural="queues",
        short="queue",
        api_version="podyard/v1",
    ),
    KindInfo(
        message=PersistentVolumeClaim,
        namespaced=True,
        field="persistent_volume_claim",
        plural="persistentvolumeclaims",
        short="pvc",
        api_version="v1",
    ),
    KindInfo(
        message=PersistentVolume,
        namespaced=False,
        field="persistent_volume",
        plural="persistentvolumes",
        short="pv",
        api_version="v1",
    ),
    KindInfo(
        message=StorageClass,
        namespaced=False,
        field="storage_class",
        plural="storageclasses",
        short="sc",
        api_version="storage.k8s.io/v1",
        old_api_versions=("storage.k8s.io/v1beta1",),
    ),
    KindInfo(
        message=CSINode,
        namespaced=False,
        field="csi_node",
        plural="csinodes",
        short="csinode",
        api_version="storage.k8s.io/v1",
        old_api_versions=("storage.k8s.io/v1beta1",),
    ),
    KindInfo(
        message=PriorityClass,
        namespaced=False,
        field="priority_class",
        plural="priorityclasses",
        short="pc",
        api_version="scheduling.k8s.io/v1",
        old_api_versions=("scheduling.k8s.io/v1beta1", "scheduling.k8s.io/v1alpha1"),
    ),
    KindInfo(
        message=PodDisruptionBudget,
        namespaced=True,
        field="pod_disruption_budget",
        plural="poddisruptionbudgets",
        short="pdb",
        api_version="policy/v1",
        old_api_versions=("policy/v1beta1",),
    ),
    KindInfo(
        message=Service,
        namespaced=True,
        field="service",
        plural="services",
        short="svc",
        api_version="v1",
    ),
    KindInfo(
        message=ReplicaSet,
        namespaced=True,
        field="replica_set",
        plural="replicasets",
        short="rs",
        api_version="apps/v1",
        old_api_versions=("apps/v1beta2", "extensions/v1beta1"),
    ),
    KindInfo(
        message=ReplicationController,
        namespaced=True,
        field="replication_controller",
        plural="replicationcontrollers",
        short="rc",
        api_version="v1",
    ),
    KindInfo(
        message=StatefulSet,
        namespaced=True,
        field="stateful_set",
        plural="statefulsets",
        short="sts",
        api_version="apps/v1",
        old_api_versions=("apps/v1beta2", "apps/v1beta1"),
    ),
    KindInfo(
        message=Namespace,
        namespaced=False,
        field="namespace",
        plural="namespaces",
        short="ns",
        api_version="v1",
    ),
)

# Every kind by its name, in the table's order.
KINDS = {kind.name: kind for kind in _TABLE}

_BY_FIELD = {kind.field: kind for kind in _TABLE}

# The kinds that travel in an Object, which are all but Pod, Job and Node, in its fields' order.
OBJECT_KINDS = {
    kind.name: kind for field in Object.DESCRIPTOR.fields if (kind := _BY_FIELD.get(field.name))
}

# The names of the kinds whose objects are in a namespace.
NAMESPACED = frozenset(kind.name for kind in _TABLE if kind.namespaced)


def wrapped(message: object) -> Object:
    """An Object that holds a copy of the message, which must be of one of the OBJECT_KINDS."""
    field = OBJECT_KINDS[type(message).__name__].field
    assert field is not None
    arguments: dict[str, Any] = {field: message}
    return Object(**arguments)


def unwrapped(wrapper: Object) -> ApiObject:
    """The message that an Object holds. It is no copy: a change to it changes the wrapper."""
    message: ApiObject = getattr(wrapper, wrapper.WhichOneof("kind") or "")
    return message
