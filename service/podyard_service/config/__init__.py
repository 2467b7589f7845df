"""Profiles, built in and from configuration files."""

import os
from collections.abc import Mapping
from typing import Any

from podyard_service.engine.framework import Profile
from podyard_service.plugins.profiles import default_profile


class ConfigError(ValueError):
    """One line, with the file, the field and the remedy."""


def load_profiles(
    config: Mapping[str, Any] | str | os.PathLike[str] | None = None,
) -> dict[str, Profile]:
    if config is not None:
        raise ConfigError("configuration files are not supported yet")
    return {"default-scheduler": default_profile()}
