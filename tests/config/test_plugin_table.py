"""The table of built-in plugins agrees with the classes in `plugins`."""

import importlib
import pkgutil

import pytest

from podyard_service import plugins
from podyard_service.config.plugin_spec import Point, has_filter, has_scorer
from podyard_service.config.plugin_table import BUILT_IN_PLUGINS
from podyard_service.config.profiles import default_profile
from podyard_service.plugin import Plugin
from podyard_service.plugins.classic.profile import Classic
from podyard_service.plugins.pre_filter import PreFilterOnly
from tests.config.documents import configuration, named, profile

WITH_RULES = [name for name, spec in BUILT_IN_PLUGINS.items() if spec.factory]


def plugin_classes():
    """Every Plugin that a module outside `classic` defines."""
    for found in pkgutil.walk_packages(plugins.__path__, f"{plugins.__name__}."):
        if found.name.startswith(f"{plugins.__name__}.classic"):
            continue
        for each in vars(importlib.import_module(found.name)).values():
            if (
                isinstance(each, type)
                and each.__module__ == found.name
                and issubclass(each, Plugin)
            ):
                yield each


def test_every_plugin_class_has_an_entry():
    listed = {spec.factory for spec in BUILT_IN_PLUGINS.values() if spec.factory}
    # The classic profile keeps its volume predicates beside today's plugins.
    classic = {type(each) for each in Classic().predicates().values()}
    unlisted = set(plugin_classes()) - listed - classic
    assert unlisted == {PreFilterOnly}  # it wraps other plugins


def test_only_these_entries_have_no_rule():
    assert BUILT_IN_PLUGINS.keys() - WITH_RULES == {
        "DefaultBinder",
        "DefaultPreemption",
        "DynamicResources",
        "PrioritySort",
        "SchedulingGates",
    }


@pytest.mark.parametrize("name", WITH_RULES)
def test_an_entry_matches_its_class(name):
    spec = BUILT_IN_PLUGINS[name]
    assert spec.factory().name == name
    assert has_filter(spec.factory) or has_scorer(spec.factory)
    assert (Point.FILTER in spec.points) == has_filter(spec.factory)
    if name != "VolumeBinding":  # only kube-scheduler's has a score
        assert (Point.SCORE in spec.points) == has_scorer(spec.factory)
    assert set(spec.required_points) <= set(spec.points)


@pytest.mark.parametrize("name", WITH_RULES)
def test_an_enabled_plugin_is_in_the_profile(name):
    factory = BUILT_IN_PLUGINS[name].factory
    alone = {"disabled": named("*"), "enabled": [{"name": name, "weight": 7}]}
    made = profile(configuration({"multiPoint": alone}))
    assert [type(each) for each in made.filters] == ([factory] if has_filter(factory) else [])
    scorers = [(type(each), weight) for each, weight in made.scorers]
    assert scorers == ([(factory, 7)] if has_scorer(factory) else [])


def test_an_empty_configuration_gives_the_default_profile():
    def described(made):
        filters = [(type(each), vars(each)) for each in made.filters]
        return filters, [(type(each), vars(each), weight) for each, weight in made.scorers]

    assert described(profile(configuration())) == described(default_profile())
