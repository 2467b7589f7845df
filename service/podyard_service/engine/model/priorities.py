"""A pod's priority and its right to preempt, from its spec and the PriorityClasses."""

from typing import NamedTuple

from podyard.v1.objects_pb2 import PriorityClass
from podyard_service.engine.errors import Invalid
from podyard_service.engine.model.objects import Objects
from podyard_service.engine.model.template import ParsedSpec

# Every Kubernetes cluster has these, so manifests name them without defining them.
SYSTEM_CLASSES = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}


class Priority(NamedTuple):
    """A resolved priority and preemption policy."""

    value: int
    preempts: bool


def resolve_priority(parsed: ParsedSpec, objects: Objects) -> Priority:
    """The priority of the class that a pod names, or its own, or the default class's.

    Raises Invalid.
    """
    name, policy = parsed.priority_class, parsed.preemption_policy
    chosen = None
    if name:
        chosen = objects.get(PriorityClass, name)
        if chosen is None and name in SYSTEM_CLASSES:
            chosen = PriorityClass(value=SYSTEM_CLASSES[name])
        if chosen is None:
            raise Invalid("spec.priority_class_name", f"no PriorityClass is named {name!r}")
    elif parsed.priority is None:
        chosen = default_class(objects)
    if chosen is None:
        return Priority(parsed.priority or 0, preempts=policy != "Never")
    if parsed.priority not in (None, chosen.value):
        raise Invalid("spec.priority", f"differs from the {chosen.value} of class {name!r}")
    if chosen.preemption_policy == "Never" and policy == "PreemptLowerPriority":
        raise Invalid("spec.preemption_policy", f"class {chosen.metadata.name!r} never preempts")
    return Priority(chosen.value, preempts="Never" not in (policy, chosen.preemption_policy))


def default_class(objects: Objects) -> PriorityClass | None:
    """The PriorityClass with `global_default`; of several in a dump, the lowest."""

    def find() -> PriorityClass | None:
        defaults = (each for each in objects.all(PriorityClass) if each.global_default)
        return min(defaults, key=lambda each: each.value, default=None)

    return objects.derived(PriorityClass).get_or_build("default", find)
