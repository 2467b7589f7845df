"""The classic profile: its predicates and priorities by name, their order, and the defaults."""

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
    """Makes the classic profile's plugins. Its fields are the settings that they depend on."""

    volume_limit: int | None = None  # KUBE_MAX_PD_VOLS
    unchecked: Collection[str] = ()  # extended resources that need not fit
    hard_weight: int = 1
    balances_volumes: bool = False

    def profile(self) -> Profile:
        """The profile with the default predicates and priorities."""
        filters = self.filters(DEFAULT_PREDICATES)
        priorities = self.priorities(filters)
        scorers = tuple((priorities[name], weight) for name, weight in DEFAULT_PRIORITIES.items())
        return Profile(filters, scorers)

    def predicates(self) -> dict[str, Plugin | None]:
        """Every predicate by name, in running order.

        None holds the place of those that a Policy makes from an argument.
        """
        fit = NodeResourcesFit(ignored=self.unchecked)
        host = NodeName()
        ports = NodePorts()
        selector = NodeAffinity(narrows=False)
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
        """The named, the `custom` and the mandatory predicates, in running order.

        Each reports under the name that it was asked for by, which may be an alias.
        """
        asked_as = {each: name for name in names for each in ALIASES.get(name, (name,))}
        asked_as.setdefault("CheckNodeCondition", "CheckNodeCondition")
        if "PodToleratesNodeNoExecuteTaints" not in asked_as:
            asked_as.setdefault("PodToleratesNodeTaints", "PodToleratesNodeTaints")
        known = self.predicates()
        chosen: dict[str, list[Plugin]] = {name: [] for name in known}
        for name, given_name in asked_as.items():
            if plugin := known[name]:
                chosen[name].append(named(plugin, given_name))
        for given_name, plugin in custom:
            chosen[plugin.name].append(named(plugin, given_name))
        return tuple(plugin for plugins in chosen.values() for plugin in plugins)

    def priorities(self, filters: Iterable[Plugin]) -> Mapping[str, Plugin]:
        """Every priority by name. The volume limits among `filters` may count in the balance."""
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
    """A copy of the plugin that reports under another name."""
    renamed = copy(plugin)
    renamed.name = name
    return renamed
