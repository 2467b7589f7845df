"""The scheduler's profiles: the built-in ones, and those that a configuration file defines."""

import logging
import os
import re
from collections.abc import Callable, Mapping
from typing import Any

from podyard_service.config.errors import ConfigError
from podyard_service.config.profiles import built_in_profiles
from podyard_service.engine.framework.profile import Profile

__all__ = ["ConfigError", "load_profiles"]

_log = logging.getLogger(__name__)


def load_profiles(
    config: Mapping[str, Any] | str | os.PathLike[str] | None = None,
    warn: Callable[[str], object] = _log.warning,
) -> dict[str, Profile]:
    """The profiles by name: the built-in ones, and those that `config` adds or redefines.

    `config` is a KubeSchedulerConfiguration or a Policy, as a path or a mapping. `warn` gets one
    line for all of its settings that have no effect. Raises ConfigError.
    """
    volume_limit = _volume_limit(warn)
    profiles = built_in_profiles(volume_limit)
    if config is not None:
        # A server with no configuration starts without the manifest reader.
        from podyard_service.config.source import profiles_in

        profiles |= profiles_in(config, volume_limit, warn)
    return profiles


def _volume_limit(warn: Callable[[str], object]) -> int | None:
    """The limit that the variable KUBE_MAX_PD_VOLS sets, if it holds a valid one."""
    text = os.environ.get("KUBE_MAX_PD_VOLS", "").strip()
    if re.fullmatch("[0-9]{1,9}", text) and int(text):
        return int(text)
    if text:
        warn(f"ignored KUBE_MAX_PD_VOLS={text!r}, which is no positive whole number")
    return None
