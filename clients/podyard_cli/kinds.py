"""The kinds of object, and the words that kubectl has for them."""

from typing import NamedTuple

from podyard_cli.terminal import UsageFailure


class Kind(NamedTuple):
    plural: str
    short: str
    namespaced: bool


# By the message's name. `delete` works in this order: what uses an object goes before it.
KINDS = {
    "Job": Kind("jobs", "job", True),
    "Pod": Kind("pods", "po", True),
    "Node": Kind("nodes", "no", False),
    "Queue": Kind("queues", "queue", False),
    "PersistentVolumeClaim": Kind("persistentvolumeclaims", "pvc", True),
    "PersistentVolume": Kind("persistentvolumes", "pv", False),
    "StorageClass": Kind("storageclasses", "sc", False),
    "CSINode": Kind("csinodes", "csinode", False),
    "PriorityClass": Kind("priorityclasses", "pc", False),
    "PodDisruptionBudget": Kind("poddisruptionbudgets", "pdb", True),
    "Service": Kind("services", "svc", True),
    "ReplicaSet": Kind("replicasets", "rs", True),
    "ReplicationController": Kind("replicationcontrollers", "rc", True),
    "StatefulSet": Kind("statefulsets", "sts", True),
    "Namespace": Kind("namespaces", "ns", False),
}
# As in kubectl, "all" leaves out nodes, storage and policy, and so does `delete all --all`.
ALL = "po,job,svc,rs,rc,sts"
ALIASES = {
    word: name for name, kind in KINDS.items() for word in (name.lower(), kind.plural, kind.short)
}
CHOICES = "pods, jobs, nodes, queues, " + ", ".join(kind.short for kind in list(KINDS.values())[4:])


def kind_named(word: str) -> str:
    """kubectl prints some kinds with their group, as in "replicaset.apps"."""
    kind = ALIASES.get(word.lower().partition(".")[0])
    if kind is None:
        raise UsageFailure(f"{word!r} is not a kind; say one of {CHOICES}, then any names")
    return kind
