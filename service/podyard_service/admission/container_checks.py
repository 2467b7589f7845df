"""Checks of what a container runs with: its command, variables, secrets and mounts."""

import re
from collections.abc import Sequence

from podyard.v1 import pod_pb2
from podyard_service.admission import checks
from podyard_service.admission.constraint_checks import each_of
from podyard_service.engine.errors import Invalid

_PULL_POLICIES = ("", "IfNotPresent", "Always", "Never")
_SECRET_KEY = re.compile(r"(?!\.\.|\.$)[-._a-zA-Z0-9]{1,253}")


def process(container: pod_pb2.Container) -> None:
    """Check that a container's image, command and environment can be handed to a process."""
    checks.no_nul("image", container.image)
    checks.one_of("image_pull_policy", container.image_pull_policy, _PULL_POLICIES)
    checks.no_nul("working_dir", container.working_dir)
    checks.no_nul("command", "".join(container.command))
    checks.no_nul("args", "".join(container.args))
    for index, variable in enumerate(container.env):
        if not variable.name or "=" in variable.name:
            raise Invalid(f"env[{index}].name", "must not be empty or hold '='")
        checks.no_nul(f"env[{index}]", variable.name + variable.value)
        if variable.value_from.HasField("secret_key_ref"):
            _secret_key(f"env[{index}]", variable)
    for at, source in each_of("env_from", container.env_from):
        if source.HasField("secret_ref"):
            checks.name(f"{at}.secret_ref.name", source.secret_ref.name)
        if "=" in source.prefix or "\0" in source.prefix:
            raise Invalid(f"{at}.prefix", "must not hold '=' or NUL")


def mounts(items: Sequence[pod_pb2.VolumeMount]) -> None:
    """Check a container's mounts. As with other kinds, one of an unknown volume is left out."""
    paths = set()
    for at, mount in each_of("volume_mounts", items, checks.MAX_LABELS):
        checks.short_name(f"{at}.name", mount.name)
        checks.no_nul(at, mount.mount_path + mount.sub_path)
        if not mount.mount_path:
            raise Invalid(f"{at}.mount_path", "is required")
        if mount.mount_path in paths:
            raise Invalid(f"{at}.mount_path", "is that of an earlier mount")
        if mount.sub_path.startswith("/") or ".." in mount.sub_path.split("/"):
            raise Invalid(f"{at}.sub_path", "must be relative, and without '..'")
        paths.add(mount.mount_path)


def _secret_key(at: str, variable: pod_pb2.EnvVar) -> None:
    selector, field = variable.value_from.secret_key_ref, f"{at}.value_from.secret_key_ref"
    if variable.value:
        raise Invalid(f"{at}.value_from", "excludes a value")
    checks.name(f"{field}.name", selector.name)
    if not _SECRET_KEY.fullmatch(selector.key):
        raise Invalid(f"{field}.key", "must be letters, digits, '-', '_' and '.'")
