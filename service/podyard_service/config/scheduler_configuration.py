"""A KubeSchedulerConfiguration as profiles."""

from dataclasses import replace
from functools import cache

from podyard_service.admission import checks
from podyard_service.config.extenders import read_extenders
from podyard_service.config.fields import MAX_INT32, Field
from podyard_service.config.plugin_args import Arguments, configure
from podyard_service.config.plugin_sets import PluginSets
from podyard_service.config.registry import PluginRegistry
from podyard_service.engine.framework.interface import Plugin
from podyard_service.engine.framework.profile import Profile
from podyard_service.engine.model.shape import DEFAULT_PROFILE
from podyard_service.plugins.pre_filter import PreFilterOnly

_API_VERSION = "kubescheduler.config.k8s.io/v1"
_SAMPLE = "percentageOfNodesToScore"
_IDLE = {
    "clientConnection": "there is no API server",
    "delayCacheUntilActive": "there is no election",
    "enableContentionProfiling": "there is no profiler",
    "enableProfiling": "there is no profiler",
    "leaderElection": "there is no election",
    "parallelism": "all nodes are scored at once",
    "podInitialBackoffSeconds": "the backoff is fixed",
    "podMaxBackoffSeconds": "the backoff is fixed",
}
_IDLE_PARTS = {
    "clientConnection": "acceptContentTypes burst contentType kubeconfig qps",
    "leaderElection": """leaderElect leaseDuration renewDeadline resourceLock resourceName
        resourceNamespace retryPeriod""",
}


def read_configuration(root: Field) -> dict[str, Profile]:
    root.only("apiVersion", "kind", "profiles", "extenders", _SAMPLE, *_IDLE)
    root["apiVersion"].choice([_API_VERSION])
    _ignore_sample(root[_SAMPLE])
    for key, reason in _IDLE.items():
        # A setting that is indented too far may hide in one that is ignored.
        if key in _IDLE_PARTS:
            root[key].only(*_IDLE_PARTS[key].split())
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
        title = field["schedulerName"]
        name = title.text(DEFAULT_PROFILE if len(stated) == 1 else None)
        with title.checked():
            checks.name("", name)
        if name in profiles:
            raise title.error(f"an earlier profile is named {name}; rename one")
        profiles[name] = replace(_profile(field, registry, unchecked), extenders=extenders)
    return profiles


def _ignore_sample(field: Field) -> None:
    if field.integer(0, 100, 100) != 100:
        field.ignore("every node is scored")


def _profile(field: Field, registry: PluginRegistry, unchecked: frozenset[str]) -> Profile:
    sets = PluginSets(field["plugins"], registry)
    arguments: dict[str, Field] = {}
    for entry in field["pluginConfig"]:
        name = registry.name(entry.only("name", "args")["name"])
        if name in arguments:
            raise entry["name"].error(f"{name} is configured twice; merge the two entries")
        arguments[name] = entry["args"]

    @cache
    def made(name: str) -> Plugin | None:
        args = arguments.get(name) or Field(None, (*field.path, "pluginConfig", name, "args"))
        return configure(registry, name, Arguments(args, unchecked, name in sets.at["preFilter"]))

    for name, args in arguments.items():
        made(name)
        if not any(name in names for names in sets.at.values()):
            args.ignore(f"{name} is not enabled")

    filters = sets.at["filter"]
    halves = [name for name in sets.at["preFilter"] if name not in filters]
    return Profile(
        filters=(
            *(PreFilterOnly(plugin) for name in halves if (plugin := made(name))),
            *(plugin for name in filters if (plugin := made(name))),
        ),
        scorers=tuple(
            (plugin, sets.weights[name])
            for name in sets.at["score"]
            if (plugin := made(name)) and type(plugin).scorer is not Plugin.scorer
        ),
        preempts="DefaultPreemption" in sets.at["postFilter"],
    )
