"""Checks objects other than pods and nodes."""

import re
from collections.abc import Sequence

from podyard.v1 import objects_pb2 as objects
from podyard_service.api import checks, volume_checks
from podyard_service.api.pod_admission import MAX_PRIORITY, PREEMPTION_POLICIES
from podyard_service.engine.objects import KINDS, NAMESPACED, Described, Key, unwrapped
from podyard_service.engine.priorities import SYSTEM_CLASSES
from podyard_service.engine.refusals import Invalid

_LIMIT = re.compile(r"[0-9]{1,9}|(100|[0-9]{1,2})%")


def admit_objects(wrappers: Sequence[objects.Object]) -> list[Described]:
    """Also clears what only the server may set."""
    checks.batch("objects", wrappers)
    admitted: dict[Key, Described] = {}
    for index, wrapper in enumerate(wrappers):
        field = wrapper.WhichOneof("kind")
        if field is None:
            raise Invalid(f"objects[{index}]", "holds no object")
        message = unwrapped(wrapper)
        try:
            checks.clear_server_fields(message.metadata)
            if isinstance(message, objects.PodDisruptionBudget):
                message.ClearField("status")
            check_object(message)
            if admitted.setdefault(Key.of(message), message) is not message:
                raise Invalid("metadata.name", f"{message.metadata.name!r} is in the batch twice")
        except Invalid as error:
            raise error.within(f"objects[{index}].{field}") from None
    return list(admitted.values())


def check_object(message: Described, stated_status: bool = False) -> None:
    """Settles its namespace. With `stated_status`, a budget's status stands in for its limit."""
    metadata = message.metadata
    checks.object_size(message.ByteSize())
    key = key_of("metadata.", type(message).__name__, metadata.namespace, metadata.name)
    metadata.namespace = key.namespace
    checks.descriptive_metadata(metadata)
    match message:
        case objects.Namespace():
            checks.short_name("metadata.name", metadata.name)
        case objects.PriorityClass():
            checks.one_of("preemption_policy", message.preemption_policy, PREEMPTION_POLICIES)
            if message.value != SYSTEM_CLASSES.get(metadata.name):
                checks.between("value", message.value, -(2**31), MAX_PRIORITY)
        case objects.PodDisruptionBudget():
            _check_budget(message.spec, stated_status)
        case objects.Service() | objects.ReplicationController():
            checks.labels("spec.selector", message.spec.selector, checks.MAX_TERMS)
        case objects.ReplicaSet() | objects.StatefulSet():
            if not checks.selector("spec.selector", message.spec.selector):
                raise Invalid("spec.selector", "is required")
        case _:
            volume_checks.storage_object(message)


def key_of(prefix: str, kind: str, namespace: str, name: str) -> Key:
    checks.one_of(f"{prefix}kind", kind, sorted(KINDS))
    checks.name(f"{prefix}name", name)
    namespaced = kind in NAMESPACED
    return Key(kind, checks.namespace(f"{prefix}namespace", namespace) if namespaced else "", name)


def _check_budget(spec: objects.PodDisruptionBudgetSpec, stated_status: bool) -> None:
    checks.selector("spec.selector", spec.selector)
    if bool(spec.min_available) == bool(spec.max_unavailable) and not stated_status:
        raise Invalid("spec", "give either min_available or max_unavailable")
    for field in ("min_available", "max_unavailable"):
        if (limit := getattr(spec, field)) and not _LIMIT.fullmatch(limit):
            problem = f"{checks.quoted(limit)} is neither a count nor a share from 0% to 100%"
            raise Invalid(f"spec.{field}", problem)
