"""Loading of a configuration from a file or a mapping, with errors that name the line."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from podyard._internal.documents.document import Document
from podyard._internal.documents.errors import FieldError, ManifestError
from podyard._internal.documents.loading import load
from podyard._internal.limits import MAX_SETTINGS_BYTES, read_file
from podyard_service.config.errors import ConfigError
from podyard_service.config.fields import Field
from podyard_service.config.policy import read_policy
from podyard_service.config.scheduler_configuration import read_configuration
from podyard_service.engine.framework.profile import Profile


def profiles_in(
    config: Mapping[str, Any] | str | os.PathLike[str],
    volume_limit: int | None,
    warn: Callable[[str], object],
) -> dict[str, Profile]:
    """The profiles that a configuration of either kind defines. Raises ConfigError."""
    if isinstance(config, str | os.PathLike):
        source = os.fspath(config)
        document = _document(source)
    else:
        source = "config"
        document = Document(config, lambda path: 0)
    root = Field(document.value)
    try:
        legacy = root["kind"].choice(("KubeSchedulerConfiguration", "Policy")) == "Policy"
        profiles = read_policy(root, volume_limit) if legacy else read_configuration(root)
    except FieldError as error:
        located = ManifestError(str(error), source, document.line_of(error.path))
        raise ConfigError(str(located)) from None
    if root.ignored:
        warn(f"{source}: ignored {'; '.join(root.ignored)}")
    return profiles


def _document(path: str) -> Document:
    """The one YAML or JSON document in a file."""
    remedy = "give a file with one KubeSchedulerConfiguration or one Policy"
    try:
        data = read_file(path, MAX_SETTINGS_BYTES)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}; {remedy}") from None
    try:
        documents = [each for each in load(data, path) if each.value is not None]
    except ManifestError as error:
        raise ConfigError(str(error)) from None
    if len(documents) != 1:
        raise ConfigError(f"{path}: holds {len(documents)} documents; {remedy}")
    return documents[0]
