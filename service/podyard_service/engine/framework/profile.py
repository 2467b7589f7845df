"""A profile: one named way to schedule, which a pod chooses by `spec.scheduler_name`."""

from dataclasses import dataclass

from podyard_service.engine.framework.interface import Plugin
from podyard_service.engine.model.extenders import Extender


@dataclass(frozen=True)
class Profile:
    """The plugins and extenders that place a pod."""

    filters: tuple[Plugin, ...]  # in order: a node reports only the first that rejects it
    scorers: tuple[tuple[Plugin, int], ...]  # with their weights
    preempts: bool = True
    reports_all: bool = False  # a node reports every filter that rejects it
    extenders: tuple[Extender, ...] = ()
    built_in: bool = False  # no configuration file defines it
