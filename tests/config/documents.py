"""Configurations that fit on one line."""

import pytest

from podyard_service.config import ConfigError, load_profiles

HEAD = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}


def configuration(plugins=None, **args):
    """With one profile. Each keyword is a plugin's args."""
    stated = [{"name": name, "args": each} for name, each in args.items()]
    return HEAD | {"profiles": [{"plugins": plugins, "pluginConfig": stated}]}


def policy(predicates=None, priorities=None, **fields):
    """A predicate may be its name alone, and so may a priority of weight 1."""

    def entries(items, **more):
        return items and [
            {"name": each} | more if isinstance(each, str) else each for each in items
        ]

    lists = {"predicates": entries(predicates), "priorities": entries(priorities, weight=1)}
    return {"apiVersion": "v1", "kind": "Policy"} | lists | fields


def named(*names):
    return [{"name": name} for name in names]


def profile(config, name="default-scheduler"):
    return load_profiles(config, warn=pytest.fail)[name]


def filters(config):
    return [plugin.name for plugin in profile(config).filters]


def weights(config):
    return {plugin.name: weight for plugin, weight in profile(config).scorers}


def refusal(config):
    with pytest.raises(ConfigError) as caught:
        load_profiles(config)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def warnings_of(config):
    told = []
    load_profiles(config, told.append)
    return told
