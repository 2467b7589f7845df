"""Which plugins run, in which order and with which weights."""

from dataclasses import replace

from podyard_service.engine.framework.profile import Profile
from podyard_service.engine.model.shape import DEFAULT_PROFILE
from podyard_service.plugins import volumes
from podyard_service.plugins.allocation import Strategy, least_allocated, most_allocated
from podyard_service.plugins.balanced_allocation import BalancedAllocation
from podyard_service.plugins.classic.profile import CLASSIC_PROFILE, Classic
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


def built_in_profiles(volume_limit: int | None = None) -> dict[str, Profile]:
    profiles = {
        DEFAULT_PROFILE: default_profile(),
        CLASSIC_PROFILE: Classic(volume_limit).profile(),
        "binpack": default_profile(most_allocated),
        "gpu-pack": _gpu_pack(),
    }
    return {name: replace(profile, built_in=True) for name, profile in profiles.items()}


def default_profile(strategy: Strategy = least_allocated) -> Profile:
    taints, affinity, fit = TaintToleration(), NodeAffinity(), NodeResourcesFit(strategy)
    spread, pods = PodTopologySpread(), InterPodAffinity()
    return Profile(
        filters=(
            NodeUnschedulable(),
            NodeName(),
            taints,
            affinity,
            NodePorts(),
            fit,
            volumes.VolumeRestrictions(),
            volumes.NodeVolumeLimits(),
            volumes.VolumeBinding(),
            volumes.VolumeZone(),
            spread,
            pods,
        ),
        scorers=(
            (taints, 3),
            (affinity, 2),
            (fit, 1),
            (spread, 2),
            (pods, 2),
            (BalancedAllocation(), 1),
            (ImageLocality(), 1),
        ),
    )


def _gpu_pack() -> Profile:
    """GpuPacking stands in for the two scorers of resources."""
    profile = default_profile()
    resources = NodeResourcesFit, BalancedAllocation
    kept = (each for each in profile.scorers if not isinstance(each[0], resources))
    return replace(profile, scorers=(*kept, (GpuPacking(), 1)))
