"""The built-in profiles: which plugins run, in which order and with which weights."""

from dataclasses import replace

from podyard_service.config.plugin_spec import Point, has_scorer
from podyard_service.config.plugin_table import DEFAULT_PLUGINS
from podyard_service.engine.framework.interface import Plugin
from podyard_service.engine.framework.profile import Profile
from podyard_service.engine.model.shape import DEFAULT_PROFILE
from podyard_service.plugins.allocation import most_allocated
from podyard_service.plugins.balanced_allocation import BalancedAllocation
from podyard_service.plugins.classic.profile import CLASSIC_PROFILE, Classic
from podyard_service.plugins.gpu_pack import GpuPacking
from podyard_service.plugins.node_resources_fit import NodeResourcesFit


def built_in_profiles(volume_limit: int | None = None) -> dict[str, Profile]:
    """The profiles that need no configuration, by name. `volume_limit` is KUBE_MAX_PD_VOLS."""
    profiles = {
        DEFAULT_PROFILE: default_profile(),
        CLASSIC_PROFILE: Classic(volume_limit).profile(),
        "binpack": default_profile(NodeResourcesFit(most_allocated)),
        "gpu-pack": _gpu_pack(),
    }
    return {name: replace(profile, built_in=True) for name, profile in profiles.items()}


def default_profile(*replacements: Plugin) -> Profile:
    """The table's default plugins. Each of `replacements` stands in for the plugin of its name."""
    replacing = {plugin.name: plugin for plugin in replacements}
    filters = []
    scorers = []
    for spec in DEFAULT_PLUGINS:
        if spec.factory is None:
            continue
        plugin = replacing.get(spec.name) or spec.factory()
        if Point.FILTER in spec.points:
            filters.append(plugin)
        if Point.SCORE in spec.points and has_scorer(spec.factory):
            scorers.append((plugin, spec.default_weight))
    return Profile(filters=tuple(filters), scorers=tuple(scorers))


def _gpu_pack() -> Profile:
    """The default profile, with GpuPacking in place of its two scorers of resources."""
    profile = default_profile()
    scorers = [
        (plugin, weight)
        for plugin, weight in profile.scorers
        if not isinstance(plugin, NodeResourcesFit | BalancedAllocation)
    ]
    scorers.append((GpuPacking(), 1))
    return replace(profile, scorers=tuple(scorers))
