"""This release's version, and its features: what its server has that release 0.1.0 lacks."""

from collections.abc import Iterator
from functools import cache

from google.protobuf.message import Message

# The release before GetServerInfo, which has none of the features.
FIRST_VERSION = "0.1.0"

# Each feature, with the fields by which a request asks for it. The names are public.
FEATURES: dict[str, tuple[str, ...]] = {
    "agent-versions": ("NodeStatus.agent_version",),
    "attempt-times": (),
    "default-requests": ("QueueSpec.default_requests",),
    "earliest-start": ("JobSpec.earliest_start_time",),
    "error-file": ("PodSpec.error_path",),
    "exec": ("PodSpec.interactive",),
    "failure-limits": ("JobSpec.max_failures", "JobSpec.max_losses"),
    "failure-rules": ("JobSpec.failure_rules",),
    "grace-limits": (
        "QueueSpec.max_grace_period_seconds",
        "QueueSpec.reclaim_grace_period_seconds",
    ),
    "image-pull-policy": ("Container.image_pull_policy",),
    "job-deadlines": ("JobSpec.active_deadline_seconds",),
    "lasting-node-deletion": (),
    "measured-use": (),
    "mounts": ("Container.volume_mounts", "Volume.empty_dir", "Volume.host_path"),
    "owner-limits": ("QueueSpec.owner_limit",),
    "owner-shares": ("QueueSpec.share_among_owners",),
    "past-use": ("QueueSpec.usage_half_life_seconds",),
    "planned-outages": ("NodePatch.add_outages", "NodePatch.clear_outages", "NodeSpec.outages"),
    "preferred-topology": ("Gang.preferred_topology_keys",),
    "queue-order": ("QueueSpec.order",),
    "secrets": ("Container.env_from", "EnvVar.value_from"),
    "signals": ("PodSpec.warning_signal",),
    "stored-output": (),
}

# Those that every agent uses. A server that lacks them ignores that part of the agent's messages.
AGENT_FEATURES = (
    "agent-versions",
    "attempt-times",
    "lasting-node-deletion",
    "measured-use",
    "stored-output",
)

_FEATURE_OF_FIELD = {f"podyard.v1.{field}": name for name in FEATURES for field in FEATURES[name]}


@cache
def version() -> str:
    """The version of the installed package, or "unknown" for a copy that is not installed."""
    from importlib import metadata  # slow to import, and most commands do without it

    try:
        return metadata.version("podyard")
    except metadata.PackageNotFoundError:
        return "unknown"


def features_used(message: Message, prefix: str = "") -> Iterator[tuple[str, str]]:
    """The feature and the path of each field of a message that asks for one."""
    for field, value in message.ListFields():
        path = prefix + field.name
        if feature := _FEATURE_OF_FIELD.get(field.full_name):
            yield feature, path
        elif not field.message_type or field.message_type.GetOptions().map_entry:
            continue
        elif field.is_repeated:
            for index, item in enumerate(value):
                yield from features_used(item, f"{path}[{index}].")
        else:
            yield from features_used(value, f"{path}.")
