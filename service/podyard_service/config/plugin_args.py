"""Each plugin's `args`, with kube-scheduler's defaults and limits."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from podyard.v1 import constraints_pb2
from podyard_service.admission import constraint_checks
from podyard_service.config.fields import MAX_INT32, Field
from podyard_service.config.registry import PluginRegistry
from podyard_service.engine.framework.interface import Plugin
from podyard_service.plugins import allocation
from podyard_service.plugins.balanced_allocation import BalancedAllocation
from podyard_service.plugins.inter_pod_affinity import InterPodAffinity
from podyard_service.plugins.node_affinity import NodeAffinity
from podyard_service.plugins.node_resources_fit import NodeResourcesFit, is_extended
from podyard_service.plugins.pod_topology_spread import PodTopologySpread

_MEANS = {"LeastAllocated": allocation.least_allocated, "MostAllocated": allocation.most_allocated}
_RATIO = "RequestedToCapacityRatio"


class Arguments(NamedTuple):
    field: Field
    unchecked: frozenset[str]  # the resources that extenders take out of the fit check
    pre_filters: bool  # whether the plugin is enabled at preFilter

    def only(self, *keys: str) -> Field:
        return self.field.only(*keys, "apiVersion", "kind")


def configure(registry: PluginRegistry, name: str, arguments: Arguments) -> Plugin | None:
    """None for a plugin that has no rule in Podyard."""
    if name not in registry.defaults and name not in registry.rules:
        return registry.installed.make(name, arguments.field)
    arguments.field["kind"].choice([f"{name}Args"], f"{name}Args")
    return _READERS.get(name, _no_arguments)(arguments) or registry.rules.get(name)


def shape_points(field: Field) -> list[tuple[int, int]]:
    points: list[tuple[int, int]] = []
    for point in field:
        utilization = point.only("utilization", "score")["utilization"].integer(0, 100, 0)
        if points and utilization <= points[-1][0]:
            raise point["utilization"].error("must be above that of the point before")
        points.append((utilization, point["score"].integer(0, 10, 0)))
    if not points:
        raise field.error("needs at least one point, with a utilization and a score")
    return points


def _no_arguments(arguments: Arguments) -> None:
    arguments.only()


def _fit(arguments: Arguments) -> Plugin:
    args = arguments.only("ignoredResources", "ignoredResourceGroups", "scoringStrategy")
    ignored = set()
    for each in args["ignoredResources"]:
        if arguments.unchecked and each.key() not in arguments.unchecked:
            each.ignore("the extenders' ignoredByScheduler resources replace this list")
        elif not is_extended(each.key()):
            each.ignore("only an extended resource can be left unchecked")
        else:
            ignored.add(each.key())
    for each in args["ignoredResourceGroups"]:
        if "/" in each.key():
            raise each.error("a group is the part before the slash, such as example.com")
        ignored.add(each.key())

    scoring = args["scoringStrategy"].only("type", "resources", "requestedToCapacityRatio")
    kind = scoring["type"].choice([*_MEANS, _RATIO], None if scoring.given else "LeastAllocated")
    ratio = scoring["requestedToCapacityRatio"].only("shape")
    if kind == _RATIO:
        strategy = allocation.requested_to_capacity_ratio(shape_points(ratio["shape"]))
    else:
        strategy = _MEANS[kind]
        ratio.ignore(f"the type is {kind}")
    weights: Counter[str] = Counter()
    for each in scoring["resources"]:
        weights[_resource(each)] += each["weight"].integer(0, 100, 0) or 1
    return NodeResourcesFit(strategy, weights, ignored | arguments.unchecked)


def _balance(arguments: Arguments) -> Plugin | None:
    names: list[str] = []
    for each in arguments.only("resources")["resources"]:
        if (name := _resource(each)) in names:
            raise each["name"].error(f"{name} is listed twice; remove one")
        each["weight"].integer(0, 1, 1)
        names.append(name)
    return BalancedAllocation(names) if names else None


def _resource(field: Field) -> str:
    title = field.only("name", "weight")["name"]
    name = title.key()
    if "/" not in name and not name.startswith(("hugepages-", "attachable-volumes-")):
        title.choice(("cpu", "memory", "ephemeral-storage", "pods"))
    return name


def _node_affinity(arguments: Arguments) -> Plugin:
    field, added = arguments.only("addedAffinity")["addedAffinity"], None
    if field.given:
        added = field.message(constraints_pb2.NodeAffinity)
        with field.checked():
            constraint_checks.node_affinity("", added)
    return NodeAffinity(added, narrows=arguments.pre_filters)


def _pod_affinity(arguments: Arguments) -> Plugin:
    args = arguments.only("hardPodAffinityWeight", "ignorePreferredTermsOfExistingPods")
    return InterPodAffinity(
        hard_weight=args["hardPodAffinityWeight"].integer(0, 100, 1),
        own_wishes_needed=args["ignorePreferredTermsOfExistingPods"].boolean(),
    )


def _spread(arguments: Arguments) -> Plugin:
    args = arguments.only("defaultConstraints", "defaultingType")
    field, constraints = args["defaultConstraints"], []
    for each in field:
        constraint = each.message(constraints_pb2.TopologySpreadConstraint)
        if constraint.HasField("label_selector"):
            problem = "the pod's Services and controller give the selector; remove this one"
            raise each["labelSelector"].error(problem)
        each["matchLabelKeys"].ignore("the pod's Services and controller give the selector")
        constraint.ClearField("match_label_keys")
        constraints.append(constraint)
    with field.checked():
        constraint_checks.spread("", constraints)
    if args["defaultingType"].choice(("System", "List"), "System") == "List":
        return PodTopologySpread(constraints)
    if constraints:
        raise field.error("needs defaultingType: List")
    return PodTopologySpread()


def _preemption(arguments: Arguments) -> None:
    limits = {"minCandidateNodesPercentage": 100, "minCandidateNodesAbsolute": MAX_INT32}
    args = arguments.only(*limits)
    if not sum(args[key].integer(0, most, 1) for key, most in limits.items()):
        raise args.error(f"{' and '.join(limits)} cannot both be 0")
    for key in limits:
        args[key].ignore("every node is a candidate")


def _volume_binding(arguments: Arguments) -> None:
    args = arguments.only("bindTimeoutSeconds", "shape")
    if list(args["shape"]):
        raise args["shape"].error("Podyard does not score by storage capacity; remove it")
    args["bindTimeoutSeconds"].integer(0, 2**63 - 1, 0)
    args["bindTimeoutSeconds"].ignore("claims are bound at once")


def _resource_claims(arguments: Arguments) -> None:
    timeout = arguments.only("filterTimeout")["filterTimeout"]
    timeout.text("")
    timeout.ignore("there are no resource claims")


# A reader that returns None leaves the plugin as the default profile has it.
_READERS: dict[str, Callable[[Arguments], Plugin | None]] = {
    "DefaultPreemption": _preemption,
    "DynamicResources": _resource_claims,
    "InterPodAffinity": _pod_affinity,
    "NodeAffinity": _node_affinity,
    "NodeResourcesBalancedAllocation": _balance,
    "NodeResourcesFit": _fit,
    "PodTopologySpread": _spread,
    "VolumeBinding": _volume_binding,
}
