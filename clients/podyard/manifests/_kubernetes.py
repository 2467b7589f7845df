"""The fields of Kubernetes 1.34 that the protos may lack, and what becomes of each.

Types go by their Kubernetes names, which the messages share. The protos come first: once a message
has a field, its entry here only lends its spelling (`hostIP` for `host_ip`). A field that is in
neither place is a misspelling.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Rule:
    # Dropped with no warning, since a server wrote it.
    quiet: bool = False
    # Given the value and the mapping that holds it, whether it constrains placement.
    constrains: Callable[[Any, dict[str, Any]], bool] | None = None
    remedy: str = "remove it to schedule without it"
    # The type of the value or of its items, whose own fields are checked in turn.
    holds: str | None = None


def is_unset(value: object) -> bool:
    """Whether Kubernetes takes the value as it takes a missing field."""
    if isinstance(value, dict):
        return all(item is None or item in ({}, []) for item in value.values())
    return not value or value in ("0", "false", "False", "FALSE", "no", "No", "NO", "off")


def _is_set(value: object, _: dict[str, Any]) -> bool:
    return not is_unset(value)


def _names_other_scheduler(value: object, _: dict[str, Any]) -> bool:
    return value not in ("", "default-scheduler")


def _takes_host_ports(value: object, spec: dict[str, Any]) -> bool:
    """With hostNetwork, every container port is a host port."""
    lists = (spec.get("containers"), spec.get("initContainers"))
    containers = [item for items in lists if isinstance(items, list | tuple) for item in items]
    return not is_unset(value) and any(isinstance(c, dict) and c.get("ports") for c in containers)


def _is_unhealthy(status: object, condition: dict[str, Any]) -> bool:
    holds = str(status).lower() == "true"
    if condition.get("type") == "Ready":
        return not holds
    troubles = ("MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable")
    return holds and condition.get("type") in troubles


def _fields(
    *, quiet: str = "", warned: str = "", refused: str = "", **special: Rule
) -> dict[str, Rule]:
    return (
        dict.fromkeys(quiet.split(), Rule(quiet=True))
        | dict.fromkeys(warned.split(), Rule())
        | dict.fromkeys(refused.split(), Rule(constrains=_is_set))
        | special
    )


FIELDS: dict[str, dict[str, Rule]] = {
    "ObjectMeta": _fields(
        quiet="""deletionGracePeriodSeconds generation managedFields ownerReferences
            resourceVersion selfLink""",
        warned="finalizers",
    ),
    "PodSpec": _fields(
        # Tolerations widen the choice of nodes, and only where nodes have taints.
        warned="""activeDeadlineSeconds automountServiceAccountToken dnsConfig dnsPolicy
            enableServiceLinks ephemeralContainers hostAliases hostIPC hostPID hostUsers hostname
            hostnameOverride imagePullSecrets os preemptionPolicy readinessGates securityContext
            serviceAccount serviceAccountName setHostnameAsFQDN shareProcessNamespace subdomain
            tolerations""",
        refused="affinity resourceClaims runtimeClassName schedulingGates"
        " topologySpreadConstraints",
        hostNetwork=Rule(constrains=_takes_host_ports),
        priorityClassName=Rule(constrains=_is_set, remedy="give spec.priority instead"),
        resources=Rule(constrains=_is_set, remedy="put the requests on the containers"),
        schedulerName=Rule(quiet=True, constrains=_names_other_scheduler),
        volumes=Rule(holds="Volume"),
    ),
    "Container": _fields(
        warned="""envFrom imagePullPolicy lifecycle livenessProbe readinessProbe resizePolicy
            restartPolicyRules securityContext startupProbe stdin stdinOnce terminationMessagePath
            terminationMessagePolicy tty volumeDevices volumeMounts""",
        ports=Rule(holds="ContainerPort"),
    ),
    "ContainerPort": _fields(warned="containerPort hostIP name protocol", refused="hostPort"),
    "EnvVar": _fields(warned="valueFrom"),
    "ResourceRequirements": _fields(refused="claims"),
    "Volume": _fields(
        warned="""azureFile cephfs configMap csi downwardAPI emptyDir fc flexVolume flocker gitRepo
            glusterfs hostPath image name nfs photonPersistentDisk projected quobyte scaleIO secret
            storageos""",
        # These conflict with each other, count against attach limits, or live in one zone.
        refused="""awsElasticBlockStore azureDisk cinder ephemeral gcePersistentDisk iscsi
            persistentVolumeClaim portworxVolume rbd vsphereVolume""",
    ),
    "PodStatus": _fields(
        quiet="""conditions containerStatuses ephemeralContainerStatuses
            extendedResourceClaimStatus hostIP hostIPs initContainerStatuses nominatedNodeName
            observedGeneration podIP podIPs qosClass resize resourceClaimStatuses startTime""",
    ),
    "Node": _fields(spec=Rule(quiet=True, holds="NodeSpec")),
    "NodeSpec": _fields(
        quiet="configSource externalID podCIDR podCIDRs providerID",
        refused="taints unschedulable",
    ),
    "NodeStatus": _fields(
        quiet="""addresses config daemonEndpoints features nodeInfo phase runtimeHandlers
            volumesAttached volumesInUse""",
        warned="images",
        conditions=Rule(quiet=True, holds="NodeCondition"),
    ),
    "NodeCondition": _fields(
        quiet="lastHeartbeatTime lastTransitionTime message reason type",
        status=Rule(quiet=True, constrains=_is_unhealthy, remedy="leave this node out"),
    ),
}

# Maps of these names hold quantities by resource.
QUANTITY_MAPS = frozenset({"allocatable", "capacity", "limits", "overhead", "requests"})

# Every kind of apiVersion v1 that can be stored, which tells another kind from a misspelt one.
CORE_KINDS = frozenset(
    """Binding ComponentStatus ConfigMap Endpoints Event LimitRange Namespace Node PersistentVolume
    PersistentVolumeClaim Pod PodTemplate ReplicationController ResourceQuota Secret Service
    ServiceAccount""".split()  # noqa: SIM905
)
