"""Profiles, built in and from configuration files."""

import logging
import os
from collections.abc import Callable, Mapping
from typing import Any

from podyard_service.config.errors import ConfigError
from podyard_service.engine.framework import Profile
from podyard_service.plugins.profiles import built_in_profiles

__all__ = ["ConfigError", "load_profiles"]

_log = logging.getLogger(__name__)


def load_profiles(
    config: Mapping[str, Any] | str | os.PathLike[str] | None = None,
    warn: Callable[[str], object] = _log.warning,
) -> dict[str, Profile]:
    """The built-in profiles, under those of a KubeSchedulerConfiguration or a Policy.

    `warn` is called at most once, with every setting that has no effect. Raises ConfigError.
    """
    profiles = built_in_profiles()
    if config is not None:
        # A server with no configuration starts without the manifest reader.
        from podyard_service.config.source import profiles_in

        profiles |= profiles_in(config, warn)
    return profiles
