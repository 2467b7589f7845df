"""The predicates and priorities by name, their fixed order, and the default set."""

from collections.abc import Collection, Iterable, Mapping
from copy import copy
from typing import NamedTuple

from podyard_service.engine.framework.interface import Plugin
from podyard_service.engine.framework.profile import Profile
from podyard_service.engine.model.taints import NO_EXECUTE
from podyard_service.plugins import volumes
from podyard_service.plugins.classic import requested
from podyard_service.plugins.classic.balanced_resource_allocation import BalancedResourceAllocation
from podyard_service.plugins.classic.equal import EqualPriority
from podyard_service.plugins.classic.general_predicates import GeneralPredicates
from podyard_service.plugins.classic.node_conditions import CheckNodeCondition, CheckNodePressure
from podyard_service.plugins.classic.prefer_avoid_pods import NodePreferAvoidPodsPriority
from podyard_service.plugins.classic.selector_spread import SelectorSpreadPriority
from podyard_service.plugins.classic.variants import ImageLocalityPriority, NodeAffinityPriority
from podyard_service.plugins.inter_pod_affinity import InterPodAffinity
from podyard_service.plugins.node_affinity import NodeAffinity
from podyard_service.plugins.node_name import NodeName
from podyard_service.plugins.node_ports import NodePorts
from podyard_service.plugins.node_resources_fit import NodeResourcesFit
from podyard_service.plugins.node_unschedulable import NodeUnschedulable
from podyard_service.plugins.taint_toleration import TaintToleration

CLASSIC_PROFILE = "classic"

_DISKS = ("EBS", "GCEPD", "AzureDisk", "Cinder")

ALIASES = {
    "HostName": ("PodFitsHost",),
    "MaxPDVolumeCount": tuple(f"Max{kind}VolumeCount" for kind in _DISKS),
    "PodFitsPorts": ("PodFitsHostPorts",),
    "PodMatchNodeSelector": ("MatchNodeSelector",),
    "PodSelectorMatches": ("MatchNodeSelector",),
}
DEFAULT_PREDICATES = (
    "GeneralPredicates",
    "NoDiskConflict",
    "MaxEBSVolumeCount",
    "MaxGCEPDVolumeCount",
    "MaxCSIVolumeCountPred",
    "MaxAzureDiskVolumeCount",
    "CheckVolumeBinding",
    "NoVolumeZoneConflict",
    "CheckNodeMemoryPressure",
    "CheckNodePIDPressure",
    "CheckNodeDiskPressure",
    "MatchInterPodAffinity",
)
DEFAULT_PRIORITIES = {
    "SelectorSpreadPriority": 1,
    "InterPodAffinityPriority": 1,
    "LeastRequestedPriority": 1,
    "BalancedResourceAllocation": 1,
    "NodePreferAvoidPodsPriority": 10000,
    "NodeAffinityPriority": 1,
    "TaintTolerationPriority": 1,
    "ImageLocalityPriority": 1,
}


class Classic(NamedTuple):
    """The settings that the rules depend on."""

    volume_limit: int | None = None  # KUBE_MAX_PD_VOLS
    unchecked: Collection[str] = ()  # extended resources that need not fit
    hard_weight: int = 1
    balances_volumes: bool = False

    def profile(self) -> Profile:
        filters = self.filters(DEFAULT_PREDICATES)
        priorities = self.priorities(filters)
        return Profile(filters, tuple((priorities[n], w) for n, w in DEFAULT_PRIORITIES.items()))

    def predicates(self) -> dict[str, Plugin | None]:
        """In running order. None holds the place of those that a Policy makes from an argument."""
        fit, host = NodeResourcesFit(ignored=self.unchecked), NodeName()
        ports, selector = NodePorts(), NodeAffinity(narrows=False)
        disks = {kind: volumes.MaxPDVolumeCount(kind, self.volume_limit) for kind in _DISKS}
        return {
            "CheckNodeCondition": CheckNodeCondition(),
            "CheckNodeUnschedulable": NodeUnschedulable(),
            "GeneralPredicates": GeneralPredicates(fit, host, ports, selector),
            "PodFitsHost": host,
            "PodFitsHostPorts": ports,
            "MatchNodeSelector": selector,
            "PodFitsResources": fit,
            "NoDiskConflict": volumes.NoDiskConflict(),
            "PodToleratesNodeTaints": TaintToleration(conditions=False),
            "PodToleratesNodeNoExecuteTaints": TaintToleration(
                effects=(NO_EXECUTE,), conditions=False
            ),
            "CheckNodeLabelPresence": None,
            "CheckServiceAffinity": None,
            "MaxEBSVolumeCount": disks["EBS"],
            "MaxGCEPDVolumeCount": disks["GCEPD"],
            "MaxCSIVolumeCountPred": volumes.MaxCSIVolumeCountPred(),
            "MaxAzureDiskVolumeCount": disks["AzureDisk"],
            "MaxCinderVolumeCount": disks["Cinder"],
            "CheckVolumeBinding": volumes.CheckVolumeBinding(),
            "NoVolumeZoneConflict": volumes.NoVolumeZoneConflict(),
            "CheckNodeMemoryPressure": CheckNodePressure("Memory"),
            "CheckNodePIDPressure": CheckNodePressure("PID"),
            "CheckNodeDiskPressure": CheckNodePressure("Disk"),
            "MatchInterPodAffinity": InterPodAffinity(),
        }

    def filters(
        self, names: Iterable[str], custom: Iterable[tuple[str, Plugin]] = ()
    ) -> tuple[Plugin, ...]:
        """These and the mandatory ones, in order, each under the name that it was asked for by."""
        asked_as = {each: name for name in names for each in ALIASES.get(name, (name,))}
        asked_as.setdefault("CheckNodeCondition", "CheckNodeCondition")
        if "PodToleratesNodeNoExecuteTaints" not in asked_as:
            asked_as.setdefault("PodToleratesNodeTaints", "PodToleratesNodeTaints")
        known = self.predicates()
        chosen = [(name, named(p, asked_as[name])) for name in asked_as if (p := known[name])]
        chosen += ((plugin.name, named(plugin, given_name)) for given_name, plugin in custom)
        return tuple(p for _, p in sorted(chosen, key=lambda each: list(known).index(each[0])))

    def priorities(self, filters: Iterable[Plugin]) -> Mapping[str, Plugin]:
        limits = [each for each in filters if isinstance(each, volumes.MaxPDVolumeCount)]
        known = {
            "BalancedResourceAllocation": BalancedResourceAllocation(
                limits if self.balances_volumes else ()
            ),
            "EqualPriority": EqualPriority(),
            "ImageLocalityPriority": ImageLocalityPriority(),
            "InterPodAffinityPriority": InterPodAffinity(
                hard_weight=self.hard_weight, scale=10, from_zero=True
            ),
            "LeastRequestedPriority": requested.RequestedPriority(requested.least_requested),
            "MostRequestedPriority": requested.RequestedPriority(requested.most_requested),
            "NodeAffinityPriority": NodeAffinityPriority(),
            "NodePreferAvoidPodsPriority": NodePreferAvoidPodsPriority(),
            "SelectorSpreadPriority": SelectorSpreadPriority(),
            "ServiceSpreadingPriority": SelectorSpreadPriority(controllers=False),
            "TaintTolerationPriority": TaintToleration(scale=10),
        }
        return {name: named(plugin, name) for name, plugin in known.items()}


def named(plugin: Plugin, name: str) -> Plugin:
    renamed = copy(plugin)
    renamed.name = name
    return renamed
