"""The table of built-in plugins. The default profile and what a configuration can name follow it.

To add a plugin, write its file in `plugins` and give it an entry here. If it takes `args`, the
entry names a reader from `plugin_args`. The classic profile's rules have a list of their own, in
`plugins.classic.profile`.
"""

from podyard_service.config import plugin_args
from podyard_service.config.plugin_spec import PluginSpec, Point
from podyard_service.plugins.balanced_allocation import BalancedAllocation
from podyard_service.plugins.container_runtime import ContainerRuntime
from podyard_service.plugins.gpu_pack import GpuPacking
from podyard_service.plugins.image_locality import ImageLocality
from podyard_service.plugins.inter_pod_affinity import InterPodAffinity
from podyard_service.plugins.node_affinity import NodeAffinity
from podyard_service.plugins.node_name import NodeName
from podyard_service.plugins.node_ports import NodePorts
from podyard_service.plugins.node_resources_fit import NodeResourcesFit
from podyard_service.plugins.node_unschedulable import NodeUnschedulable
from podyard_service.plugins.pod_topology_spread import PodTopologySpread
from podyard_service.plugins.taint_toleration import TaintToleration
from podyard_service.plugins.volumes import (
    NodeVolumeLimits,
    VolumeBinding,
    VolumeRestrictions,
    VolumeZone,
)

# Plugins run in this order, which is kube-scheduler's. A node reports the first that rejects it.
_TABLE = (
    PluginSpec(
        name="NodeUnschedulable",
        factory=NodeUnschedulable,
        points=(Point.FILTER,),
    ),
    PluginSpec(
        name="NodeName",
        factory=NodeName,
        points=(Point.FILTER,),
    ),
    PluginSpec(
        name="TaintToleration",
        factory=TaintToleration,
        points=(Point.FILTER, Point.PRE_SCORE, Point.SCORE),
        required_points=(Point.PRE_SCORE,),
        default_weight=3,
    ),
    PluginSpec(
        name="NodeAffinity",
        factory=NodeAffinity,
        points=(Point.PRE_FILTER, Point.FILTER, Point.PRE_SCORE, Point.SCORE),
        default_weight=2,
        read_args=plugin_args.node_affinity,
    ),
    PluginSpec(
        name="NodePorts",
        factory=NodePorts,
        points=(Point.PRE_FILTER, Point.FILTER),
        required_points=(Point.PRE_FILTER,),
    ),
    PluginSpec(
        name="NodeResourcesFit",
        factory=NodeResourcesFit,
        points=(Point.PRE_FILTER, Point.FILTER, Point.PRE_SCORE, Point.SCORE),
        required_points=(Point.PRE_FILTER,),
        read_args=plugin_args.node_resources_fit,
    ),
    PluginSpec(
        name="VolumeRestrictions",
        factory=VolumeRestrictions,
        points=(Point.PRE_FILTER, Point.FILTER),
        required_points=(Point.PRE_FILTER,),
    ),
    PluginSpec(
        name="NodeVolumeLimits",
        factory=NodeVolumeLimits,
        points=(Point.PRE_FILTER, Point.FILTER),
    ),
    # kube-scheduler can score by storage capacity. Podyard accepts the point, and has no scorer.
    PluginSpec(
        name="VolumeBinding",
        factory=VolumeBinding,
        points=(
            Point.PRE_FILTER,
            Point.FILTER,
            Point.PRE_SCORE,
            Point.SCORE,
            Point.RESERVE,
            Point.PRE_BIND,
        ),
        required_points=(Point.PRE_FILTER,),
        read_args=plugin_args.volume_binding,
    ),
    PluginSpec(
        name="VolumeZone",
        factory=VolumeZone,
        points=(Point.PRE_FILTER, Point.FILTER),
    ),
    PluginSpec(
        name="PodTopologySpread",
        factory=PodTopologySpread,
        points=(Point.PRE_FILTER, Point.FILTER, Point.PRE_SCORE, Point.SCORE),
        required_points=(Point.PRE_FILTER, Point.PRE_SCORE),
        default_weight=2,
        read_args=plugin_args.pod_topology_spread,
    ),
    PluginSpec(
        name="InterPodAffinity",
        factory=InterPodAffinity,
        points=(Point.PRE_FILTER, Point.FILTER, Point.PRE_SCORE, Point.SCORE),
        required_points=(Point.PRE_FILTER, Point.PRE_SCORE),
        default_weight=2,
        read_args=plugin_args.inter_pod_affinity,
    ),
    PluginSpec(
        name="NodeResourcesBalancedAllocation",
        factory=BalancedAllocation,
        points=(Point.PRE_SCORE, Point.SCORE),
        read_args=plugin_args.balanced_allocation,
    ),
    PluginSpec(
        name="ImageLocality",
        factory=ImageLocality,
        points=(Point.SCORE,),
    ),
    PluginSpec(
        name="ContainerRuntime",
        factory=ContainerRuntime,
        points=(Point.FILTER,),
    ),
    PluginSpec(
        name="GpuPacking",
        factory=GpuPacking,
        points=(Point.SCORE,),
        enabled_by_default=False,
    ),
    # The rest have no rule. They are here so that a file written for kube-scheduler can name them.
    PluginSpec(
        name="DefaultBinder",
        factory=None,
        points=(Point.BIND,),
    ),
    PluginSpec(
        name="DefaultPreemption",
        factory=None,
        points=(Point.PRE_ENQUEUE, Point.POST_FILTER),
        read_args=plugin_args.default_preemption,
    ),
    PluginSpec(
        name="DynamicResources",
        factory=None,
        points=(
            Point.PRE_ENQUEUE,
            Point.PRE_FILTER,
            Point.FILTER,
            Point.POST_FILTER,
            Point.RESERVE,
            Point.PRE_BIND,
        ),
        read_args=plugin_args.dynamic_resources,
    ),
    PluginSpec(
        name="PrioritySort",
        factory=None,
        points=(Point.QUEUE_SORT,),
    ),
    PluginSpec(
        name="SchedulingGates",
        factory=None,
        points=(Point.PRE_ENQUEUE,),
    ),
)

BUILT_IN_PLUGINS = {spec.name: spec for spec in _TABLE}
DEFAULT_PLUGINS = tuple(spec for spec in _TABLE if spec.enabled_by_default)
