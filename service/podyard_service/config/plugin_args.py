"""Readers of the built-in plugins' `args`, with kube-scheduler's defaults and limits.

Each is named for its plugin, whose entry in `plugin_table` points to it. A reader that returns None
leaves the plugin as the default profile has it.
"""

from collections import Counter
from typing import NamedTuple

from podyard.v1 import constraints_pb2
from podyard_service.admission import constraint_checks
from podyard_service.config.fields import MAX_INT32, Field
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
    """A plugin's `args`, and what else of the configuration its reader depends on."""

    field: Field
    unchecked: frozenset[str]  # the resources that extenders take out of the fit check
    pre_filters: bool  # whether the plugin is enabled at preFilter

    def only(self, *keys: str) -> Field:
        """The `args`, which may hold these keys, `apiVersion` and `kind`, and no others."""
        return self.field.only(*keys, "apiVersion", "kind")


def shape_points(field: Field) -> list[tuple[int, int]]:
    """The (utilization, score) points of a RequestedToCapacityRatio shape."""
    points: list[tuple[int, int]] = []
    previous = -1
    for point in field:
        utilization = point.only("utilization", "score")["utilization"].integer(0, 100, 0)
        if utilization <= previous:
            raise point["utilization"].error("must be above that of the point before")
        points.append((utilization, point["score"].integer(0, 10, 0)))
        previous = utilization
    if not points:
        raise field.error("needs at least one point, with a utilization and a score")
    return points


def no_arguments(arguments: Arguments) -> None:
    """The reader for a plugin that takes no args."""
    arguments.only()


def node_resources_fit(arguments: Arguments) -> Plugin:
    """Read NodeResourcesFitArgs: what need not fit, and the scoring strategy."""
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
    default_kind = None if scoring.given else "LeastAllocated"
    kind = scoring["type"].choice([*_MEANS, _RATIO], default_kind)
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


def balanced_allocation(arguments: Arguments) -> Plugin | None:
    """Read NodeResourcesBalancedAllocationArgs: the resources to balance."""
    names: list[str] = []
    for each in arguments.only("resources")["resources"]:
        if (name := _resource(each)) in names:
            raise each["name"].error(f"{name} is listed twice; remove one")
        each["weight"].integer(0, 1, 1)
        names.append(name)
    return BalancedAllocation(names) if names else None


def _resource(field: Field) -> str:
    """The resource's name in an entry of `resources`."""
    name_field = field.only("name", "weight")["name"]
    name = name_field.key()
    if "/" not in name and not name.startswith(("hugepages-", "attachable-volumes-")):
        name_field.choice(("cpu", "memory", "ephemeral-storage", "pods"))
    return name


def node_affinity(arguments: Arguments) -> Plugin:
    """Read NodeAffinityArgs: an affinity for every pod of the profile."""
    field = arguments.only("addedAffinity")["addedAffinity"]
    added = None
    if field.given:
        added = field.message(constraints_pb2.NodeAffinity)
        with field.checked():
            constraint_checks.node_affinity("", added)
    return NodeAffinity(added, narrows=arguments.pre_filters)


def inter_pod_affinity(arguments: Arguments) -> Plugin:
    """Read InterPodAffinityArgs: how the terms of bound pods count in the score."""
    args = arguments.only("hardPodAffinityWeight", "ignorePreferredTermsOfExistingPods")
    return InterPodAffinity(
        hard_weight=args["hardPodAffinityWeight"].integer(0, 100, 1),
        needs_own_preferred_terms=args["ignorePreferredTermsOfExistingPods"].boolean(),
    )


def pod_topology_spread(arguments: Arguments) -> Plugin:
    """Read PodTopologySpreadArgs: the constraints for pods that state none."""
    args = arguments.only("defaultConstraints", "defaultingType")
    field = args["defaultConstraints"]
    constraints = []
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


def default_preemption(arguments: Arguments) -> None:
    """Check DefaultPreemptionArgs, which have no effect."""
    limits = {"minCandidateNodesPercentage": 100, "minCandidateNodesAbsolute": MAX_INT32}
    args = arguments.only(*limits)
    if not sum(args[key].integer(0, most, 1) for key, most in limits.items()):
        raise args.error(f"{' and '.join(limits)} cannot both be 0")
    for key in limits:
        args[key].ignore("every node is a candidate")


def volume_binding(arguments: Arguments) -> None:
    """Check VolumeBindingArgs: a timeout has no effect, and a shape is refused."""
    args = arguments.only("bindTimeoutSeconds", "shape")
    if list(args["shape"]):
        raise args["shape"].error("Podyard does not score by storage capacity; remove it")
    args["bindTimeoutSeconds"].integer(0, 2**63 - 1, 0)
    args["bindTimeoutSeconds"].ignore("claims are bound at once")


def dynamic_resources(arguments: Arguments) -> None:
    """Check DynamicResourcesArgs, which have no effect."""
    timeout = arguments.only("filterTimeout")["filterTimeout"]
    timeout.text("")
    timeout.ignore("there are no resource claims")
