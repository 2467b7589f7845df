"""Which plugins run, in which order and with which weights."""

from podyard_service.engine.framework import Profile
from podyard_service.plugins.balanced_allocation import BalancedAllocation
from podyard_service.plugins.node_affinity import NodeAffinity
from podyard_service.plugins.node_name import NodeName
from podyard_service.plugins.node_resources_fit import NodeResourcesFit


def default_profile() -> Profile:
    fit = NodeResourcesFit()
    return Profile(
        filters=(NodeName(), NodeAffinity(), fit),
        scorers=((fit, 1), (BalancedAllocation(), 1)),
    )
