"""The plugins that a KubeSchedulerConfiguration can name, and where each of them can run."""

from functools import cached_property

from podyard._internal.documents.errors import quoted
from podyard_service.config.fields import Field, suggestion
from podyard_service.config.installed import Installed
from podyard_service.config.profiles import default_profile
from podyard_service.plugins.gpu_pack import GpuPacking

POINTS = (
    "preEnqueue",
    "queueSort",
    "preFilter",
    "filter",
    "postFilter",
    "preScore",
    "score",
    "reserve",
    "permit",
    "preBind",
    "bind",
    "postBind",
)

# kube-scheduler's own, and GpuPacking.
# A "!" marks a step without which the plugin's next one fails.
_POINTS_OF = {
    "DefaultBinder": "bind",
    "DefaultPreemption": "preEnqueue postFilter",
    "DynamicResources": "preEnqueue preFilter filter postFilter reserve preBind",
    "GpuPacking": "score",
    "ImageLocality": "score",
    "InterPodAffinity": "preFilter! filter preScore! score",
    "NodeAffinity": "preFilter filter preScore score",
    "NodeName": "filter",
    "NodePorts": "preFilter! filter",
    "NodeResourcesBalancedAllocation": "preScore score",
    "NodeResourcesFit": "preFilter! filter preScore score",
    "NodeUnschedulable": "filter",
    "NodeVolumeLimits": "preFilter filter",
    "PodTopologySpread": "preFilter! filter preScore! score",
    "PrioritySort": "queueSort",
    "SchedulingGates": "preEnqueue",
    "TaintToleration": "filter preScore! score",
    "VolumeBinding": "preFilter! filter preScore score reserve preBind",
    "VolumeRestrictions": "preFilter! filter",
    "VolumeZone": "preFilter filter",
}

# Plugins of earlier releases, with what took their place. Disabling one is harmless.
REMOVED = {
    "AzureDiskLimits": "NodeVolumeLimits",
    "CinderLimits": "NodeVolumeLimits",
    "EBSLimits": "NodeVolumeLimits",
    "GCEPDLimits": "NodeVolumeLimits",
    "NodeLabel": "NodeAffinity's addedAffinity",
    "NodePreferAvoidPods": "taints",
    "NodeResourcesLeastAllocated": "NodeResourcesFit's scoringStrategy",
    "NodeResourcesMostAllocated": "NodeResourcesFit's scoringStrategy",
    "RequestedToCapacityRatio": "NodeResourcesFit's scoringStrategy",
    "SelectorSpread": "PodTopologySpread",
    "ServiceAffinity": "InterPodAffinity",
}


class PluginRegistry:
    def __init__(self) -> None:
        profile = default_profile()
        weights = {plugin.name: weight for plugin, weight in profile.scorers}
        self.rules = {p.name: p for p in (*profile.filters, *(p for p, _ in profile.scorers))}
        # Those that have no rule stand for what the engine does itself, or for what it refuses.
        self.defaults = {name: weights.get(name, 1) for name in (*self.rules, *_POINTS_OF)}
        self.rules[GpuPacking.name] = GpuPacking()
        del self.defaults[GpuPacking.name]

    @cached_property
    def installed(self) -> Installed:
        return Installed()

    def name(self, field: Field) -> str:
        """Of a plugin that exists. An installed one cannot take a built-in one's name."""
        name = field.text()
        if name in _POINTS_OF:
            return name
        if name in self.installed.names:
            self.installed.load(field)
            return name
        if name in REMOVED:
            raise field.error(f"{name} is no longer in kube-scheduler; use {REMOVED[name]}")
        advice = suggestion(name, [*_POINTS_OF, *self.installed.names])
        raise field.error(f"no plugin {quoted(name)} is built in or installed; {advice}")

    def points(self, name: str) -> list[str]:
        if name in _POINTS_OF:
            return _POINTS_OF[name].replace("!", "").split()
        return self.installed.points(name)

    def needs(self, name: str, point: str) -> bool:
        return f"{point}!" in _POINTS_OF.get(name, "").split()
