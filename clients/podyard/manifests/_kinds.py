"""The kinds that the reader takes. A new one is a line in KINDS and a name in Manifest."""

from podyard._internal.kinds import Manifest
from podyard.v1.job_pb2 import Job
from podyard.v1.node_pb2 import Node
from podyard.v1.objects_pb2 import (
    Namespace,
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

# The message, whose name is the kind, and its apiVersion.
KINDS: dict[type[Manifest], str] = {
    Node: "v1",
    Pod: "v1",
    Namespace: "v1",
    PriorityClass: "scheduling.k8s.io/v1",
    PodDisruptionBudget: "policy/v1",
    PersistentVolume: "v1",
    PersistentVolumeClaim: "v1",
    StorageClass: "storage.k8s.io/v1",
    CSINode: "storage.k8s.io/v1",
    Service: "v1",
    ReplicaSet: "apps/v1",
    ReplicationController: "v1",
    StatefulSet: "apps/v1",
    Queue: "podyard/v1",
    Job: "podyard/v1",
}

# Versions that Kubernetes has retired, and that files still name.
OLD_VERSIONS: dict[type[Manifest], tuple[str, ...]] = {
    PriorityClass: ("scheduling.k8s.io/v1beta1", "scheduling.k8s.io/v1alpha1"),
    PodDisruptionBudget: ("policy/v1beta1",),
    StorageClass: ("storage.k8s.io/v1beta1",),
    CSINode: ("storage.k8s.io/v1beta1",),
    ReplicaSet: ("apps/v1beta2", "extensions/v1beta1"),
    StatefulSet: ("apps/v1beta2", "apps/v1beta1"),
}

# Kinds of Kubernetes that have no message, and are read as others. Today's version comes first.
TRANSLATED = {
    "Deployment": ("apps/v1", "apps/v1beta2", "apps/v1beta1", "extensions/v1beta1"),
    "Job": ("batch/v1",),
}

# Every kind of apiVersion v1 that can be stored, which tells another kind from a misspelt one.
CORE_KINDS = frozenset(
    """Binding ComponentStatus ConfigMap Endpoints Event LimitRange Namespace Node PersistentVolume
    PersistentVolumeClaim Pod PodTemplate ReplicationController ResourceQuota Secret Service
    ServiceAccount""".split()  # noqa: SIM905
)

# Kinds that Podyard lacks, and from which Kubernetes would create pods.
WORKLOAD_KINDS = frozenset({"CronJob", "DaemonSet"})
