"""The reader of a KubeSchedulerConfiguration."""

from dataclasses import replace
from functools import cache

from podyard_service.admission import checks
from podyard_service.config.extenders import read_extenders
from podyard_service.config.fields import MAX_INT32, Field
from podyard_service.config.plugin_args import Arguments
from podyard_service.config.plugin_sets import PluginSets
from podyard_service.config.plugin_spec import Point, has_scorer
from podyard_service.config.registry import PluginRegistry
from podyard_service.engine.framework.interface import Plugin
from podyard_service.engine.framework.profile import Profile
from podyard_service.engine.model.shape import DEFAULT_PROFILE
from podyard_service.plugins.pre_filter import PreFilterOnly

_API_VERSION = "kubescheduler.config.k8s.io/v1"
_SAMPLE = "percentageOfNodesToScore"
# Settings that have no effect in Podyard, with the reason that the warning gives.
_IGNORED = {
    "clientConnection": "there is no API server",
    "delayCacheUntilActive": "there is no election",
    "enableContentionProfiling": "there is no profiler",
    "enableProfiling": "there is no profiler",
    "leaderElection": "there is no election",
    "parallelism": "all nodes are scored at once",
    "podInitialBackoffSeconds": "the backoff is fixed",
    "podMaxBackoffSeconds": "the backoff is fixed",
}
# The keys of those that are mappings.
_IGNORED_KEYS = {
    "clientConnection": "acceptContentTypes burst contentType kubeconfig qps",
    "leaderElection": """leaderElect leaseDuration renewDeadline resourceLock resourceName
        resourceNamespace retryPeriod""",
}


def read_configuration(root: Field) -> dict[str, Profile]:
    """The profiles that a KubeSchedulerConfiguration defines, by name."""
    root.only("apiVersion", "kind", "profiles", "extenders", _SAMPLE, *_IGNORED)
    root["apiVersion"].choice([_API_VERSION])
    _ignore_sample(root[_SAMPLE])
    for key, reason in _IGNORED.items():
        # A setting that is indented too far may hide in one that is ignored.
        if key in _IGNORED_KEYS:
            root[key].only(*_IGNORED_KEYS[key].split())
        elif key.startswith(("enable", "delay")):
            root[key].boolean()
        else:
            root[key].integer(1, MAX_INT32, 1)
        root[key].ignore(reason)

    extenders, unchecked = read_extenders(root["extenders"], legacy=False)
    registry = PluginRegistry()
    stated = list(root["profiles"]) or [Field(None)]
    profiles: dict[str, Profile] = {}
    for field in stated:
        field.only("schedulerName", "plugins", "pluginConfig", _SAMPLE)
        _ignore_sample(field[_SAMPLE])
        name_field = field["schedulerName"]
        name = name_field.text(DEFAULT_PROFILE if len(stated) == 1 else None)
        with name_field.checked():
            checks.name("", name)
        if name in profiles:
            raise name_field.error(f"an earlier profile is named {name}; rename one")
        profiles[name] = replace(_profile(field, registry, unchecked), extenders=extenders)
    return profiles


def _ignore_sample(field: Field) -> None:
    """Check percentageOfNodesToScore, and warn unless it is 100."""
    if field.integer(0, 100, 100) != 100:
        field.ignore("every node is scored")


def _profile(field: Field, registry: PluginRegistry, unchecked: frozenset[str]) -> Profile:
    """One entry of `profiles`, without extenders. The `unchecked` resources need not fit."""
    sets = PluginSets(field["plugins"], registry)
    arguments: dict[str, Field] = {}
    for entry in field["pluginConfig"]:
        name = registry.read_name(entry.only("name", "args")["name"])
        if name in arguments:
            raise entry["name"].error(f"{name} is configured twice; merge the two entries")
        arguments[name] = entry["args"]

    @cache
    def make(name: str) -> Plugin | None:
        args = arguments.get(name) or Field(None, (*field.path, "pluginConfig", name, "args"))
        pre_filters = name in sets.at[Point.PRE_FILTER]
        return registry.make(name, Arguments(args, unchecked, pre_filters))

    for name, args in arguments.items():
        make(name)  # checks the args, even those of a plugin that is not enabled
        if not any(name in names for names in sets.at.values()):
            args.ignore(f"{name} is not enabled")

    filters: list[Plugin] = []
    for name in sets.at[Point.PRE_FILTER]:
        if name not in sets.at[Point.FILTER] and (plugin := make(name)):
            filters.append(PreFilterOnly(plugin))
    for name in sets.at[Point.FILTER]:
        if plugin := make(name):
            filters.append(plugin)
    scorers = []
    for name in sets.at[Point.SCORE]:
        plugin = make(name)
        if plugin and has_scorer(type(plugin)):
            scorers.append((plugin, sets.weights[name]))
    preempts = "DefaultPreemption" in sets.at[Point.POST_FILTER]
    return Profile(filters=tuple(filters), scorers=tuple(scorers), preempts=preempts)
